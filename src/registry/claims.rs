//! A consumer's claims: taking them, hearing the requests for them, and ending
//! those whose use is gone.

use std::sync::Arc;

use camino::Utf8Path;

use super::Consumer;
use super::state::State;
use crate::chain::{Claim, PendingClaim};
use crate::count::{Admission, ClaimHandle, Gate};
use crate::io::Disk;
use crate::names::{
    DatasetName, ErrorKind, Fault, Location, ReleaseRequest, Result,
};
use crate::tasks::{GivesSendFuture, detach, guarding};

/// Claims.
impl Consumer {
    /// Claims a zone's root, a directory, a snapshot or a zvol. It need not
    /// exist or be offered yet.
    ///
    /// # Errors
    ///
    /// If its dataset is withdrawn, or its disk is not managed.
    #[track_caller]
    pub fn prepare_claim(
        &self,
        key: impl AsRef<str>,
        location: &Location,
    ) -> Result<PendingClaim> {
        let disk = self.shared.read().claimable(location)?;
        let (key, origin) = (key.as_ref(), self.origin());
        PendingClaim::take(&disk, Admission::None, origin, key, location)
    }

    /// Chooses a disk that offers [`ZONE`](DatasetName::ZONE), as
    /// [`lease_any`](Self::lease_any) does, and claims the root of the zone
    /// `name` there. The claim's key is `name`.
    ///
    /// While a claim with that key stands, as after a failed start, its root is
    /// claimed again. So a zone has one disk, and a request for an old claim
    /// never halts a healthy zone of the same name elsewhere.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotOffered`] if no disk will do, and
    /// [`ErrorKind::InvalidName`]. Also as for
    /// [`prepare_claim`](Self::prepare_claim), if the standing claim's disk is
    /// leaving.
    #[track_caller]
    pub fn prepare_zone_claim(
        &self,
        name: impl AsRef<str>,
    ) -> Result<PendingClaim> {
        let (name, origin) = (name.as_ref(), self.origin());
        let root = DatasetName::ZONE.child(name)?;
        let earlier =
            self.find_claims(|gate| gate.claims(&self.name, Some(name)));
        let mut places = earlier.iter().map(Claim::location);
        if let Some(place) = places.find(|place| *place.dataset() == root) {
            return self.prepare_claim(name, &place.dataset_root());
        }
        self.choose_disk(DatasetName::ZONE, |disk| {
            let root = disk.root(root.clone());
            PendingClaim::take(
                disk,
                Admission::None,
                origin.clone(),
                name,
                &root,
            )
        })
    }

    /// A handle to each of this consumer's claims, on every disk.
    pub fn claims(&self) -> Vec<Claim> {
        self.find_claims(|gate| gate.claims(&self.name, None))
    }

