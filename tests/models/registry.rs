//! The registry against a naive model, with so few ids, pools and serial
//! numbers that they are reused all the time.

use std::collections::HashSet;

use disk_lease::{
    Claim, Consumer, DatasetName, DiskId, DiskIdentity, DiskSpec, DiskState,
    ErrorKind, Generation, Lease, Registry, Release, ReleaseError,
    Relinquished,
};
use futures::FutureExt;
use uuid::Uuid;

use crate::naive_registry::{Model, Spec, State};
use crate::{Case, cases};

const NAMES: u8 = 4;

fn disk_id(id: u8) -> DiskId {
    DiskId(Uuid::from_u128(id.into()))
}

fn real(spec: Spec) -> DiskSpec {
    let [vendor, model] = ["v", "m"].map(String::from);
    let serial = spec.hardware.to_string();
    let identity = DiskIdentity { vendor, model, serial };
    match spec.is_m2 {
        true => DiskSpec::m2(disk_id(spec.id).0, identity),
        false => DiskSpec::u2(disk_id(spec.id), disk_id(spec.pool).0, identity),
    }
}

fn any_name(case: &mut Case) -> u8 {
    case.below(NAMES.into()) as u8
}

/// Usually a disk in its usual form, so that disks also come back unchanged.
fn any_spec(case: &mut Case, is_m2: bool) -> Spec {
    let id = any_name(case);
    let mut name = || if case.one_in(5) { any_name(case) } else { id };
    Spec { id, pool: if is_m2 { id } else { name() }, hardware: name(), is_m2 }
}

/// Real handles, each with the index of its stay in the model.
struct World {
    registry: Registry,
    consumer: Consumer,
    model: Model,
    /// A fenced lease has no stay.
    leases: Vec<(Lease, Option<usize>)>,
    claims: Vec<(Claim, usize)>,
    /// With the stay's number of returns at the time.
    releases: Vec<(Release, usize, usize)>,
    proofs: Vec<(Relinquished, usize)>,
}

#[test]
fn the_registry_agrees_with_a_naive_model() {
    let mut seen = HashSet::new();
    for mut case in cases(400) {
        let mut world = World::new();
        for _ in 0..100 {
            world.step(&mut case);
            world.model.settle();
            world.compare();
            world.assert_proofs_are_true();
            let stays = world.model.stays.iter();
            seen.extend(stays.map(|s| (s.returns > 0, s.superseded, s.fenced)));
        }
    }
    assert_eq!(seen.len(), 8, "the cases reach too few kinds of stay");
}

impl World {
    fn new() -> Self {
        let registry = crate::unaudited::registry();
        Self {
            consumer: registry.consumer("model"),
            registry,
            model: Model::default(),
            leases: Vec::new(),
            claims: Vec::new(),
            releases: Vec::new(),
            proofs: Vec::new(),
        }
    }

    /// Gives `None` if there was nothing to take the step with.
    fn step(&mut self, case: &mut Case) -> Option<()> {
        let id = any_name(case);
        match case.below(24) {
            0..3 => self.want(case),
            3..9 => self.adopt(case),
            9 => {
                case.note(("lose", id));
                let lost = self.registry.lose(disk_id(id)).ok();
                let stay = self.model.lose(id);
                assert_eq!(lost.is_some(), stay.is_some());
                self.keep(lost?, stay?);
            }
            10 => {
                case.note("finish recovery");
                self.registry.finish_recovery();
                self.model.recovered = true;
            }
            11..14 => {
                case.note(("lease", id));
                let lease = self.consumer.lease(disk_id(id));
                let stay = self.model.lease(id);
                assert_eq!(lease.as_ref().err().map(|e| e.kind()), stay.err());
                self.leases.push((lease.ok()?, stay.ok()));
            }
            14 => {
                case.note(("claim", id));
                let claim =
                    (self.consumer.location(disk_id(id), DatasetName::ZONE))
                        .and_then(|at| self.consumer.claim(key(case), &at));
                let stay = self.model.claim(id);
                assert_eq!(claim.is_ok(), stay.is_some(), "{claim:?}");
                self.claims.push((claim.ok()?, stay?));
            }
            15 => self.pass_on(case)?,
            16..19 => {
                let (_, stay) = self.leases.remove(case.index(&self.leases)?);
                case.note(("drop a lease of stay", stay));
                self.model.stays[stay?].leases -= 1;
            }
            19..21 => {
                let (claim, stay) =
                    self.claims.remove(case.index(&self.claims)?);
                case.note(("retract a claim on stay", stay));
                claim.retract();
                self.model.stays[stay].claims -= 1;
            }
            21 => {
                let (release, stay, _) =
                    &self.releases[case.index(&self.releases)?];
                case.note(("prove stay", stay));
                let proof = release.relinquished().now_or_never()?.ok()?;
                self.model.stays[*stay].proofs += 1;
                self.proofs.push((proof, *stay));
            }
            22 => {
                let (_, stay) = self.proofs.remove(case.index(&self.proofs)?);
                case.note(("drop a proof of stay", stay));
                self.model.stays[stay].proofs -= 1;
            }
            _ => self.fence(case)?,
        }
        Some(())
    }

