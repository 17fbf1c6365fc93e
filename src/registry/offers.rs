//! How offers, withdrawals and destroys change the registry's state.
//!
//! Thousands of datasets can be withdrawn at once, so each of these touches
//! only the withdrawals that enclose its dataset or are nested in it.

use slog::o;

use super::adoption::Adoption;
use super::drain::Target;
use super::state::{Effect, State};
use super::{Blockers, FactError, ReleaseError};
use crate::names::{DatasetName, DiskId, Location, ReleaseRequest};

/// Why a dataset is being withdrawn, which decides who is asked to let go.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    /// Everyone is asked, and the withdrawal lasts until the owner undoes it.
    Withdraw,
    /// Leases are asked. The withdrawal ends with the call, at `end_destroy`.
    Destroy,
    /// Like `Destroy`, but nobody is asked.
    DestroyIfFree,
}

/// The number of an adoption, and the root of the dataset to offer on it.
type Offer = (u64, Location);

impl Adoption {
    fn check_offer(&self, name: &DatasetName) -> Result<(), FactError> {
        let withdrawal =
            |name: &DatasetName| self.drains.get(&Some(name.clone()));
        if let Some(outer) = name.enclosing().find(|n| withdrawal(n).is_some())
        {
            Err(FactError::ParentWithdrawn(outer))
        } else if withdrawal(name).is_some_and(|d| d.destroyers > 0) {
            Err(FactError::ProofHeld(name.clone()))
        } else {
            Ok(())
        }
    }
}

impl State {
    /// Gives each offer, and whether any of them has not been made before.
    pub(super) fn check_offers(
        &self,
        disks: &[DiskId],
        names: &[DatasetName],
    ) -> Result<(Vec<Offer>, bool), FactError> {
        let (mut offers, mut is_new) = (Vec::new(), false);
        for &disk in disks {
            let adoption = &self.adoptions[&self.latest_adoption(disk)?];
            for name in names {
                adoption.check_offer(name)?;
                is_new |= !adoption.disk.gate.offers(name);
                offers
                    .push((adoption.number, adoption.disk.root(name.clone())));
            }
        }
        Ok((offers, is_new))
    }

    /// Makes the offers that `check_offers` allowed, if all still are.
    pub(super) fn offer_all(
        &mut self,
        offers: &[Offer],
    ) -> Result<(), FactError> {
        for (number, root) in offers {
            // What the owner said of one adoption is not true of the next.
            if self.latest_adoption(root.disk())? != *number {
                return Err(FactError::NotAdopted(root.disk()));
            }
            self.adoptions[number].check_offer(root.dataset())?;
        }
        for (number, root) in offers {
            self.offer(*number, root.dataset());
        }
        Ok(())
    }

    fn offer(&mut self, number: u64, name: &DatasetName) {
        let disk = self.adoption_mut(number).disk.clone();
        if disk.gate.offers(name) {
            return;
        }
        self.remove_withdrawal(number, name);
        disk.gate.offer(name.clone());
        // Something is newly mounted, which the scans so far may have missed.
        let adoption = self.adoption_mut(number);
        let mut affected = adoption.withdrawals_within(name);
        affected.extend(adoption.release().map(|drain| drain.target.clone()));
        for target in affected {
            self.drain_mut(&target).expect("it was just found").reaudit();
            self.scan_if_due(&target);
        }
        let log = disk.log.new(o!("dataset" => name.to_string()));
        self.effects.push(Effect::Info(log, "dataset is offered"));
    }

