//! The registry as its documentation tells it: one list that forgets nothing,
//! searched afresh for every answer.

use disk_lease::{ErrorKind, Generation, ReleaseCause};

/// An M.2's id is its pool's, and no U.2 has that pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spec {
    pub id: u8,
    pub pool: u8,
    pub hardware: u8,
    pub is_m2: bool,
}

impl Spec {
    pub fn shares_pool(self, other: Self) -> bool {
        (self.pool, self.is_m2) == (other.pool, other.is_m2)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.id == other.id
            || self.shares_pool(other)
            || self.hardware == other.hardware
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Pending,
    Managed,
    Releasing(ReleaseCause),
    Relinquished(ReleaseCause),
}

/// One adoption.
pub struct Stay {
    pub spec: Spec,
    pub state: State,
    pub leases: usize,
    pub claims: usize,
    pub proofs: usize,
    pub fenced: bool,
    /// How often it was pulled and came back, which voids its release.
    pub returns: usize,
    /// Something that overlaps it has been managed since it was relinquished.
    pub superseded: bool,
    on_sled: bool,
    was_found: bool,
    removed: bool,
    last_wanted: Option<u64>,
}

impl Stay {
    fn is_over(&self) -> bool {
        matches!(self.state, State::Relinquished(_))
    }

    pub fn cause(&self) -> Option<ReleaseCause> {
        match self.state {
            State::Releasing(cause) | State::Relinquished(cause) => Some(cause),
            State::Pending | State::Managed => None,
        }
    }

    fn is_in_use(&self) -> bool {
        self.cause().is_none() || self.on_sled
    }

    fn release(&mut self, cause: ReleaseCause) {
        self.state = State::Releasing(self.cause().unwrap_or(cause));
        self.removed |= cause != ReleaseCause::Lost;
        self.on_sled = false;
    }
}

/// Stays are named by their index. `None` from a call means that it is refused.
#[derive(Default)]
pub struct Model {
    pub generation: Option<u64>,
    pub wanted: Vec<Spec>,
    pub recovered: bool,
    pub stays: Vec<Stay>,
}

impl Model {
    /// Gives the stays that left.
    pub fn want(&mut self, at: u64, disks: &[Spec]) -> Option<Vec<usize>> {
        let mut disks = disks.to_vec();
        disks.sort();
        if self.generation >= Some(at) {
            let repeats = self.generation == Some(at) && self.wanted == disks;
            return repeats.then(Vec::new);
        }
        let m2s = self.stays.iter().filter(|s| s.spec.is_m2 && s.is_in_use());
        let all: Vec<_> = m2s.map(|s| s.spec).chain(disks.clone()).collect();
        let clashes = |a: &Spec| all.iter().filter(|b| a.overlaps(**b)).count();
        if all.iter().any(|disk| clashes(disk) > 1) {
            return None;
        }

        let is_kept = |stay: &Stay| !stay.is_over() && !stay.removed;
        for spec in self.wanted.clone() {
            let has_stay =
                self.stays.iter().any(|s| s.spec == spec && is_kept(s));
            if !has_stay && !disks.contains(&spec) {
                self.begin(spec);
            }
        }
        let (generation, mut left) = (Generation(at), Vec::new());
        for (index, stay) in self.stays.iter_mut().enumerate() {
            if disks.contains(&stay.spec) && is_kept(stay) {
                stay.last_wanted = Some(at);
            } else if !stay.spec.is_m2 && is_kept(stay) {
                stay.release(match stay.last_wanted {
                    Some(_) => ReleaseCause::Expunged { generation },
                    None => ReleaseCause::Unwanted { generation },
                });
                left.push(index);
            }
        }
        (self.generation, self.wanted) = (Some(at), disks);
        Some(left)
    }

    pub fn adopt(&mut self, spec: Spec) -> Option<()> {
        let in_use =
            self.stays.iter().filter(|s| s.is_in_use()).map(|s| s.spec);
        let misdescribed = (self.wanted.iter().copied())
            .filter(|w| spec.is_m2 || (w.id, w.pool) == (spec.id, spec.pool));
        if in_use.chain(misdescribed).any(|o| o != spec && o.overlaps(spec)) {
            return None;
        }
        let is_unwanted = !spec.is_m2 && !self.wanted.contains(&spec);
        let unwanted_at = self.generation.filter(|_| is_unwanted);
        let continues = |stay: &Stay| match (stay.is_over(), unwanted_at) {
            (false, _) => stay.removed == unwanted_at.is_some(),
            (true, Some(_)) => {
                stay.removed && stay.was_found && !stay.superseded
            }
            (true, None) => false,
        };
        let last = self.open_stays(spec).pop().or(self.latest(spec.id));
        let stay = match last.map(|index| &mut self.stays[index]) {
            Some(stay) if stay.spec == spec && continues(stay) => stay,
            _ => self.begin(spec),
        };
        stay.was_found = true;
        match unwanted_at.map(Generation) {
            Some(_) if stay.is_over() => {}
            Some(generation) => {
                stay.release(ReleaseCause::Unwanted { generation })
            }
            None => stay.on_sled = true,
        }
        Some(())
    }

