//! Guards that count each operation in flight and each open file (invariant 4).

use std::sync::{Arc, Weak};
use std::time::Instant;

use super::gate::Count;
use super::holder::{Activity, WorkRecord};
use super::{Gate, HolderId, Origin};
use crate::names::{ErrorKind, Location};

/// An open file that a fence can close without its holder's help.
pub(crate) trait Revoke: Send + Sync {
    /// Refuses further use and starts to close. Must not block.
    fn revoke(self: Arc<Self>);
}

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
        if affected.is_some_and(|cover| count.datasets.refuses(&cover)) {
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

    pub(crate) fn slot(&self) -> usize {
        self.slot
    }
}

impl Gate {
    /// Moves an open file to a new lease of its own, for the same consumer.
    ///
    /// The file's handle is alive, so only a fence can have closed it and freed
    /// its `slot` for another.
    #[track_caller]
    pub(crate) fn lend_to_file(
        &self,
        slot: usize,
        file: &dyn Revoke,
    ) -> Result<HolderId, ErrorKind> {
        let mut count = self.lock();
        let guard = count.guards.get(slot).filter(|guard| {
            !guard.fenced
                && matches!(&guard.activity, Activity::OpenFile(open)
                    if std::ptr::addr_eq(open.as_ptr(), file))
        });
        let lender = guard.ok_or(ErrorKind::Fenced)?.holder;
        let consumer = count.holders[lender].origin.consumer.clone();
        let id = count.lend(lender, Origin::here(consumer));
        count.guards[slot].holder = id.slot;
        count.holders[id.slot].guards += 1;
        count.holders[lender].guards -= 1;
        let progress = count.remove_if_done(lender);
        self.report(count, progress);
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
