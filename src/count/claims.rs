//! The records of claims, which stand even when they have no handle.
//!
//! A claim is a [`Hold`] on each of its parts. Its handles share one record of
//! those holds. So does the gate of its first part, from when the claim begins
//! until it is retracted. The disks are let go when the record is dropped.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use camino::Utf8PathBuf;
use tokio::sync::watch;

use super::datasets::Cover;
use super::{Admission, Gate, Hold, Origin, Progress, Request, Use};
use crate::names::{Location, ReleaseRequest, Result};

static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);

/// The claims that stand, in an order that groups them by consumer and key.
pub(super) type Claims = BTreeMap<ClaimId, Arc<ClaimRecord>>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClaimId {
    pub(crate) consumer: Arc<str>,
    pub(crate) key: Arc<str>,
    /// Tells the claim from every other that has the same key.
    serial: u64,
}

/// A claim's root or one of its volumes, which may be on another disk.
pub(crate) struct Part {
    pub(crate) location: Location,
    pub(crate) hold: Hold,
    /// The datasets that the hold is on.
    pub(crate) cover: Cover,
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
    /// How many times the gate has given out a handle to this claim.
    times_listed: AtomicU64,
    /// The requests that the consumer has been given for this claim.
    delivered: Mutex<Vec<Request>>,
    /// How many times the consumer has asked to be given them again.
    reminders: AtomicU64,
}

/// A counted reference to a claim that has begun. Dropping it may call into the
/// registry, so no lock may be held.
pub(crate) struct ClaimHandle {
    record: Arc<ClaimRecord>,
    /// The record's `times_listed` when this handle was made.
    listing: u64,
}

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
            times_listed: AtomicU64::new(0),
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
    ) -> Result<()> {
        if !self.locations().any(|held| held == location) {
            let (key, handles) = (self.id.key.clone(), self.handles.clone());
            let what = Use::Claim { key, location: location.clone(), handles };
            // A zone can use every dataset that is nested in one delegated to it.
            // A root may be a dump directory, which has no use for those.
            let is_volume = !self.parts.is_empty();
            let cover = Cover::new(location, is_volume);
            let hold = Hold::covering(
                gate,
                admission,
                origin,
                what,
                vec![cover.clone()],
            )
            .map_err(|kind| kind.error_at("claim", location))?;
            self.parts.push(Part { location: location.clone(), hold, cover });
        }
        Ok(())
    }

    /// Makes the claim stand until it is retracted.
    pub(crate) fn begin(self) -> ClaimHandle {
        let handle = ClaimHandle { record: Arc::new(self), listing: 0 };
        let (gate, id) = (handle.gate(), &handle.id);
        let mut count = gate.lock();
        // A start that fails again and again would pile up claims that are
        // exactly alike and have no handle. One of them does the work of all.
        let alike = with_key(&count.claims, &id.consumer, Some(&id.key))
            .filter(|old| {
                !old.has_handle() && old.locations().eq(handle.locations())
            });
        let surplus = Vec::from_iter(alike.skip(1).cloned());
        surplus.iter().for_each(|old| _ = count.claims.remove(&old.id));
        count.claims.insert(id.clone(), handle.record.clone());
        // The claim may have been asked for while it was pending.
        gate.report(count, Some(Progress::Changed));
        handle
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
    fn deliver_request(&self) -> Option<ReleaseRequest> {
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
                let gate = record.gate();
                gate.report(gate.lock(), Some(Progress::Changed));
            }
        }
    }

    fn has_handle(&self) -> bool {
        self.handles.load(SeqCst) > 0
    }

    /// The gate that keeps the claim.
    fn gate(&self) -> &Arc<Gate> {
        self.parts[0].hold.gate()
    }
}

impl ClaimHandle {
    fn listed(record: &Arc<ClaimRecord>) -> Self {
        record.handles.fetch_add(1, SeqCst);
        let listing = record.times_listed.fetch_add(1, SeqCst) + 1;
        Self { record: record.clone(), listing }
    }

    /// Leaves the claim to its handles.
    pub(crate) fn retract(&self) {
        // This handle keeps the record, so no hold is dropped under the lock.
        self.gate().lock().claims.remove(&self.id);
        self.is_retracted.send_replace(true);
    }

    /// Retracts the claim, unless someone has found it since this handle was
    /// made. They may have started its use again.
    pub(crate) fn retract_unless_found_since(&self) {
        let mut count = self.gate().lock();
        if self.times_listed.load(SeqCst) == self.listing {
            count.claims.remove(&self.id);
            drop(count);
            self.is_retracted.send_replace(true);
        }
    }
}

impl Deref for ClaimHandle {
    type Target = Arc<ClaimRecord>;

    fn deref(&self) -> &Arc<ClaimRecord> {
        &self.record
    }
}

impl Clone for ClaimHandle {
    fn clone(&self) -> Self {
        self.handles.fetch_add(1, SeqCst);
        Self { record: self.record.clone(), listing: self.listing }
    }
}

impl Drop for ClaimHandle {
    fn drop(&mut self) {
        self.handles.fetch_sub(1, SeqCst);
    }
}

/// Finding a consumer's claims whose first part is on this disk.
impl Gate {
    /// All of them, or only those with `key`.
    pub(crate) fn claims(
        &self,
        consumer: &Arc<str>,
        key: Option<&str>,
    ) -> Vec<ClaimHandle> {
        let count = self.lock();
        with_key(&count.claims, consumer, key)
            .map(ClaimHandle::listed)
            .collect()
    }

    /// The ids of those that have no handle.
    pub(crate) fn claims_without_handles(
        &self,
        consumer: &Arc<str>,
    ) -> Vec<ClaimId> {
        let count = self.lock();
        let claims = with_key(&count.claims, consumer, None);
        claims.filter(|c| !c.has_handle()).map(|c| c.id.clone()).collect()
    }

    /// The claim `id`, if it still has no handle. One whose start has been tried
    /// again is not given, since the zone of that name is now the retry's.
    pub(crate) fn claim_if_unattended(
        &self,
        id: &ClaimId,
    ) -> Option<ClaimHandle> {
        let count = self.lock();
        let claim = count.claims.get(id)?;
        let root = &claim.parts[0].location;
        let is_attended = with_key(&count.claims, &id.consumer, Some(&id.key))
            .any(|twin| twin.has_handle() && twin.parts[0].location == *root);
        (!is_attended).then(|| ClaimHandle::listed(claim))
    }

    /// One with a request that the consumer has not yet been given.
    pub(crate) fn deliver_claim_request(
        &self,
        consumer: &Arc<str>,
    ) -> Option<(ClaimHandle, ReleaseRequest)> {
        // A claim's requests are in several gates, so this one's lock is let go
        // before they are read.
        let claims = Vec::from_iter(
            with_key(&self.lock().claims, consumer, None).cloned(),
        );
        claims.iter().find_map(|claim| {
            let request = claim.deliver_request()?;
            let count = self.lock();
            let claim = count.claims.get(&claim.id)?;
            Some((ClaimHandle::listed(claim), request))
        })
    }
}

fn with_key<'a>(
    claims: &'a Claims,
    consumer: &'a Arc<str>,
    key: Option<&'a str>,
) -> impl Iterator<Item = &'a Arc<ClaimRecord>> {
    let first = ClaimId {
        consumer: consumer.clone(),
        key: key.unwrap_or("").into(),
        serial: 0,
    };
    claims.range(first..).map(|(_, claim)| claim).take_while(move |claim| {
        claim.id.consumer == *consumer
            && key.is_none_or(|key| *claim.id.key == *key)
    })
}