    fn want(&mut self, case: &mut Case) {
        let current = self.model.generation.unwrap_or(1);
        let at = (current + case.pick(&[0, 1, 2, 2, 2, 2, 4])).max(1) - 1;
        let mut disks = self.model.wanted.clone();
        disks.retain(|_| !case.one_in(3));
        for _ in 0..case.below(4) {
            let new = any_spec(case, false);
            if case.one_in(10) || !disks.iter().any(|old| old.overlaps(new)) {
                disks.push(new);
            }
        }
        case.note(("want", at, &disks));
        let specs = disks.iter().copied().map(real);
        let releases =
            self.registry.use_only_these_disks(Generation(at), specs);
        let left = self.model.want(at, &disks);
        assert_eq!(
            releases.as_ref().ok().map(Vec::len),
            left.as_ref().map(Vec::len)
        );
        let releases = releases.into_iter().flatten();
        for (release, stay) in releases.zip(left.into_iter().flatten()) {
            self.keep(release, stay);
        }
    }

    fn adopt(&mut self, case: &mut Case) {
        let is_m2 = case.one_in(10);
        let spec = match case.index(&self.model.wanted) {
            Some(index) if !case.one_in(4) => self.model.wanted[index],
            _ => any_spec(case, is_m2),
        };
        case.note(("adopt", spec));
        let adopted = self.registry.adopt(real(spec));
        assert_eq!(adopted.is_ok(), self.model.adopt(spec).is_some());
    }

    /// A lease takes a claim, or a claim lends a lease.
    fn pass_on(&mut self, case: &mut Case) -> Option<()> {
        let fenced = |refused: bool| refused.then_some(ErrorKind::Fenced);
        if case.one_in(2) {
            let (lease, stay) = &self.leases[case.index(&self.leases)?];
            case.note(("claim through a lease of stay", stay));
            let claim = lease.disk().claim_volume(key(case), DatasetName::ZONE);
            let refusal = claim.as_ref().err().map(|e| e.kind());
            assert_eq!(refusal, fenced(stay.is_none()));
            self.claims.push((claim.ok()?, (*stay)?));
            self.model.stays[(*stay)?].claims += 1;
        } else {
            let (claim, stay) = &self.claims[case.index(&self.claims)?];
            case.note(("lend from a claim on stay", stay));
            let lease = claim.lend("model");
            let refusal = lease.as_ref().err().map(|e| e.kind());
            assert_eq!(refusal, fenced(self.model.stays[*stay].fenced));
            self.leases.push((lease.ok()?, Some(*stay)));
            self.model.stays[*stay].leases += 1;
        }
        Some(())
    }

    fn fence(&mut self, case: &mut Case) -> Option<()> {
        let (release, stay, returns) =
            &self.releases[case.index(&self.releases)?];
        case.note(("fence stay", stay, "after returns", returns));
        release.fence();
        if self.expected_outcome(*stay, *returns).is_none() {
            let fenced = self.model.fence(*stay);
            for (_, stay) in &mut self.leases {
                stay.take_if(|stay| fenced.contains(stay));
            }
        }
        Some(())
    }

    fn keep(&mut self, release: Release, index: usize) {
        let stay = &self.model.stays[index];
        let spec = real(stay.spec);
        assert_eq!(
            (release.disk_id(), release.pool()),
            (spec.id(), spec.pool())
        );
        assert_eq!(Some(release.cause()), stay.cause());
        self.releases.push((release, index, stay.returns));
    }

    fn expected_outcome(
        &self,
        stay: usize,
        returns: usize,
    ) -> Option<Result<(), ReleaseError>> {
        let stay = &self.model.stays[stay];
        if stay.superseded || stay.returns > returns {
            return Some(Err(ReleaseError::BackInUse));
        }
        matches!(stay.state, State::Relinquished(_)).then_some(Ok(()))
    }

    fn compare(&self) {
        let (inventory, model) = (self.registry.inventory(), &self.model);
        assert_eq!(inventory.generation, model.generation.map(Generation));
        let through = model.relinquished_through().map(Generation);
        assert_eq!(inventory.relinquished_through, through);
        for id in 0..NAMES {
            let status = inventory.disks.iter().find(|d| d.id == disk_id(id));
            let state = status.map(|status| match status.state {
                DiskState::Pending => State::Pending,
                DiskState::Managed => State::Managed,
                DiskState::Releasing { cause, .. } => State::Releasing(cause),
                DiskState::Relinquished { cause, .. } => {
                    State::Relinquished(cause)
                }
            });
            assert_eq!(state, model.state(id), "disk {id}");
            if let Some(status) = status
                && matches!(state, Some(State::Pending | State::Releasing(_)))
            {
                let reasons = status.holders.len() + status.waiting_for.len();
                assert_ne!(reasons, 0, "disk {id} waits for nothing");
            }
        }

        let is_asked = |stay: usize| model.stays[stay].cause().is_some();
        for (lease, stay) in &self.leases {
            assert_eq!(lease.is_release_requested(), stay.is_none_or(is_asked));
        }
        for (claim, stay) in &self.claims {
            assert_eq!(claim.is_release_requested(), is_asked(*stay));
        }
        assert_eq!(self.consumer.claims().len(), self.claims.len());
        for &(ref release, stay, returns) in &self.releases {
            let outcome = release.relinquished().now_or_never();
            let expected = self.expected_outcome(stay, returns);
            assert_eq!(outcome.map(|o| o.map(drop)), expected, "stay {stay}");
        }
    }

    /// Holds whatever the model's rules are: no pool has a handle and a proof.
    fn assert_proofs_are_true(&self) {
        let spec = |stay: usize| self.model.stays[stay].spec;
        let leased = self.leases.iter().filter_map(|(_, stay)| *stay);
        for held in leased.chain(self.claims.iter().map(|(_, stay)| *stay)) {
            for (proof, proved) in &self.proofs {
                assert!(!spec(held).shares_pool(spec(*proved)), "{proof:?}");
            }
        }
    }
}

/// A key that no earlier step has used.
fn key(case: &Case) -> String {
    case.steps.len().to_string()
}
