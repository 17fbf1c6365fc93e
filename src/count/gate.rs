//! The gate: one lock that both admits holders and counts them (invariant 1).

use std::collections::BTreeMap;
use std::sync::Arc;

use slab::Slab;
use tokio::sync::Notify;

use super::datasets::Datasets;
use super::holder::{Activity, HolderKind, HolderRecord, TicketRecord};
use super::{ClaimTarget, HolderId, Origin};
use crate::names::{DatasetName, ErrorKind};
use crate::sync::{Mutex, MutexGuard};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Pending,
    Open,
    /// Only those who hold the disk can add holders, so zero is final.
    Draining,
    Fenced,
}

/// What a holder's leaving did for a disk or dataset that is draining.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Progress {
    FewerHolders,
    /// The registry may now have a decision to make.
    Milestone,
}

/// What entitles a new claim to a disk that grants no leases.
#[derive(Clone, Copy)]
pub(crate) enum Voucher {
    Lease(HolderId),
    /// No proof can have been given, and the claim is all that would keep a
    /// surviving zone counted.
    Recovery,
    None,
}

pub(crate) struct Gate {
    count: Mutex<Count>,
    requested: Notify,
    /// Never called with the lock held, nor from the registry's own calls.
    on_progress: Box<dyn Fn(Progress) + Send + Sync>,
}

pub(super) struct Count {
    phase: Phase,
    pub(super) holders: Slab<HolderRecord>,
    pub(super) tickets: Slab<TicketRecord>,
    pub(super) datasets: Datasets,
    leases: usize,
    /// By consumer and key.
    claims: BTreeMap<(Arc<str>, String), HolderId>,
    next_serial: u64,
}

/// The owner's side.
impl Gate {
    pub(crate) fn new(
        on_progress: impl Fn(Progress) + Send + Sync + 'static,
    ) -> Self {
        let count = Mutex::new(Count {
            phase: Phase::Pending,
            holders: Slab::new(),
            tickets: Slab::new(),
            datasets: Datasets::default(),
            leases: 0,
            claims: BTreeMap::new(),
            next_serial: 0,
        });
        let on_progress = Box::new(on_progress);
        Self { count, requested: Notify::new(), on_progress }
    }

    pub(crate) fn phase(&self) -> Phase {
        self.lock().phase
    }

    /// Admits leases, unless one from an earlier adoption remains.
    pub(crate) fn try_open(&self) -> bool {
        let mut count = self.lock();
        // Recovery may lend leases from claims on a disk that is pending.
        let opens = count.phase == Phase::Pending || count.leases == 0;
        if opens {
            count.phase = Phase::Open;
        }
        opens
    }

    pub(crate) fn request_release(&self) {
        let mut count = self.lock();
        count.phase = count.phase.max(Phase::Draining);
        drop(count);
        self.requested.notify_waiters();
    }

    pub(crate) fn offer(&self, name: DatasetName) {
        self.lock().datasets.offer(name);
    }

    pub(crate) fn withdraw(&self, name: &DatasetName) {
        let mut count = self.lock();
        let held = count.holders.iter().flat_map(|(_, h)| h.datasets());
        let work =
            count.tickets.iter().filter(|(_, t)| t.is_within(Some(name)));
        let users = held.filter(|d| d.is_within(name)).count() + work.count();
        count.datasets.withdraw(name, users);
        drop(count);
        self.requested.notify_waiters();
    }

    pub(crate) fn forget_withdrawal(&self, name: &DatasetName) {
        self.lock().datasets.forget_withdrawal(name);
    }

    pub(crate) fn offers(&self, name: &DatasetName) -> bool {
        self.lock().datasets.offered().contains(name)
    }

    pub(crate) fn offered(&self) -> Vec<DatasetName> {
        self.lock().datasets.offered().iter().cloned().collect()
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
        count.tickets.shrink_to_fit();
    }

