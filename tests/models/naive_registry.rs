//! The registry's documented rules, with no notion of an adoption or a state
//! machine: only what the owner has said, and which handles exist.
//!
//! The docs do not say how far a wait spreads when ids, pools and hardware are
//! reused in chains. So each rule gives what *may* be so and what *must* be,
//! and the two meet when no name is reused.

use std::collections::BTreeSet;
use std::fmt;

/// An M.2's id is its pool's, and no U.2 has that pool.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_m2 { "m2" } else { "u2" };
        write!(f, "{kind}({}, {}, {})", self.id, self.pool, self.hardware)
    }
}

/// The last generation known to have wanted a disk that was then removed.
pub type LastWanted = Option<u64>;

/// Something that uses a disk.
#[derive(Clone, Copy, Debug)]
pub struct User {
    pub spec: Spec,
    /// It has a lease, until a fence.
    pub leases: bool,
    /// It has a claim, command, real path or import, which no fence ends.
    pub holds: bool,
    pub is_asked: bool,
    /// Intent has dropped its disk since it began.
    pub evicted: Option<LastWanted>,
}

impl User {
    pub fn new(spec: Spec) -> Self {
        Self {
            spec,
            leases: false,
            holds: false,
            is_asked: false,
            evicted: None,
        }
    }
}

#[derive(Default)]
pub struct Model {
    pub reuses_names: bool,
    pub generation: Option<u64>,
    pub wanted: BTreeSet<Spec>,
    pub recovered: bool,
    /// The last word on these is that they are on the sled.
    pub adopted: BTreeSet<Spec>,
    /// And on these, that they are exported.
    pub exported: BTreeSet<Spec>,
    /// Before any intent, these were spoken of.
    pub met_early: BTreeSet<Spec>,
    /// Removed, and since then neither exported nor managed.
    pub removals: Vec<(Spec, LastWanted)>,
    pub users: Vec<User>,
    pub proofs: Vec<Spec>,
}

/// What the owner says.
impl Model {
    pub fn accepts(&self, generation: u64, disks: &BTreeSet<Spec>) -> bool {
        self.generation < Some(generation)
            || (self.generation == Some(generation) && self.wanted == *disks)
    }

    pub fn want(&mut self, generation: u64, disks: BTreeSet<Spec>) {
        let known = &self.wanted | &std::mem::take(&mut self.met_early);
        for &spec in known.difference(&disks).filter(|spec| !spec.is_m2) {
            self.adopted.remove(&spec);
            // One that is exported already may, or may not, need it again.
            let is_exported = self.exported.contains(&spec);
            let limit =
                if is_exported { Some(u64::MAX) } else { self.generation };
            self.removals.push((spec, limit));
            for user in self.users.iter_mut().filter(|u| u.spec == spec) {
                user.evicted.get_or_insert(self.generation);
                user.is_asked = true;
            }
        }
        (self.generation, self.wanted) = (Some(generation), disks);
    }

    pub fn is_unwanted(&self, spec: Spec) -> bool {
        self.generation.is_some() && !spec.is_m2 && !self.wanted.contains(&spec)
    }

    /// The pool is on the sled, or is about to be.
    pub fn meet(&mut self, spec: Spec) {
        self.exported.remove(&spec);
        if self.generation.is_none() {
            self.met_early.insert(spec);
        }
    }

    pub fn adopt(&mut self, spec: Spec) {
        self.meet(spec);
        if !self.is_unwanted(spec) {
            self.adopted.insert(spec);
        } else if self.removal(spec).is_none() {
            self.removals.push((spec, None));
        }
    }

    pub fn lose_or_fail(&mut self, id: u8) {
        self.adopted.retain(|spec| spec.id != id);
        for user in self.users.iter_mut().filter(|user| user.spec.id == id) {
            user.is_asked = true;
        }
    }

    pub fn export(&mut self, spec: Spec) {
        self.removals.retain(|(removed, _)| !removed.shares_pool(spec));
        self.adopted.retain(|adopted| !adopted.shares_pool(spec));
        self.exported.insert(spec);
    }

    /// A disk that comes back keeps its claims, which are no longer asked for.
    pub fn note_managed(&mut self, spec: Spec) {
        self.removals.retain(|(removed, _)| !removed.overlaps(spec));
        self.exported.remove(&spec);
        for user in self.users.iter_mut().filter(|user| user.spec == spec) {
            user.is_asked = false;
        }
    }
}

/// What follows.
impl Model {
    pub fn removal(&self, spec: Spec) -> Option<LastWanted> {
        let removal =
            self.removals.iter().find(|(removed, _)| *removed == spec);
        removal.map(|(_, last_wanted)| *last_wanted)
    }

    pub fn live_users(&self) -> impl Iterator<Item = &User> {
        self.users.iter().filter(|user| user.leases || user.holds)
    }

    /// "Managed once it is wanted, and any earlier adoption of its id, pool or
    /// hardware is relinquished with its proofs dropped. A lost or failed disk
    /// that is still wanted comes back as soon as its old leases are gone."
    pub fn may_be_managed(&self, spec: Spec) -> bool {
        let is_in_the_way = |user: &User| match user.spec == spec {
            true => user.evicted.is_some() || (user.is_asked && user.leases),
            false => user.spec.overlaps(spec),
        };
        self.adopted.contains(&spec)
            && (spec.is_m2 || self.wanted.contains(&spec))
            && !self.live_users().any(is_in_the_way)
            && !self.proofs.iter().any(|proved| proved.overlaps(spec))
    }

    pub fn must_be_managed(&self, spec: Spec) -> bool {
        self.may_be_managed(spec)
            && match self.reuses_names {
                true => {
                    self.recovered
                        && self.proofs.is_empty()
                        && self.live_users().next().is_none()
                }
                false => self.recovered || self.removal(spec).is_none(),
            }
    }

    /// "Recovery is finished, and nothing holds the disk."
    pub fn may_be_proved(&self, spec: Spec) -> bool {
        self.recovered && !self.live_users().any(|u| u.spec.shares_pool(spec))
    }

    /// For a disk that is not adopted now.
    pub fn must_be_let_go(&self, spec: Spec) -> bool {
        self.may_be_proved(spec)
            && (!self.reuses_names || self.live_users().next().is_none())
    }

    /// "Every disk removed at this generation or before is relinquished."
    pub fn relinquished_through(&self) -> Option<u64> {
        self.through(self.live_users().filter_map(|user| user.evicted))
    }

    /// "... is exported, or has had its id, pool or hardware managed again."
    pub fn exported_through(&self) -> Option<u64> {
        self.through(self.removals.iter().map(|(_, last_wanted)| *last_wanted))
    }

    fn through(&self, limits: impl Iterator<Item = LastWanted>) -> Option<u64> {
        limits.fold(self.generation.filter(|_| self.recovered), Option::min)
    }
}
