//! Guards that count each operation in flight and each open file (invariant 4).

use std::sync::{Arc, Weak};
use std::time::Instant;

use super::gate::Count;
use super::holder::{Activity, WorkRecord};
use super::{Gate, HolderId, Origin, Revoke};
use crate::names::{ErrorKind, Location};
use crate::tasks::wait_for;

/// Keeps its holder counted, even after the lease is dropped or fenced.
pub(crate) struct WorkGuard {
    gate: Arc<Gate>,
    slot: usize,
}

impl WorkGuard {
    /// Admits an operation.
    pub(crate) fn for_operation(
        gate: &Arc<Gate>,
        lease: HolderId,
        action: &'static str,
        location: &Location,
    ) -> Result<Self, ErrorKind> {
        let activity = Activity::Operation { action, since: Instant::now() };
        let mut count = gate.lock();
        count.active(lease)?;
        count.datasets.admit(location.dataset())?;
        let affected = count.datasets.affected_by(location);
        if affected.is_some_and(|c| count.datasets.in_the_way(&c).is_some()) {
            return Err(ErrorKind::Withdrawn);
        }
        let slot = count.add_guard(lease.slot, location.clone(), activity);
        Ok(Self { gate: gate.clone(), slot })
    }

    /// Counts a file that this operation has opened.
    pub(crate) fn for_file(
        &self,
        file: Weak<dyn Revoke>,
    ) -> Result<Self, ErrorKind> {
        let mut count = self.gate.lock();
        let operation = count.unfenced(self.slot)?;
        let (holder, location) = (operation.holder, operation.location.clone());
        let slot = count.add_guard(holder, location, Activity::OpenFile(file));
        Ok(Self { gate: self.gate.clone(), slot })
    }

    /// Lets a long operation stop early for a fence.
    pub(crate) fn check(&self) -> Result<(), ErrorKind> {
        self.gate.lock().unfenced(self.slot).map(drop)
    }

    /// Returns once [`check`](Self::check) fails.
    pub(crate) async fn fenced(&self) -> ErrorKind {
        wait_for(&self.gate.requested, || self.check().err()).await
    }

    /// Moves an open file to a new lease of its own, for the same consumer.
    ///
    /// The file borrows its old lease, so this never ends that holder.
    #[track_caller]
    pub(crate) fn lend(&self) -> Result<HolderId, ErrorKind> {
        let mut count = self.gate.lock();
        let lender = count.unfenced(self.slot)?.holder;
        let consumer = count.holders[lender].origin.consumer.clone();
        let id = count.lend(lender, Origin::here(consumer));
        count.guards[self.slot].holder = id.slot;
        count.holders[id.slot].guards += 1;
        count.holders[lender].guards -= 1;
        Ok(id)
    }
}

impl Drop for WorkGuard {
    fn drop(&mut self) {
        let mut count = self.gate.lock();
        let guard = count.guards.remove(self.slot);
        count.holders[guard.holder].guards -= 1;
        let dataset = count.datasets.affected_by(&guard.location);
        let dataset = dataset.and_then(|cover| count.leave_dataset(&cover));
        let disk = count.remove_if_done(guard.holder);
        self.gate.report(count, dataset.max(disk));
    }
}

impl Count {
    fn add_guard(
        &mut self,
        holder: usize,
        location: Location,
        activity: Activity,
    ) -> usize {
        self.holders[holder].guards += 1;
        if let Some(cover) = self.datasets.affected_by(&location) {
            self.datasets.add_user(&cover);
        }
        let guard = WorkRecord { holder, location, activity, fenced: false };
        self.guards.insert(guard)
    }

    fn unfenced(&self, slot: usize) -> Result<&WorkRecord, ErrorKind> {
        let guard = &self.guards[slot];
        if guard.fenced { Err(ErrorKind::Fenced) } else { Ok(guard) }
    }
}
