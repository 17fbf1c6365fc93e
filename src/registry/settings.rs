//! Kernel settings that name a place on a disk, such as the dump directory.

use std::sync::Arc;

use camino::Utf8Path;
use tokio::sync::Mutex;

use super::Consumer;
use crate::chain::{Claim, PendingClaim};
use crate::count::{Admission, Role};
use crate::names::{Fault, Location, Result};
use crate::tasks::{GivesSendFuture, detach, guarding};

/// Kernel settings.
impl Consumer {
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
            let lock = consumer.setting_lock(&key).lock_owned().await;
            let (mut new, mut path) = (None, None);
            if let Some(place) = &place {
                // A setting is the one use that has two places under one key.
                let disk = consumer.shared.read().claimable(place)?;
                let (admission, role) = (Admission::Newcomer, Role::Root);
                let claim = PendingClaim::new(
                    &disk, admission, origin, &key, place, role,
                )?;
                path = Some(new.insert(claim).find_path().await?.to_owned());
            }
            let replace = async move {
                let old = consumer.find_claims(Some(&key));
                let _new = new.map(PendingClaim::begin);
                let work = async { apply(path.as_deref()).await };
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

    /// Whether `replace_setting` has been called with this key.
    pub(super) fn is_setting(&self, key: &Arc<str>) -> bool {
        let settings = self.shared.settings.lock().unwrap();
        settings.contains_key(&(self.name.clone(), key.clone()))
    }

    fn setting_lock(&self, key: &Arc<str>) -> Arc<Mutex<()>> {
        let mut settings = self.shared.settings.lock().unwrap();
        settings.entry((self.name.clone(), key.clone())).or_default().clone()
    }
}
