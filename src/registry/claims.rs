//! A consumer's claims: taking them, receiving the requests for them, and ending
//! those whose use is gone.

use std::sync::Arc;

use super::Consumer;
use super::state::State;
use crate::chain::{Claim, PendingClaim};
use crate::count::{Admission, ClaimHandle};
use crate::io::Disk;
use crate::names::{DatasetName, ErrorKind, Location, ReleaseRequest, Result};
use crate::tasks::GivesSendFuture;

/// Claims.
impl Consumer {
    /// Claims a zone's root, a directory, a snapshot or a zvol. It need not
    /// exist or be offered yet.
    ///
    /// A key names one use, such as one zone, so a request for a claim is always a
    /// reason to stop whatever has its key. Once a claim has begun, this consumer
    /// cannot use its key again until it ends. The exception is a retry on the
    /// same place, when the earlier claim has no volumes.
    ///
    /// So if a zone with volumes fails to start, remove the zone and end its claim
    /// before you try again, even with the same volumes.
    /// [`reconcile_claims`](Self::reconcile_claims) is the usual way.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::KeyInUse`] if the key cannot be used again yet. It also fails
    /// if the dataset is withdrawn, or its disk is not managed.
    #[track_caller]
    pub fn prepare_claim(
        &self,
        key: impl AsRef<str>,
        location: &Location,
    ) -> Result<PendingClaim> {
        let disk = self.shared.read().claimable(location)?;
        let (key, origin) = (key.as_ref(), self.origin());
        PendingClaim::take(&disk, Admission::Newcomer, origin, key, location)
    }

    /// Chooses a disk that offers [`ZONE`](DatasetName::ZONE), as
    /// [`lease_any`](Self::lease_any) does, and claims the root of the zone
    /// `name` there. The claim's key is `name`.
    ///
    /// If a claim with that key still stands, as after a failed start, this
    /// chooses the same disk, since the zone may be installed there.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotOffered`] if no managed disk offers the dataset, and
    /// [`ErrorKind::InvalidName`] if `name` cannot be a dataset's. A retry fails
    /// with [`ErrorKind::KeyInUse`] if the earlier claim has volumes, and also
    /// fails if the disk of its root is leaving. In either case, end that claim
    /// first, as [`prepare_claim`](Self::prepare_claim) describes.
    #[track_caller]
    pub fn prepare_zone_claim(
        &self,
        name: impl AsRef<str>,
    ) -> Result<PendingClaim> {
        let (name, origin) = (name.as_ref(), self.origin());
        let root = DatasetName::ZONE.child(name)?;
        if let Some(earlier) = self.find_claims(Some(name)).first() {
            let root = earlier.disk.root(root);
            return self.prepare_claim(name, &root);
        }
        self.choose_disk(DatasetName::ZONE, |disk| {
            let root = disk.root(root.clone());
            let (admission, origin) = (Admission::Newcomer, origin.clone());
            PendingClaim::take(disk, admission, origin, name, &root)
        })
    }

    /// A handle to each of this consumer's claims, on every disk, in order of key.
    pub fn claims(&self) -> Vec<Claim> {
        self.find_claims(None)
    }

    /// Waits until one of this consumer's claims is asked to let go, and returns a
    /// new handle to it, with the reason. That includes the claims of failed
    /// starts, so one zone can be named twice. Each request is given once for each
    /// claim, unless you call [`ask_again_after`](Claim::ask_again_after).
    ///
    /// Cancel-safe, so a manager of many zones can make it one arm of its
    /// `select!`. Such a manager halts the zone that the claim's key names, retracts
    /// the claim, and drops any other handle that it keeps for that zone. A request
    /// for a lease does not come here, but through
    /// [`Lease::release_requested`](crate::Lease::release_requested).
    ///
    /// ```
    /// # use disk_lease::testing::TestSled;
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// # let sled = TestSled::new(1).await;
    /// # let probes = sled.registry().consumer("probes");
    /// # let halt_and_remove = async |_: &str| std::io::Result::Ok(());
    /// # _ = probes.prepare_zone_claim("oxz_probe")?.begin();
    /// # let release = sled.expunge(sled.disk_ids()[0]).await;
    /// let (claim, request) = probes.next_request().await;
    /// println!("halting {}: {request}", claim.key());
    /// match halt_and_remove(claim.key()).await {
    ///     Ok(()) => claim.retract(),
    ///     Err(_) => claim.ask_again_after(Duration::from_secs(5)),
    /// }
    /// # drop(release.relinquished().await?); Ok(()) }
    /// ```
    pub async fn next_request(&self) -> (Claim, ReleaseRequest) {
        let mut changes = self.shared.changed.subscribe();
        loop {
            let next = self.shared.claims.deliver_request(&self.name);
            if let Some((handle, request)) = next {
                return (self.claim_from(handle), request);
            }
            changes.changed().await.expect("`shared` has the sender");
        }
    }

