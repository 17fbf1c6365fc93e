//! The claims that stand on a sled, which outlast their handles.
//!
//! Dropping a record may call into the registry, so none is dropped under the
//! table's lock, and no other lock is taken under it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::claims::{ClaimHandle, ClaimId, ClaimRecord};
use crate::names::{ErrorKind, Location, ReleaseRequest, Result};
use crate::sync::{Mutex, MutexGuard};

type Records = BTreeMap<ClaimId, Arc<ClaimRecord>>;

#[derive(Default)]
pub(crate) struct ClaimTable(Mutex<Records>);

impl ClaimTable {
    /// Refuses a new claim on `root` if an earlier one with its key holds
    /// anything else. A request for that other place would name the key, and so
    /// would halt the new claim's zone, which has no need to stop.
    pub(crate) fn check_key(
        &self,
        consumer: &Arc<str>,
        key: &str,
        root: &Location,
    ) -> Result<()> {
        let records = self.lock();
        let mut held = with_key(&records, consumer, Some(key))
            .flat_map(|earlier| earlier.locations());
        match held.all(|place| place == root) {
            true => Ok(()),
            false => Err(ErrorKind::KeyInUse.error_quoting("claim", key)),
        }
    }

    /// Makes a claim stand until it is retracted.
    pub(crate) fn begin(&self, record: ClaimRecord) -> ClaimHandle {
        let new = ClaimHandle::first(record);
        let mut records = self.lock();
        // A start that fails again and again would pile up claims that are
        // exactly alike and have no handle. One of them does the work of all.
        let alike = with_key(&records, &new.id.consumer, Some(&new.id.key))
            .filter(|old| {
                !old.has_handle() && old.locations().eq(new.locations())
            });
        let surplus = Vec::from_iter(alike.skip(1).cloned());
        surplus.iter().for_each(|old| _ = records.remove(&old.id));
        records.insert(new.id.clone(), Arc::clone(&new));
        drop(records);
        // The claim may have been asked for while it was pending.
        new.root().hold.gate().report_change();
        new
    }

    /// Leaves the claim to its handles.
    pub(crate) fn retract(&self, claim: &ClaimHandle) {
        self.lock().remove(&claim.id);
        claim.is_retracted.send_replace(true);
    }

    /// A handle to each of a consumer's claims, or to those with `key`.
    pub(crate) fn find(
        &self,
        consumer: &Arc<str>,
        key: Option<&str>,
    ) -> Vec<ClaimHandle> {
        let records = self.lock();
        with_key(&records, consumer, key).map(ClaimHandle::another).collect()
    }

    /// The ids of a consumer's claims that have no handle.
    pub(crate) fn abandoned(&self, consumer: &Arc<str>) -> Vec<ClaimId> {
        let records = self.lock();
        let claims = with_key(&records, consumer, None);
        claims.filter(|c| !c.has_handle()).map(|c| c.id.clone()).collect()
    }

    /// Starts to ask whether a claim's use is gone, if it still has no handle.
    /// While a retry on its root has one, that zone may be about to appear.
    pub(crate) fn begin_inquiry(&self, id: &ClaimId) -> Option<ClaimHandle> {
        let records = self.lock();
        let claim = records.get(id)?;
        let root = &claim.root().location;
        let is_attended = with_key(&records, &id.consumer, Some(&id.key))
            .any(|other| other.has_handle() && other.root().location == *root);
        (!is_attended).then(|| ClaimHandle::inquiry(claim))
    }

    /// Retracts a claim whose use was gone, unless that answer may be out of date.
    pub(crate) fn end_inquiry(&self, claim: &ClaimHandle) {
        let mut records = self.lock();
        if !claim.is_taken_up() {
            records.remove(&claim.id);
            drop(records);
            claim.is_retracted.send_replace(true);
        }
    }

    /// A claim with a request that its consumer has not yet been given.
    pub(crate) fn deliver_request(
        &self,
        consumer: &Arc<str>,
    ) -> Option<(ClaimHandle, ReleaseRequest)> {
        // The requests are in the gates, so they are read with the table unlocked.
        let claims =
            Vec::from_iter(with_key(&self.lock(), consumer, None).cloned());
        claims.iter().find_map(|claim| {
            let request = claim.deliver_request()?;
            Some((ClaimHandle::another(self.lock().get(&claim.id)?), request))
        })
    }

    fn lock(&self) -> MutexGuard<'_, Records> {
        self.0.lock().unwrap()
    }
}

fn with_key<'a>(
    records: &'a Records,
    consumer: &'a Arc<str>,
    key: Option<&'a str>,
) -> impl Iterator<Item = &'a Arc<ClaimRecord>> {
    let first = ClaimId {
        consumer: consumer.clone(),
        key: key.unwrap_or("").into(),
        serial: 0,
    };
    records.range(first..).map(|(_, claim)| claim).take_while(move |claim| {
        claim.id.consumer == *consumer
            && key.is_none_or(|key| *claim.id.key == *key)
    })
}