    /// Returns one of this consumer's claims that is asked to let go, whether or
    /// not it has a handle. Each request is given once for each claim, unless
    /// you call [`ask_again_after`](Claim::ask_again_after).
    ///
    /// Cancel-safe, so a manager of many zones can make it one arm of its
    /// `select!`. Such a manager compares the claim with the handle that it
    /// keeps for the zone, since a failed start's claim has the same key, and
    /// drops that handle once the zone has halted. This speaks only for claims.
    /// A lease has its own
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
            for disk in self.unfinished_disks() {
                let next = disk.gate.deliver_claim_request(&self.name);
                if let Some((handle, request)) = next {
                    return (Claim { disk, handle }, request);
                }
            }
            changes.changed().await.expect("`shared` has the sender");
        }
    }

    /// Retracts each claim that has no handle left, and whose use `exists` says
    /// is gone. So a start that fails can simply return its error.
    ///
    /// A claim is left for a later call while it has a handle, or while a retry
    /// with its key and root does, since that zone may be about to be installed.
    /// Usually every claim has one and `exists` is never called, so call this
    /// on every pass. The claims of [`replace_setting`](Self::replace_setting)
    /// are left alone too. Cancel-safe.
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
            let mut outcome = Ok(());
            for disk in consumer.unfinished_disks() {
                let mut ids = disk.gate.claims_without_handles(&consumer.name);
                ids.retain(|id| {
                    !consumer.shared.is_setting(&id.consumer, &id.key)
                });
                for id in ids {
                    // Its zone may have been started again while an earlier claim
                    // was being looked into.
                    let Some(handle) = disk.gate.claim_if_unattended(&id)
                    else {
                        continue;
                    };
                    let claim = Claim { disk: disk.clone(), handle };
                    match exists.clone()(&claim).await {
                        Ok(true) => {}
                        Ok(false) => claim.handle.retract_unless_found_since(),
                        Err(error) => outcome = outcome.and(Err(error)),
                    }
                }
            }
            outcome
        }
    }

    /// Moves a kernel setting, such as the dump directory, to `place`, or off
    /// the disks if that is `None`. `apply` is given the real path, and tells
    /// the kernel. For a setting that names a raw device, give any offered
    /// dataset on its disk.
    ///
    /// The old and the new place are both claimed under `key` while `apply`
    /// runs. If it succeeds, only the new one is. If it fails or panics, the
    /// kernel may have either, so both stay until a later call succeeds, or you
    /// [retract](Claim::retract) the one that is not in force.
    ///
    /// Calls with one key run one at a time. Once `apply` has started it runs
    /// to its end as a tokio task, so cancelling stops only the waiting.
    ///
    /// ```
    /// # use camino::Utf8Path;
    /// # use disk_lease::{DatasetName, testing::TestSled};
    /// # async fn dumpadm(_: Option<&Utf8Path>) -> std::io::Result<()> { Ok(()) }
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// # let sled = TestSled::new(2).await;
    /// # let dumps = sled.registry().consumer("dumps");
    /// for &disk in sled.disk_ids() {
    ///     let place = dumps.location(disk, DatasetName::DEBUG)?;
    ///     dumps.replace_setting("savecore", Some(&place), async |path| dumpadm(path).await).await??;
    /// }
    /// assert_eq!(dumps.claims().len(), 1);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The outer one says that `place` could not be claimed or has no
    /// [path](Claim::path), and then `apply` is not called. The inner one is
    /// `apply`'s.
    #[track_caller]
    pub fn replace_setting<T, E, F>(
        &self,
        key: &str,
        place: Option<&Location>,
        apply: F,
    ) -> impl Future<Output = Result<Result<T, E>>> + Send + use<T, E, F>
    where
        T: Send + 'static,
        E: Send + 'static,
        F: AsyncFnOnce(Option<&Utf8Path>) -> Result<T, E> + 'static,
        F: for<'path> GivesSendFuture<Option<&'path Utf8Path>, Result<T, E>>,
    {
        let (consumer, origin) = (self.clone(), self.origin());
        let (key, place) = (Arc::<str>::from(key), place.cloned());
        async move {
            // If two calls overlapped, the one that began first could reach the
            // kernel last, after the other had retracted its claim.
            let lock = consumer.shared.setting_lock(&consumer.name, &key);
            let lock = lock.lock_owned().await;
            let mut new = None;
            if let Some(place) = &place {
                let disk = consumer.shared.read().claimable(place)?;
                let pending = PendingClaim::take(
                    &disk,
                    Admission::None,
                    origin,
                    &key,
                    place,
                )?;
                pending.find_path().await?;
                new = Some(pending);
            }
            let replace = async move {
                let old = consumer.find_claims(|gate| {
                    gate.claims(&consumer.name, Some(&key))
                });
                let new = new.map(PendingClaim::begin);
                let path =
                    new.as_ref().and_then(|claim| claim.handle.path.get());
                let work = async { apply(path.map(|p| p.as_path())).await };
                let (_lock, result) = guarding(lock, work).await;
                if result.is_ok() {
                    old.into_iter().for_each(Claim::retract);
                }
                result
            };
            let ended = |error| Fault::Io(error).error("replace a setting");
            detach(replace).await.map_err(|error| ended(error.into()))
        }
    }

    fn find_claims(
        &self,
        find: impl Fn(&Gate) -> Vec<ClaimHandle>,
    ) -> Vec<Claim> {
        let mut claims = Vec::new();
        for disk in self.unfinished_disks() {
            for handle in find(&disk.gate) {
                claims.push(Claim { disk: disk.clone(), handle });
            }
        }
        claims
    }

    /// The disks that can have claims. They are copied out, since a claim must
    /// not be dropped under the registry's lock.
    fn unfinished_disks(&self) -> Vec<Arc<Disk>> {
        let state = self.shared.read();
        state.unfinished().map(|adoption| adoption.disk.clone()).collect()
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