    /// Cleans up after failed starts, so that one can simply return its error.
    ///
    /// This calls `exists` with each claim that has no handle left. `exists` may
    /// remove the zone, and returns whether the claim's use still exists. If it
    /// returns `false`, the claim is retracted. Usually every claim has a handle
    /// and `exists` is never called, so call this on every pass. Cancel-safe.
    ///
    /// These claims are left standing:
    ///
    /// - One whose retry, with the same key and root, has a handle. That zone may
    ///   be about to be installed.
    /// - One that is looked up while `exists` runs, as by [`claims`](Self::claims),
    ///   since whoever found it may have started its use again.
    /// - One that [`replace_setting`](Self::replace_setting) made.
    ///
    /// ```
    /// # use disk_lease::{Claim, testing::TestSled};
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// # let sled = TestSled::new(1).await;
    /// # let probes = sled.registry().consumer("probes");
    /// # let is_zone_listed = async |_: &str| std::io::Result::Ok(false);
    /// drop(probes.prepare_zone_claim("oxz_probe")?.begin()); // The start failed.
    /// probes.reconcile_claims(async |claim: &Claim| is_zone_listed(claim.key()).await).await?;
    /// assert!(probes.claims().is_empty());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The first error from `exists`. That claim stands, and the others are
    /// still tried.
    pub fn reconcile_claims<E, F>(
        &self,
        exists: F,
    ) -> impl Future<Output = Result<(), E>> + Send + use<E, F>
    where
        E: Send,
        F: AsyncFnOnce(&Claim) -> Result<bool, E> + Clone,
        F: for<'claim> GivesSendFuture<&'claim Claim, Result<bool, E>>,
    {
        let consumer = self.clone();
        async move {
            let (table, mut outcome) = (&consumer.shared.claims, Ok(()));
            let mut ids = table.abandoned(&consumer.name);
            ids.retain(|id| !consumer.is_setting(&id.key));
            for id in ids {
                // Its zone may have been started again while `exists` was being
                // asked about an earlier claim.
                let Some(handle) = table.begin_inquiry(&id) else { continue };
                let claim = consumer.claim_from(handle);
                match exists.clone()(&claim).await {
                    Ok(true) => {}
                    Ok(false) => table.end_inquiry(&claim.handle),
                    Err(error) => outcome = outcome.and(Err(error)),
                }
            }
            outcome
        }
    }

    /// The consumer's claims, or those with `key`.
    pub(super) fn find_claims(&self, key: Option<&str>) -> Vec<Claim> {
        let handles = self.shared.claims.find(&self.name, key);
        handles.into_iter().map(|handle| self.claim_from(handle)).collect()
    }

    fn claim_from(&self, handle: ClaimHandle) -> Claim {
        // The pool's holders are counted under one adoption, until they all end.
        let disk =
            self.shared.read().counted_disk(handle.root().location.pool());
        Claim { disk: disk.expect("the claim holds it"), handle }
    }
}

impl State {
    /// The disk to claim `location` on: its pool's earliest adoption that is not
    /// over. A claim on a later one would not delay that one's proof.
    pub(super) fn claimable(&self, location: &Location) -> Result<Arc<Disk>> {
        let mut disks = self.unfinished().map(|a| &a.disk);
        let kind = match disks.find(|disk| disk.spec.pool() == location.pool())
        {
            Some(disk) if location.is_on(&disk.spec) => return Ok(disk.clone()),
            _ if self.managed.contains_key(&location.disk()) => {
                ErrorKind::WrongDisk
            }
            _ => self.refusal(location.disk().into()),
        };
        Err(kind.error_at("claim", location))
    }
}
