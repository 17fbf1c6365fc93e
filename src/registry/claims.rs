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
    /// A key names one use, as a name does one zone, so a request for a claim is
    /// always a reason to stop whatever has its key. For that to hold, a key whose
    /// claim still stands can be claimed again only if that claim is on this same
    /// place and has no volumes. Before any other retry of a failed start, end its
    /// claim with [`reconcile_claims`](Self::reconcile_claims).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::KeyInUse`], or if the dataset is withdrawn or its disk is not
    /// managed.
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
    /// While a claim with that key stands, as after a failed start, its root is
    /// claimed again, since the zone may be installed there.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotOffered`] if no disk will do, and
    /// [`ErrorKind::InvalidName`]. Also as for
    /// [`prepare_claim`](Self::prepare_claim), if the standing claim has volumes,
    /// or its disk is leaving.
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

    /// Returns one of this consumer's claims that is asked to let go, whether or
    /// not it has a handle. Each request is given once for each claim, unless
    /// you call [`ask_again_after`](Claim::ask_again_after).
    ///
    /// Cancel-safe, so a manager of many zones can make it one arm of its
    /// `select!`. Such a manager halts the zone that the claim's key names, and
    /// then drops any other handle that it keeps for that zone. This speaks only
    /// for claims. A lease has its own
    /// [`release_requested`](crate::Lease::release_requested).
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

    /// Retracts each claim that has no handle left, and whose use `exists` says
    /// is gone. So a start that fails can simply return its error.
    ///
    /// A claim is left for a later call while it has a handle, or while a retry
    /// with its key and root does, since that zone may be about to be installed.
    /// So is one that is looked up while `exists` runs, since whoever found it may
    /// have started its use again. Usually every claim has a handle and
    /// `exists` is never called, so call this on every pass. The claims of
    /// [`replace_setting`](Self::replace_setting) are left alone too. Cancel-safe.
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
