//! The random steps, which are made on both the registry and the model. Each
//! gives `None` if it was refused or had nothing to work on.

use std::time::Duration;

use disk_lease::{
    Claim, DiskId, ErrorKind, Generation, IntentError, Location, ReleaseError,
};
use futures::FutureExt;

use super::{NAMES, Proof, World, ZONE, check_bounds, disk_id, named, real};
use crate::Case;
use crate::handles::Handle;
use crate::naive_registry::{Spec, User};
use crate::underway::{Ending, Underway};

const ENDINGS: [Ending; 5] = {
    use Ending::*;
    [Succeeds, Succeeds, Succeeds, Fails, Panics]
};

impl World {
    pub(super) fn step(&mut self, case: &mut Case) -> Option<()> {
        let spec = match case.index(&Vec::from_iter(&self.model.wanted)) {
            Some(n) if !case.one_in(4) => *self.model.wanted.iter().nth(n)?,
            _ => self.any_spec(case, true),
        };
        let step = case.pick(&[
            "want", "want", "want", "adopt", "adopt", "adopt", "adopt",
            "import", "import", "lose", "recover", "recover", "lease", "lease",
            "lease", "claim", "pass on", "pass on", "pass on", "end", "end",
            "end", "end", "end", "prove", "prove", "spend", "spend", "fence",
            "fence", "spend", "destroy", "cancel", "cancel", "abandon", "zone",
            "setting",
        ]);
        case.note((step, spec));
        let (id, key) = (disk_id(spec.id), case.steps.len().to_string());
        let root = Location::new(id, real(spec).pool(), ZONE);
        match step {
            "want" => self.want(case),
            "adopt" => {
                let adopted = self.registry.adopt(real(spec));
                assert!(adopted.is_ok() || self.model.reuses_names);
                self.model.adopt(adopted.ok().map(|()| spec)?);
            }
            "import" => {
                let registry = self.registry.clone();
                let import = Underway::start(async move |work| {
                    registry.import(real(spec), || work.run()).await
                });
                let mut users = self.handles.iter().zip(&self.model.users);
                let is_running = users.any(|(handle, user)| {
                    matches!(handle, Handle::Import(_))
                        && user.spec.overlaps(spec)
                });
                let may = !self.model.is_unwanted(spec)
                    && !is_running
                    && !self.model.proofs.iter().any(|p| p.overlaps(spec));
                check_bounds(
                    import.is_ok(),
                    may,
                    may && !self.model.reuses_names,
                );
                self.handles.push(Handle::Import(import.ok()?));
                self.model.users.push(User { holds: true, ..User::new(spec) });
                self.model.meet(spec);
            }
            "lose" => {
                let release = match case.one_in(2) {
                    true => self.registry.lose(id),
                    false => self.registry.fail(id, "faulted"),
                };
                self.releases.push(release.ok()?);
                self.model.lose_or_fail(spec.id);
            }
            "recover" if case.one_in(2) => {
                self.recovery.take()?.finish();
                self.model.recovered = true;
            }
            "recover" => self.claim_survivor(spec, &key, &root)?,
            "lease" | "claim" => {
                let taken = match step {
                    "lease" => self.consumer.lease(id).map(Handle::Lease),
                    _ => (self.consumer.prepare_claim(key, &root))
                        .map(|claim| Handle::Claim(claim.begin())),
                };
                let managed = self.managed(spec.id);
                let managed =
                    managed.filter(|m| step == "lease" || m.shares_pool(spec));
                assert_eq!(taken.is_ok(), managed.is_some());
                self.keep(taken.ok()?, User::new(managed?));
            }
            "pass on" => self.pass_on(case, &key)?,
            "end" => self.end(case)?,
            "prove" => {
                let release = &self.releases[case.index(&self.releases)?];
                let proof = release.relinquished().now_or_never()?.ok()?;
                let mut proved = named(proof.disk_id(), proof.pool());
                if !self.model.reuses_names {
                    proved.hardware = proved.id;
                }
                self.model.proofs.push(proved);
                self.proofs.push(Proof::Held(proof));
            }
            "spend" => self.spend(case)?,
            "zone" => {
                let zone = self.consumer.prepare_zone_claim(&key);
                assert_eq!(
                    zone.is_ok(),
                    (0..NAMES).any(|n| self.managed(n).is_some())
                );
                let zone = zone.ok()?.begin();
                let chosen =
                    self.managed(zone.location().disk().0.as_u128() as u8);
                self.keep(
                    Handle::Claim(zone),
                    User::new(chosen.expect("it is managed")),
                );
            }
            "setting" => {
                let managed =
                    self.managed(spec.id).filter(|m| m.shares_pool(spec));
                let call = self.start_setting(&key, Some(&root));
                assert_eq!(call.is_some(), managed.is_some());
                let call = call?;
                if case.one_in(2) {
                    call.cancel();
                }
                // However it ends, the kernel may have the place.
                call.end(case.pick(&ENDINGS));
                self.keep(Handle::Setting(key), User::new(managed?));
            }
            "destroy" => self.destroy(case, spec.id, &key)?,
            "cancel" => {
                let exports =
                    self.proofs.iter().filter_map(|proof| match proof {
                        Proof::Exporting(call) => Some(call),
                        Proof::Held(_) => None,
                    });
                let calls = self.handles.iter().filter_map(Handle::owners_call);
                let calls = Vec::from_iter(calls.chain(exports));
                // The model does not change, since only the waiting stops.
                calls[case.index(&calls)?].cancel();
            }
            "abandon" => {
                let index = case.index(&self.handles)?;
                let handle = &mut self.handles[index];
                if let Handle::Claim(claim) = handle {
                    *handle = Handle::Abandoned(claim.key().to_owned());
                }
            }
            _ => self.fence(case, id)?,
        }
        Some(())
    }

