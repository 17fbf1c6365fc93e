//! The record of one claim.
//!
//! A claim is a [`Hold`] on each of its parts. Its handles share one record of
//! those holds. So does the registry's [`ClaimTable`](super::ClaimTable), from
//! when the claim begins until it is retracted. The disks are let go when the
//! record is dropped.

use std::ops::Deref;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use camino::Utf8PathBuf;
use tokio::sync::watch;

use super::datasets::{Cover, Request};
use super::{Admission, Gate, Hold, Origin, Use};
use crate::names::{Location, ReleaseRequest, Result};

static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);

/// Ids sort by consumer, then by key, and then oldest first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClaimId {
    pub(crate) consumer: Arc<str>,
    pub(crate) key: Arc<str>,
    /// Tells the claim from every other that has the same key.
    pub(super) serial: u64,
}

/// A claim's root or one of its volumes, which may be on another disk.
pub(crate) struct Part {
    pub(crate) location: Location,
    pub(crate) hold: Hold,
    /// The datasets that the hold is on.
    pub(crate) cover: Cover,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// A root may be a dump directory, which has no use for nested datasets.
    Root,
    /// A zone can use every dataset that is nested in one delegated to it.
    Volume,
}

pub(crate) struct ClaimRecord {
    pub(crate) id: ClaimId,
    /// The root comes first.
    pub(crate) parts: Vec<Part>,
    /// The root's real path, once it has been asked for.
    pub(crate) path: OnceLock<Utf8PathBuf>,
    /// Dropping the record closes this channel, which also ends its waits.
    pub(crate) is_retracted: watch::Sender<bool>,
    /// The number of handles. Each hold shares it, for inventory to read.
    handles: Arc<AtomicUsize>,
    /// Whether the claim was looked up since a reconciliation began to ask about
    /// it. Whoever found it may have started its use again.
    was_found: AtomicBool,
    /// The requests that the consumer has been given for this claim.
    delivered: Mutex<Vec<Request>>,
    /// How many times the consumer has asked to be given them again.
    reminders: AtomicU64,
}

/// A counted reference to a claim that has begun. Dropping it may call into the
/// registry, so no lock may be held.
pub(crate) struct ClaimHandle(Arc<ClaimRecord>);

impl ClaimRecord {
    /// A claim with no parts yet. The caller counts as its one handle.
    pub(crate) fn new(consumer: Arc<str>, key: &str) -> Self {
        let serial = NEXT_SERIAL.fetch_add(1, SeqCst);
        Self {
            id: ClaimId { consumer, key: key.into(), serial },
            parts: Vec::new(),
            path: OnceLock::new(),
            is_retracted: watch::Sender::new(false),
            handles: Arc::new(AtomicUsize::new(1)),
            was_found: AtomicBool::new(false),
            delivered: Mutex::default(),
            reminders: AtomicU64::new(0),
        }
    }

    /// Holds `location` too. `gate` is that of its disk.
    pub(crate) fn add_part(
        &mut self,
        gate: &Arc<Gate>,
        admission: Admission,
        origin: Origin,
        location: &Location,
        role: Role,
    ) -> Result<()> {
        if !self.locations().any(|held| held == location) {
            let (key, handles) = (self.id.key.clone(), self.handles.clone());
            let what = Use::Claim { key, location: location.clone(), handles };
            let (nested, place) = (role == Role::Volume, [location.clone()]);
            let hold = Hold::take_nested_if(
                nested, gate, admission, origin, what, &place,
            )
            .map_err(|fault| fault.error_at("claim", location))?;
            let cover = Cover::new(location, nested);
            self.parts.push(Part { location: location.clone(), hold, cover });
        }
        Ok(())
    }

    pub(crate) fn root(&self) -> &Part {
        &self.parts[0]
    }

    pub(crate) fn locations(&self) -> impl Iterator<Item = &Location> {
        self.parts.iter().map(|part| &part.location)
    }

    /// What the owner is asking of the claim now.
    pub(crate) fn requests(&self) -> impl Iterator<Item = Request> {
        self.parts
            .iter()
            .flat_map(|part| part.hold.gate().claim_requests(&part.cover))
    }

    /// Gives a request that the consumer has not yet been given. It stands for
    /// all of the current ones, since one halt answers them all.
    pub(super) fn deliver_request(&self) -> Option<ReleaseRequest> {
        let current = Vec::from_iter(self.requests());
        let mut delivered = self.delivered.lock().unwrap();
        let is_new =
            |new: &&Request| !delivered.iter().any(|old| Arc::ptr_eq(old, new));
        let new = ReleaseRequest::clone(current.iter().find(is_new)?);
        *delivered = current;
        Some(new)
    }

    /// Gives a closure that has the claim's requests delivered once more. Only
    /// the latest such closure has any effect, so that retries cannot multiply.
    /// It neither counts as a handle nor holds a disk.
    pub(crate) fn reminder(self: &Arc<Self>) -> impl FnOnce() + Send + use<> {
        let number = self.reminders.fetch_add(1, SeqCst) + 1;
        let record = Arc::downgrade(self);
        move || {
            if let Some(record) = record.upgrade()
                && record.reminders.load(SeqCst) == number
            {
                record.delivered.lock().unwrap().clear();
                record.root().hold.gate().report_change();
            }
        }
    }

    pub(super) fn has_handle(&self) -> bool {
        self.handles.load(SeqCst) > 0
    }
}

impl ClaimHandle {
    /// The first handle, which the record has counted since it was made.
    pub(super) fn first(record: ClaimRecord) -> Self {
        Self(Arc::new(record))
    }

    pub(super) fn another(record: &Arc<ClaimRecord>) -> Self {
        record.handles.fetch_add(1, SeqCst);
        record.was_found.store(true, SeqCst);
        Self(record.clone())
    }

    /// A handle for a reconciliation to ask about the claim with. Like `another`
    /// and `is_taken_up`, this is called under the table's lock.
    pub(super) fn inquiry(record: &Arc<ClaimRecord>) -> Self {
        let handle = Self::another(record);
        record.was_found.store(false, SeqCst);
        handle
    }

    /// Whether anyone else has had a handle since this inquiry began.
    pub(super) fn is_taken_up(&self) -> bool {
        self.handles.load(SeqCst) > 1 || self.was_found.load(SeqCst)
    }
}

impl Deref for ClaimHandle {
    type Target = Arc<ClaimRecord>;

    fn deref(&self) -> &Arc<ClaimRecord> {
        &self.0
    }
}

impl Clone for ClaimHandle {
    fn clone(&self) -> Self {
        self.handles.fetch_add(1, SeqCst);
        Self(self.0.clone())
    }
}

impl Drop for ClaimHandle {
    fn drop(&mut self) {
        self.handles.fetch_sub(1, SeqCst);
    }
}