    /// A destroy that is refused here has changed nothing, and asked nobody.
    pub(super) fn begin_destroy(
        &mut self,
        disk: DiskId,
        name: DatasetName,
        reason: Reason,
    ) -> Result<Target, ReleaseError> {
        let number = self.latest_adoption(disk)?;
        let adoption = &self.adoptions[&number];
        // Whoever holds the pool is counted under its earliest adoption.
        let disk =
            self.counted_disk(adoption.spec().pool()).expect("it is adopted");
        let blockers = || Blockers {
            holders: disk.gate.holders(Some(&name)),
            waiting_for: Vec::new(),
        };
        if disk.gate.is_claimed(Some(&name)) {
            return Err(ReleaseError::Claimed(blockers()));
        } else if reason == Reason::DestroyIfFree
            && let busy = blockers()
            && !busy.holders.is_empty()
        {
            return Err(ReleaseError::Busy(busy));
        }
        Ok(self.withdraw(number, name, reason))
    }

    pub(super) fn withdraw(
        &mut self,
        number: u64,
        name: DatasetName,
        reason: Reason,
    ) -> Target {
        let (key, adoption) = (Some(name.clone()), self.adoption_mut(number));
        let (gate, disk) = (adoption.disk.gate.clone(), adoption.spec().id());
        if !adoption.drains.contains_key(&key) {
            gate.withdraw(&name);
            let target = self.add_drain(number, key.clone());
            let log = self.log_for(&target);
            self.effects.push(Effect::Info(log, "dataset is draining"));
        }

        let drains = &mut self.adoption_mut(number).drains;
        // A destroy changes the pool's mounts under any scan of the whole disk.
        if reason != Reason::Withdraw
            && let Some(release) = drains.get_mut(&None)
        {
            release.reaudit();
        }
        let drain = drains.get_mut(&key).expect("it was just found or added");
        let (target, dataset) = (drain.target.clone(), name.clone());
        drain.forget_spare();
        drain.destroyers += usize::from(reason != Reason::Withdraw);
        // An explicit withdrawal has asked everyone already.
        let request = match reason {
            _ if drain.is_explicit => None,
            Reason::Withdraw => {
                drain.is_explicit = true;
                gate.forget_offers(&name);
                Some(ReleaseRequest::Withdrawal { disk, dataset })
            }
            Reason::Destroy => Some(ReleaseRequest::Destroy { disk, dataset }),
            Reason::DestroyIfFree => None,
        };
        if let Some(request) = request {
            gate.ask_for_dataset(&name, request);
            self.effects.push(Effect::WakeHolders(gate));
        }
        // A destroy's wait starts a scan of its own, and could not use this one.
        if reason == Reason::Withdraw {
            self.scan_if_due(&target);
        }
        target
    }

    pub(super) fn end_destroy(&mut self, target: &Target, destroyed: bool) {
        let Some(drain) = self.drain_mut(target) else { return };
        drain.destroyers -= 1;
        if destroyed && let Some(name) = &target.dataset {
            let adoption = self.adoption_mut(target.adoption);
            adoption.disk.gate.forget_offers(name);
            for nested in adoption.withdrawals_within(name) {
                self.drain_mut(&nested).expect("it is there").is_explicit =
                    false;
                self.end_withdrawal_if_idle(&nested);
            }
        }
        self.end_withdrawal_if_idle(target);
    }

    fn end_withdrawal_if_idle(&mut self, target: &Target) {
        if let Some(name) = &target.dataset
            && let Some(drain) = self.drain(target)
            && !drain.is_explicit
            && drain.destroyers == 0
        {
            let log = self.log_for(target);
            self.remove_withdrawal(target.adoption, name);
            self.effects.push(Effect::Info(log, "withdrawal has ended"));
        }
    }

    fn remove_withdrawal(&mut self, number: u64, name: &DatasetName) {
        let adoption = self.adoption_mut(number);
        if let Some(drain) = adoption.drains.remove(&Some(name.clone())) {
            adoption.disk.gate.forget_withdrawal(name);
            self.effects.push(Effect::Wake(drain.target.changed));
        }
    }

    /// The number of the adoption that a fact about a dataset applies to.
    pub(super) fn latest_adoption(&self, id: DiskId) -> Result<u64, FactError> {
        let latest = self.newest_first(id).find(|a| !a.is_over());
        Ok(latest.ok_or(FactError::NotAdopted(id))?.number)
    }
}
