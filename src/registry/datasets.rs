//! The owner's calls about datasets: offering, withdrawing and destroying them.

use std::time::Duration;

use super::offers::Reason;
use super::proof::DrainHandle;
use super::{FactError, Registry, ReleaseError, Withdrawal, Withdrawn};
use crate::names::{DatasetName, DiskId};
use crate::tasks::{GivesSendFuture, detach, guarding};

/// Counts a call of `destroy_dataset`, and reports its outcome when dropped.
struct DestroyGuard {
    handle: DrainHandle,
    destroyed: bool,
}

/// Datasets.
impl Registry {
    /// Says that a dataset is mounted and may be used, with those nested in it.
    /// This undoes a withdrawal of the same dataset.
    ///
    /// A first offer takes effect once the mount table has been read, so that
    /// the audit knows the dataset's filesystem before anyone can use it.
    /// Once a table has listed the dataset, repeating the offer returns at
    /// once. Cancel-safe.
    ///
    /// # Errors
    ///
    /// If the disk is not adopted, an enclosing dataset is withdrawn, this one
    /// is being destroyed, or the mount table cannot be read.
    pub async fn offer_dataset(
        &self,
        disk: DiskId,
        dataset: DatasetName,
    ) -> Result<(), FactError> {
        self.offer_datasets([disk], [dataset]).await
    }

    /// Offers each of `datasets` on each of `disks`, all in one step or not at
    /// all.
    ///
    /// Offer the M.2s that are found together in one call. No consumer then sees
    /// one without the other, and so none loads a stale ledger from it.
    ///
    /// # Errors
    ///
    /// As for [`offer_dataset`](Self::offer_dataset).
    pub fn offer_datasets<D, N>(
        &self,
        disks: D,
        datasets: N,
    ) -> impl Future<Output = Result<(), FactError>> + Send + use<D, N>
    where
        D: IntoIterator<Item = DiskId>,
        N: IntoIterator<Item = DatasetName>,
    {
        let (disks, names) = (Vec::from_iter(disks), Vec::from_iter(datasets));
        let shared = self.0.clone();
        async move {
            let (offers, is_new) =
                shared.read().check_offers(&disks, &names)?;
            // The audit has not seen a dataset that was offered before it was
            // mounted, so repeating that offer waits for the table too. The offer
            // already stands, so an error is ignored.
            let is_listed =
                offers.iter().all(|(_, root)| shared.mounts.lists(root));
            let table = shared.mounts.read_table();
            if is_new {
                table
                    .await
                    .map_err(|e| FactError::MountTable(e.to_string()))?;
                shared.update(|state| state.offer_all(&offers))?;
            } else if !is_listed {
                _ = table.await;
            }
            Ok(())
        }
    }

    /// Refuses new work on a dataset and those nested in it, until it is
    /// offered again or [destroyed](Self::destroy_dataset), and asks its users
    /// to let go, claims included. Files already open keep working.
    ///
    /// The dataset need not have been offered. Repeating it is harmless.
    ///
    /// # Errors
    ///
    /// If the disk is not adopted.
    pub fn withdraw_dataset(
        &self,
        disk: DiskId,
        dataset: DatasetName,
    ) -> Result<Withdrawal, FactError> {
        self.0.update(|state| {
            let adoption = state.latest_adoption(disk)?;
            let target = state.withdraw(adoption, dataset, Reason::Withdraw);
            Ok(Withdrawal(DrainHandle::new(&self.0, target)))
        })
    }

    /// Runs `destroy` with a proof that nothing uses a dataset.
    ///
    /// If a claim covers the dataset, this is refused at once, as `zfs destroy`
    /// refuses a busy one, and the claim is not disturbed. Otherwise it refuses
    /// new work there, asks those who have files or operations there to let go,
    /// and waits up to `timeout` for them. With a `timeout` of zero it asks
    /// nobody, and fails with [`ReleaseError::Busy`] if there are any. The audit's
    /// scan is given the time that it needs beyond the timeout.
    ///
    /// Once `destroy` has started it runs to its end as a tokio task, so
    /// cancelling stops only the waiting. Until that end the dataset takes no
    /// work and the disk gives no proof. After a success, the name and those
    /// nested in it are as if never offered or withdrawn. Otherwise they are as
    /// they were before the call.
    ///
    /// ```
    /// # use disk_lease::{DatasetName, testing::TestSled};
    /// # use std::time::Duration;
    /// # async fn zfs_destroy(_: String) -> std::io::Result<()> { Ok(()) }
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// # let sled = TestSled::new(1).await;
    /// # let (registry, id) = (sled.registry(), sled.disk_ids()[0]);
    /// let (bundle, timeout) = (DatasetName::DEBUG.child("bundle-1")?, Duration::from_secs(5));
    /// registry
    ///     .destroy_dataset(id, bundle, timeout, async |proof| zfs_destroy(proof.zfs_name()).await)
    ///     .await??;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The outer one says why there was no proof. The inner one is `destroy`'s.
    pub fn destroy_dataset<T, E, F>(
        &self,
        disk: DiskId,
        dataset: DatasetName,
        timeout: Duration,
        destroy: F,
    ) -> impl Future<Output = Result<Result<T, E>, ReleaseError>> + Send + use<T, E, F>
    where
        T: Send + 'static,
        E: Send + 'static,
        F: AsyncFnOnce(&Withdrawn) -> Result<T, E> + 'static,
        F: for<'proof> GivesSendFuture<&'proof Withdrawn, Result<T, E>>,
    {
        let reason = match timeout.is_zero() {
            true => Reason::DestroyIfFree,
            false => Reason::Destroy,
        };
        let shared = self.0.clone();
        async move {
            let target =
                shared.update(|s| s.begin_destroy(disk, dataset, reason))?;
            let handle = DrainHandle::new(&shared, target);
            let guard =
                DestroyGuard { handle: handle.clone(), destroyed: false };
            let audit = match handle.proof_if_free_within(timeout).await {
                Err(ReleaseError::TimedOut(users)) if timeout.is_zero() => {
                    Err(ReleaseError::Busy(users))
                }
                outcome => outcome,
            }?;
            let proof = Withdrawn { handle, audit };
            let task = detach(async move {
                let (mut guard, result) =
                    guarding(guard, async move { destroy(&proof).await }).await;
                guard.destroyed = result.is_ok();
                result
            });
            Ok(task.await.map_err(|_| FactError::RuntimeEnded)?)
        }
    }

    /// The dataset's withdrawal, if it is withdrawn.
    #[must_use = "this finds a withdrawal, and does not start one"]
    pub fn withdrawal(
        &self,
        disk: DiskId,
        dataset: &DatasetName,
    ) -> Option<Withdrawal> {
        let state = self.0.read();
        let adoption = &state.adoptions[&state.latest_adoption(disk).ok()?];
        let drain = adoption.drains.get(&Some(dataset.clone()))?;
        Some(Withdrawal(DrainHandle::new(&self.0, drain.target.clone())))
    }
}

impl Drop for DestroyGuard {
    fn drop(&mut self) {
        let DrainHandle { shared, target } = &self.handle;
        shared.update(|state| state.end_destroy(target, self.destroyed));
    }
}
