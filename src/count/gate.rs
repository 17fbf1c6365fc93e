//! The gate: one lock that both admits holders and counts them (invariant 1).

use std::sync::Arc;

use slab::Slab;
use tokio::sync::Notify;

use super::datasets::{Cover, Datasets, Request};
use super::holder::{Activity, External, HolderRecord, WorkRecord};
use super::{HolderId, Origin, Revoke, Use};
use crate::names::{DatasetName, ErrorKind, ReleaseRequest};
use crate::sync::{Mutex, MutexGuard};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Pending,
    Open,
    /// Only those who hold the disk can add holders, so once the count reaches
    /// zero it stays there.
    Draining,
    Fenced,
}

/// What a gate tells the registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Progress {
    /// Those who watch the registry have news, such as fewer holders of a disk
    /// that is leaving.
    Changed,
    /// The registry may now have a decision to make.
    Milestone,
}

pub(crate) struct Gate {
    count: Mutex<Count>,
    pub(super) requested: Notify,
    /// Tells the registry that a holder has gone. To avoid a deadlock, it is
    /// never called with this gate's lock held, nor from a call that the
    /// registry makes under its own.
    on_progress: Box<dyn Fn(Progress) + Send + Sync>,
}

pub(super) struct Count {
    pub(super) phase: Phase,
    /// Why the disk was last asked for. It is kept if the disk returns.
    pub(super) last_request: Option<Request>,
    pub(super) holders: Slab<HolderRecord>,
    pub(super) guards: Slab<WorkRecord>,
    pub(super) datasets: Datasets,
    leases: usize,
    last_serial: u64,
}

/// The owner's side.
impl Gate {
    pub(crate) fn new(
        on_progress: impl Fn(Progress) + Send + Sync + 'static,
    ) -> Self {
        let count = Mutex::new(Count {
            phase: Phase::Pending,
            last_request: None,
            holders: Slab::new(),
            guards: Slab::new(),
            datasets: Datasets::default(),
            leases: 0,
            last_serial: 0,
        });
        let on_progress = Box::new(on_progress);
        Self { count, requested: Notify::new(), on_progress }
    }

    /// Starts to admit leases, and says whether it did. A disk that was lost
    /// must first be rid of its old leases.
    pub(crate) fn try_open(&self) -> bool {
        let mut count = self.lock();
        // A disk that was never open has no old leases. Any that it has were lent
        // by recovery's claims.
        let opens = count.phase == Phase::Pending || count.leases == 0;
        if opens {
            count.phase = Phase::Open;
        }
        opens
    }

    /// Refuses new leases, and asks for the disk. The caller must then call
    /// `wake_holders`, once it has unlocked the registry.
    pub(crate) fn close(&self, request: ReleaseRequest) {
        let mut count = self.lock();
        count.phase = count.phase.max(Phase::Draining);
        count.last_request = Some(request.into());
    }

    pub(crate) fn offer(&self, name: DatasetName) {
        self.lock().datasets.offer(name);
    }

    /// Refuses new work on a dataset, without asking anyone to let go.
    pub(crate) fn withdraw(&self, name: &DatasetName) {
        let mut count = self.lock();
        let held = count.holders.iter().flat_map(|(_, h)| h.covers());
        let work =
            count.guards.iter().filter(|(_, work)| work.is_within(Some(name)));
        let users = held.filter(|c| c.delays(name)).count() + work.count();
        count.datasets.withdraw(name, users);
    }

    /// Asks the users of a withdrawn dataset to let go.
    pub(crate) fn ask_for_dataset(
        &self,
        name: &DatasetName,
        request: ReleaseRequest,
    ) {
        self.lock().datasets.ask(name, request.into());
    }

    /// The withdrawn datasets that have lost their last user since this was
    /// last called.
    pub(crate) fn take_newly_drained(&self) -> Vec<DatasetName> {
        std::mem::take(&mut self.lock().datasets.newly_drained)
    }

    /// Whether a claim, pending or begun, holds the disk or `dataset`.
    pub(crate) fn is_claimed(&self, dataset: Option<&DatasetName>) -> bool {
        let count = self.lock();
        let mut holds =
            count.holders.iter().filter_map(|(_, h)| h.external.as_deref());
        holds.any(|External { what, covers, .. }| {
            let covers = |name| covers.iter().any(|cover| cover.delays(name));
            matches!(what, Use::Claim { .. }) && dataset.is_none_or(covers)
        })
    }

    pub(crate) fn forget_offers(&self, outer: &DatasetName) {
        self.lock().datasets.forget_offers(outer);
    }

    pub(crate) fn forget_withdrawal(&self, name: &DatasetName) {
        self.lock().datasets.forget_withdrawal(name);
    }

    pub(crate) fn offers(&self, name: &DatasetName) -> bool {
        self.lock().datasets.offers(name)
    }

    pub(crate) fn offered(&self) -> Vec<DatasetName> {
        self.lock().datasets.offered().cloned().collect()
    }

    /// Whether nothing holds the disk, or the withdrawn `dataset`.
    pub(crate) fn is_drained(&self, dataset: Option<&DatasetName>) -> bool {
        let count = self.lock();
        match dataset {
            Some(name) => count.datasets.is_drained(name),
            None => count.holders.is_empty(),
        }
    }

    /// Frees the tables of a disk that is relinquished.
    pub(crate) fn shrink(&self) {
        let mut count = self.lock();
        count.holders.shrink_to_fit();
        count.guards.shrink_to_fit();
    }