    /// Ends every lease on the disk, or only the work within `dataset`, and
    /// starts to close the files concerned. Each stays counted until closed.
    pub(crate) fn fence(&self, dataset: Option<&DatasetName>) {
        let mut count = self.lock();
        let mut files = Vec::new();
        for (_, ticket) in &mut count.tickets {
            if !ticket.fenced && ticket.is_within(dataset) {
                ticket.fenced = true;
                if let Activity::OpenFile(file) = &ticket.activity {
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
        drop(count);
        files.into_iter().for_each(|file| file.revoke());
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

    /// Adds a lease on the strength of `lender`'s hold (invariant 2).
    pub(crate) fn lend(
        &self,
        lender: HolderId,
        origin: Origin,
    ) -> Result<HolderId, ErrorKind> {
        let mut count = self.lock();
        count.active(lender)?;
        Ok(count.lend(lender.slot, origin))
    }

    /// Adds a claim, or finds the one that the key already names.
    pub(crate) fn claim(
        &self,
        voucher: Voucher,
        origin: Origin,
        key: &str,
        target: &ClaimTarget,
    ) -> Result<HolderId, ErrorKind> {
        let mut count = self.lock();
        if let Voucher::Lease(lease) = voucher {
            count.active(lease)?;
        }
        let name = (origin.consumer.clone(), key.to_owned());
        if let Some(&id) = count.claims.get(&name) {
            let same = matches!(count.holders[id.slot].kind(),
                HolderKind::Claim { target: held, .. } if held == target);
            return if same { Ok(id) } else { Err(ErrorKind::ClaimConflict) };
        }
        let dataset = target.location.innermost_dataset();
        let withdrawn = count.datasets.is_withdrawn(&dataset);
        match (voucher, count.phase) {
            (Voucher::Recovery, _) => {}
            (_, Phase::Fenced) => return Err(ErrorKind::Fenced),
            (Voucher::None, Phase::Pending) => return Err(ErrorKind::Pending),
            (Voucher::None, Phase::Draining) => {
                return Err(ErrorKind::Releasing);
            }
            _ if withdrawn => return Err(ErrorKind::Withdrawn),
            _ => {}
        }
        let (key, target) = (key.to_owned(), target.clone());
        let id = count
            .insert(origin, Some(HolderKind::Claim { key, target, dataset }));
        count.claims.insert(name, id);
        Ok(id)
    }

    pub(crate) fn claims(
        &self,
        consumer: &Arc<str>,
    ) -> Vec<(HolderId, String, ClaimTarget)> {
        let count = self.lock();
        let from = count.claims.range((consumer.clone(), String::new())..);
        let own = from.take_while(|((owner, _), _)| owner == consumer);
        own.filter_map(|(_, &id)| match count.holders[id.slot].kind() {
            HolderKind::Claim { key, target, .. } => {
                Some((id, key.clone(), target.clone()))
            }
            _ => None,
        })
        .collect()
    }

    pub(crate) fn find_claim(
        &self,
        consumer: &Arc<str>,
        key: &str,
    ) -> Option<HolderId> {
        self.lock().claims.get(&(consumer.clone(), key.to_owned())).copied()
    }

    /// Adds a holder for a child process that is about to start.
    pub(crate) fn command(
        &self,
        lease: HolderId,
        origin: Origin,
        program: String,
        datasets: Vec<DatasetName>,
    ) -> Result<HolderId, ErrorKind> {
        let mut count = self.lock();
        count.active(lease)?;
        for name in &datasets {
            count.datasets.admit(name)?;
        }
        let kind = HolderKind::Command { program, pid: None, datasets };
        Ok(count.insert(origin, Some(kind)))
    }

    pub(crate) fn set_pid(&self, command: HolderId, child: u32) {
        if let Some(holder) = self.lock().held(command)
            && let Some(HolderKind::Command { pid, .. }) =
                holder.external.as_deref_mut()
        {
            *pid = Some(child);
        }
    }

    pub(crate) fn set_purpose(&self, id: HolderId, purpose: Arc<str>) {
        if let Some(holder) = self.lock().held(id) {
            holder.purpose = Some(purpose);
        }
    }

    pub(crate) fn consumer(&self, id: HolderId) -> Result<Arc<str>, ErrorKind> {
        Ok(self.lock().active(id)?.origin.consumer.clone())
    }

    pub(crate) fn is_held(&self, id: HolderId) -> bool {
        self.lock().held(id).is_some()
    }

    /// Checks that `lease` could start work on `name`.
    pub(crate) fn admits(
        &self,
        lease: HolderId,
        name: &DatasetName,
    ) -> Result<(), ErrorKind> {
        let mut count = self.lock();
        count.active(lease)?;
        count.datasets.admit(name).map(drop)
    }

    /// Lets go. Does nothing if the holder has already gone, or been fenced.
    pub(crate) fn release(&self, id: HolderId) {
        let mut count = self.lock();
        if let Some(holder) = count.held(id) {
            holder.held = false;
            let progress = count.remove_if_done(id.slot);
            self.report(count, progress);
        }
    }

    /// Whether the holder should let go of the disk, of what it claims, or of
    /// `dataset`.
    pub(crate) fn is_requested(
        &self,
        id: HolderId,
        dataset: Option<&DatasetName>,
    ) -> bool {
        let mut count = self.lock();
        count.phase >= Phase::Draining
            || count.held(id).is_none()
            || dataset
                .into_iter()
                .chain(count.holders[id.slot].datasets())
                .any(|name| count.datasets.is_withdrawn(name))
    }

    pub(crate) async fn requested(
        &self,
        id: HolderId,
        dataset: Option<&DatasetName>,
    ) {
        loop {
            // A `Notified` hears `notify_waiters` from the moment it is made.
            let notified = self.requested.notified();
            if self.is_requested(id, dataset) {
                return;
            }
            notified.await;
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Count> {
        self.count.lock().unwrap()
    }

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
    fn held(&mut self, id: HolderId) -> Option<&mut HolderRecord> {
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

    fn insert(&mut self, origin: Origin, kind: Option<HolderKind>) -> HolderId {
        let serial = self.next_serial;
        self.next_serial += 1;
        self.leases += usize::from(kind.is_none());
        let holder = HolderRecord {
            serial,
            origin,
            purpose: None,
            external: kind.map(Box::new),
            held: true,
            tickets: 0,
        };
        holder.datasets().iter().for_each(|name| self.datasets.add_user(name));
        HolderId { slot: self.holders.insert(holder), serial }
    }

    /// Forgets a holder that has let go and has no work left.
    pub(super) fn remove_if_done(&mut self, slot: usize) -> Option<Progress> {
        let mut progress = None;
        if !self.holders[slot].held && self.holders[slot].tickets == 0 {
            let holder = self.holders.remove(slot);
            for name in holder.datasets() {
                progress = progress.max(self.leave_dataset(name));
            }
            match holder.external.map(|kind| *kind) {
                None => self.leases -= 1,
                Some(HolderKind::Claim { key, .. }) => {
                    self.claims.remove(&(holder.origin.consumer, key));
                }
                Some(_) => {}
            }
        }
        let draining = self.phase >= Phase::Draining;
        progress.max(draining.then(|| Progress::with(self.leases)))
    }

    pub(super) fn leave_dataset(
        &mut self,
        name: &DatasetName,
    ) -> Option<Progress> {
        self.datasets.remove_user(name).map(Progress::with)
    }
}

impl Progress {
    fn with(remaining: usize) -> Self {
        if remaining == 0 { Self::Milestone } else { Self::FewerHolders }
    }
}