    /// Starts an export, or lets one land, however late.
    fn spend(&mut self, case: &mut Case) -> Option<()> {
        let index = case.index(&self.proofs)?;
        let (spec, ending) = (self.model.proofs[index], case.pick(&ENDINGS));
        case.note((spec, ending));
        // A second export of one pool would wait for the first.
        let mut all = self.proofs.iter().zip(&self.model.proofs);
        let is_exporting = all.any(|(proof, other)| {
            matches!(proof, Proof::Exporting(_)) && other.shares_pool(spec)
        });
        let is_exported = match self.proofs.remove(index) {
            Proof::Exporting(call) => {
                call.end(ending);
                ending == Ending::Succeeds
            }
            Proof::Held(_) if is_exporting => false,
            Proof::Held(proof) => {
                match Underway::start(|work| {
                    proof.export(async |_| work.run().await)
                }) {
                    Ok(call) => {
                        self.proofs.insert(index, Proof::Exporting(call));
                        return Some(());
                    }
                    // It was exported already, so the closure was not called.
                    Err(outcome) => outcome.unwrap().is_ok(),
                }
            }
        };
        self.model.proofs.remove(index);
        if is_exported {
            self.model.export(spec);
        }
        Some(())
    }

    /// A destroy of `ZONE` is refused by any claim, which `check_disks` then sees
    /// was not asked. One of another dataset holds the disk until it lands.
    fn destroy(&mut self, case: &mut Case, id: u8, key: &str) -> Option<()> {
        let spec = self.managed(id).filter(|_| self.model.recovered)?;
        let mut users = self.handles.iter().zip(&self.model.users);
        let is_refused = case.one_in(2)
            && users.any(|(handle, user)| {
                use Handle::*;
                matches!(
                    handle,
                    Claim(_) | PendingClaim(_) | Abandoned(_) | Setting(_)
                ) && user.spec == spec
            });
        let name = if is_refused { ZONE } else { key.parse().unwrap() };
        let registry = self.registry.clone();
        let call = Underway::start(async move |work| {
            let destroy = async |_: &_| work.run().await;
            registry
                .destroy_dataset(disk_id(id), name, Duration::MAX, destroy)
                .await
        });
        assert_eq!(
            matches!(call, Err(Err(ReleaseError::Claimed(_)))),
            is_refused
        );
        assert_eq!(call.is_ok(), !is_refused);
        self.keep(Handle::Destroy(call.ok()?), User::new(spec));
        Some(())
    }

    /// Usually a disk in its usual form, so that disks also come back unchanged.
    fn any_spec(&self, case: &mut Case, may_be_m2: bool) -> Spec {
        let id = case.below(NAMES.into()) as u8;
        let is_m2 = may_be_m2 && self.model.reuses_names && case.one_in(8);
        let mut name = || match self.model.reuses_names && case.one_in(5) {
            true => case.below(NAMES.into()) as u8,
            false => id,
        };
        Spec {
            id,
            pool: if is_m2 { id } else { name() },
            hardware: name(),
            is_m2,
        }
    }

    fn want(&mut self, case: &mut Case) {
        let current = self.model.generation.unwrap_or(1);
        let at = (current + case.pick(&[0, 1, 2, 2, 2, 2, 4])).max(1) - 1;
        let mut disks = self.model.wanted.clone();
        disks.retain(|_| !case.one_in(3));
        for _ in 0..case.below(4) {
            let new = self.any_spec(case, false);
            if !disks.iter().any(|old| old.id == new.id) {
                disks.insert(new);
            }
        }
        case.note((at, &disks));
        let specs = disks.iter().copied().map(real);
        match self.registry.use_only_these_disks(Generation(at), specs) {
            Ok(left) => {
                assert!(self.model.accepts(at, &disks));
                for spec in self.model.wanted.difference(&disks) {
                    let has_release =
                        left.iter().any(|r| r.disk_id() == disk_id(spec.id));
                    assert!(has_release || self.model.reuses_names);
                }
                self.releases.extend(left);
                self.model.want(at, disks);
            }
            Err(IntentError::DuplicateId(_)) => {
                assert!(self.model.reuses_names)
            }
            Err(_) => assert!(!self.model.accepts(at, &disks)),
        }
    }