    /// Ends every lease on the disk, or only the work within `dataset`, and
    /// gives the files to revoke. Each stays counted until it is closed.
    pub(crate) fn fence(
        &self,
        dataset: Option<&DatasetName>,
    ) -> Vec<Arc<dyn Revoke>> {
        let mut count = self.lock();
        let mut files = Vec::new();
        for (_, guard) in &mut count.guards {
            if !guard.fenced && guard.is_within(dataset) {
                guard.fenced = true;
                if let Activity::OpenFile(file) = &guard.activity {
                    files.extend(file.upgrade());
                }
            }
        }
        if dataset.is_none() {
            count.phase = Phase::Fenced;
            let leases =
                count.holders.iter().filter(|(_, h)| h.external.is_none());
            for slot in leases.map(|(slot, _)| slot).collect::<Vec<_>>() {
                count.holders[slot].held = false;
                count.remove_if_done(slot);
            }
        }
        files
    }
}

/// The holders' side.
impl Gate {
    pub(crate) fn lease(&self, origin: Origin) -> Result<HolderId, ErrorKind> {
        let mut count = self.lock();
        match count.phase {
            Phase::Pending => Err(ErrorKind::Pending),
            Phase::Open => Ok(count.insert(origin, None)),
            Phase::Draining | Phase::Fenced => Err(ErrorKind::Releasing),
        }
    }

    /// Adds a lease even while the disk drains, since `lender` holds it already
    /// (invariant 2).
    pub(crate) fn lend(
        &self,
        lender: HolderId,
        origin: Origin,
    ) -> Result<HolderId, ErrorKind> {
        let mut count = self.lock();
        count.active(lender)?;
        Ok(count.lend(lender.slot, origin))
    }

    pub(crate) fn set_purpose(&self, id: HolderId, purpose: Arc<str>) {
        if let Some(holder) = self.lock().held(id) {
            holder.purpose = Some(purpose);
        }
    }

    pub(crate) fn consumer(&self, id: HolderId) -> Result<Arc<str>, ErrorKind> {
        Ok(self.lock().active(id)?.origin.consumer.clone())
    }

    /// Checks that `lease` could start work on `name`.
    pub(crate) fn admits(
        &self,
        lease: HolderId,
        name: &DatasetName,
    ) -> Result<(), ErrorKind> {
        let mut count = self.lock();
        count.active(lease)?;
        count.datasets.admit(name)
    }

    /// Does nothing if the holder has already gone, or been fenced.
    pub(crate) fn let_go(&self, id: HolderId) {
        let mut count = self.lock();
        if let Some(holder) = count.held(id) {
            holder.held = false;
            let progress = count.remove_if_done(id.slot);
            self.report(count, progress);
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Count> {
        self.count.lock().unwrap()
    }

    /// Wakes those who watch the registry.
    pub(super) fn report_change(&self) {
        (self.on_progress)(Progress::Changed);
    }

    /// Unlocks the gate, and then tells the registry of any progress.
    pub(super) fn report(
        &self,
        count: MutexGuard<'_, Count>,
        progress: Option<Progress>,
    ) {
        drop(count);
        if let Some(progress) = progress {
            (self.on_progress)(progress);
        }
    }
}

impl Count {
    /// The holder, unless it has let go or been fenced.
    pub(super) fn held(&mut self, id: HolderId) -> Option<&mut HolderRecord> {
        let holder = self.holders.get_mut(id.slot)?;
        (holder.serial == id.serial && holder.held).then_some(holder)
    }

    /// The holder, if it may still start work.
    pub(super) fn active(
        &mut self,
        id: HolderId,
    ) -> Result<&mut HolderRecord, ErrorKind> {
        let open = self.phase != Phase::Fenced;
        self.held(id).filter(|_| open).ok_or(ErrorKind::Fenced)
    }

    pub(super) fn lend(&mut self, lender: usize, origin: Origin) -> HolderId {
        let id = self.insert(origin, None);
        self.holders[id.slot].purpose = self.holders[lender].purpose.clone();
        id
    }

    pub(super) fn insert(
        &mut self,
        origin: Origin,
        external: Option<External>,
    ) -> HolderId {
        self.last_serial += 1;
        let serial = self.last_serial;
        self.leases += usize::from(external.is_none());
        let holder = HolderRecord {
            serial,
            origin,
            purpose: None,
            external: external.map(Box::new),
            held: true,
            guards: 0,
        };
        holder.covers().iter().for_each(|cover| self.datasets.add_user(cover));
        HolderId { slot: self.holders.insert(holder), serial }
    }

    /// Forgets a holder that has let go and has no work left.
    pub(super) fn remove_if_done(&mut self, slot: usize) -> Option<Progress> {
        let mut progress = None;
        if !self.holders[slot].held && self.holders[slot].guards == 0 {
            let holder = self.holders.remove(slot);
            for cover in holder.covers() {
                progress = progress.max(self.leave_dataset(cover));
            }
            self.leases -= usize::from(holder.external.is_none());
        }
        let draining = self.phase >= Phase::Draining;
        progress.max(draining.then(|| Progress::with(self.leases)))
    }

    /// Uncounts a user of the withdrawals that `cover` delays.
    pub(super) fn leave_dataset(&mut self, cover: &Cover) -> Option<Progress> {
        self.datasets.remove_user(cover).map(Progress::with)
    }
}

impl Progress {
    fn with(remaining: usize) -> Self {
        if remaining == 0 { Self::Milestone } else { Self::Changed }
    }
}