    pub fn lose(&mut self, id: u8) -> Option<usize> {
        let index = self.latest(id).filter(|&i| !self.stays[i].is_over())?;
        self.stays[index].release(ReleaseCause::Lost);
        self.stays[index].was_found = false;
        Some(index)
    }

    pub fn lease(&mut self, id: u8) -> Result<usize, ErrorKind> {
        match self.state(id) {
            Some(State::Managed) => {
                let index = self.latest(id).unwrap();
                self.stays[index].leases += 1;
                Ok(index)
            }
            Some(State::Pending) => Err(ErrorKind::Pending),
            Some(_) => Err(ErrorKind::Releasing),
            None => Err(ErrorKind::UnknownDisk),
        }
    }

    /// A claim without a lease.
    pub fn claim(&mut self, id: u8) -> Option<usize> {
        let spec = self.spec(id)?;
        let has_pool = |s: &Stay| !s.is_over() && s.spec.shares_pool(spec);
        if !self.recovered && !self.stays.iter().any(has_pool) {
            self.begin(spec);
        }
        let index = self.stays.iter().position(has_pool)?;
        let stay = &mut self.stays[index];
        let admits = stay.state == State::Managed || !self.recovered;
        (stay.spec.id == id && admits).then(|| stay.claims += 1)?;
        Some(index)
    }

    /// Gives the stays whose leases have ended.
    pub fn fence(&mut self, index: usize) -> Vec<usize> {
        let mut fenced = self.open_stays(self.stays[index].spec);
        fenced.retain(|&earlier| earlier <= index);
        for &index in &fenced {
            (self.stays[index].fenced, self.stays[index].leases) = (true, 0);
        }
        fenced
    }

    /// Takes every step that nothing prevents.
    pub fn settle(&mut self) {
        for index in 0..self.stays.len() {
            let (before, rest) = self.stays.split_at_mut(index);
            let stay = &mut rest[0];
            let mut before: Vec<_> = before
                .iter_mut()
                .filter(|s| s.spec.overlaps(stay.spec))
                .collect();
            if !before.iter().all(|earlier| earlier.is_over()) {
                continue;
            }
            let may_open = stay.on_sled
                && (stay.spec.is_m2 || self.wanted.contains(&stay.spec))
                && before.iter().all(|earlier| earlier.proofs == 0);
            let is_idle = stay.leases + stay.claims == 0;
            match stay.state {
                State::Pending if may_open => {}
                State::Releasing(_) if may_open && stay.leases == 0 => {
                    (stay.returns, stay.fenced) = (stay.returns + 1, false);
                }
                State::Releasing(cause)
                    if self.recovered && is_idle && !stay.on_sled =>
                {
                    stay.state = State::Relinquished(cause);
                    continue;
                }
                _ => continue,
            }
            stay.state = State::Managed;
            before.iter_mut().for_each(|earlier| earlier.superseded = true);
        }
    }

    pub fn state(&self, id: u8) -> Option<State> {
        let stay = self.latest(id).map(|index| &self.stays[index]);
        let is_current = |wanted: &Spec| {
            stay.is_some_and(|stay| stay.spec == *wanted && !stay.removed)
        };
        if self.wanted.iter().any(|w| w.id == id && !is_current(w)) {
            return Some(State::Pending);
        }
        stay.map(|stay| match stay.state {
            State::Releasing(_) if stay.on_sled => State::Pending,
            state => state,
        })
    }

    pub fn relinquished_through(&self) -> Option<u64> {
        let held = self.stays.iter().filter(|s| s.removed && !s.is_over());
        let current = self.generation.filter(|_| self.recovered);
        held.map(|stay| stay.last_wanted).fold(current, Option::min)
    }

    pub fn spec(&self, id: u8) -> Option<Spec> {
        let wanted = self.wanted.iter().copied().find(|spec| spec.id == id);
        wanted.or(self.latest(id).map(|index| self.stays[index].spec))
    }

    fn latest(&self, id: u8) -> Option<usize> {
        self.stays.iter().rposition(|stay| stay.spec.id == id)
    }

    fn open_stays(&self, spec: Spec) -> Vec<usize> {
        let is_open = |s: &Stay| !s.is_over() && s.spec.overlaps(spec);
        (0..self.stays.len()).filter(|&i| is_open(&self.stays[i])).collect()
    }

    fn begin(&mut self, spec: Spec) -> &mut Stay {
        self.stays.push_mut(Stay {
            spec,
            state: State::Pending,
            leases: 0,
            claims: 0,
            proofs: 0,
            fenced: false,
            returns: 0,
            superseded: false,
            on_sled: false,
            was_found: false,
            removed: false,
            last_wanted: self
                .generation
                .filter(|_| self.wanted.contains(&spec)),
        })
    }
}