    fn claim_survivor(
        &mut self,
        spec: Spec,
        key: &str,
        root: &Location,
    ) -> Option<()> {
        // A location does not say which hardware it means.
        (!self.model.reuses_names).then_some(())?;
        let claim =
            self.recovery.as_ref()?.claim(&self.consumer, key, root, &[]);
        let evicted = self.model.removal(spec);
        let is_known = self.model.wanted.contains(&spec)
            || self.model.met_early.contains(&spec)
            || evicted.is_some();
        assert_eq!(claim.is_ok(), is_known);
        let claim = claim.ok()?;
        let is_asked = claim.release_request().is_some();
        assert!(is_asked || evicted.is_none());
        self.keep(
            Handle::Claim(claim),
            User { is_asked, evicted, ..User::new(spec) },
        );
        Some(())
    }

    /// A holder adds a holder, which even a disk that is draining allows.
    fn pass_on(&mut self, case: &mut Case, key: &str) -> Option<()> {
        let index = case.index(&self.handles)?;
        let (user, choice) = (self.model.users[index], case.below(8));
        case.note((user, choice));
        let new = match &self.handles[index] {
            Handle::Claim(claim) => claim.lend("model").map(Handle::Lease),
            Handle::Lease(lease) => {
                let claim =
                    || lease.disk().dataset(ZONE)?.root().prepare_claim(key);
                let new = match choice {
                    0 => Handle::command(lease),
                    1..4 => Handle::real_path(lease),
                    4 => claim().map(Handle::PendingClaim),
                    5 => claim().map(|claim| Handle::Claim(claim.begin())),
                    _ => lease.lend("model").map(Handle::Lease),
                };
                let refusal = new.as_ref().err().map(|error| error.kind());
                assert_eq!(refusal == Some(ErrorKind::Fenced), !user.leases);
                new
            }
            _ => return None,
        };
        self.keep(new.ok()?, user);
        Some(())
    }

    fn keep(&mut self, handle: Handle, like: User) {
        let leases = handle.lease().is_some();
        let holds = !matches!(handle, Handle::Lease(_));
        self.model.users.push(User { leases, holds, ..like });
        self.handles.push(handle);
    }

    fn end(&mut self, case: &mut Case) -> Option<()> {
        let index = case.index(&self.handles)?;
        let (user, ending) =
            (self.model.users.remove(index), case.pick(&ENDINGS));
        case.note((user, ending));
        match self.handles.remove(index) {
            Handle::Import(import) if ending == Ending::Succeeds => {
                import.end(ending);
                // With reused names, it may have been outrun by another disk.
                if user.evicted.is_none()
                    || self.registry.adopt(real(user.spec)).is_ok()
                {
                    self.model.adopt(user.spec);
                }
            }
            Handle::Destroy(destroy) => destroy.end(ending),
            Handle::Setting(key) => {
                self.start_setting(&key, None).unwrap().end(Ending::Succeeds)
            }
            Handle::Abandoned(gone) => self.reconcile(&gone),
            Handle::Import(import) if user.evicted.is_none() => {
                import.end(ending);
                self.model.lose_or_fail(user.spec.id);
            }
            handle => handle.end(),
        }
        Some(())
    }

    fn start_setting(
        &self,
        key: &str,
        place: Option<&Location>,
    ) -> Option<Underway> {
        let call = Underway::start(|work| {
            self.consumer
                .replace_setting(key, place, async |_| work.run().await)
        });
        call.ok()
    }

    /// Only the abandoned claims are looked into.
    fn reconcile(&self, gone: &str) {
        let held = self.handles.iter().filter_map(|handle| match handle {
            Handle::Claim(claim) => Some(claim),
            _ => None,
        });
        let held = Vec::from_iter(held);
        let exists = async |claim: &Claim| {
            assert!(!held.contains(&claim));
            Ok::<_, ()>(claim.key() != gone)
        };
        self.consumer.reconcile_claims(exists).now_or_never().unwrap().unwrap();
    }

    /// A fence cuts no lease that was not asked for, and every lease in the way
    /// of the release that is current.
    fn fence(&mut self, case: &mut Case, id: DiskId) -> Option<()> {
        let current = self.registry.release(id).filter(|_| case.one_in(2));
        let release = match &current {
            Some(release) => release,
            None => &self.releases[case.index(&self.releases)?],
        };
        release.fence();
        let fenced = named(release.disk_id(), release.pool());
        for (handle, user) in self.handles.iter().zip(&mut self.model.users) {
            let Some(lease) = handle.lease() else { continue };
            user.leases = lease.lend("probe").is_ok();
            assert!(user.leases || lease.is_release_requested());
            let must_be_cut = current.is_some()
                && !self.model.reuses_names
                && user.is_asked
                && user.spec.id == fenced.id;
            assert!(!(must_be_cut && user.leases));
        }
        Some(())
    }
}
