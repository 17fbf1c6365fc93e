//! Waiting for a disk to be let go, the proof that it was, and its export.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::proof::DrainHandle;
use super::{Blockers, FactError, ReleaseError};
use crate::audit::AuditReport;
use crate::names::{DiskId, PoolName, ReleaseCause};
use crate::tasks::{GivesSendFuture, detach, guarding};

/// The release of one adoption of a disk. Dropping this changes nothing.
///
/// ```
/// # use disk_lease::{ReleaseError, testing::TestSled};
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let id = sled.disk_ids()[0];
/// std::mem::forget(sled.registry().consumer("leaky").lease(id)?);
/// let release = sled.expunge(id).await;
///
/// let patience = Duration::from_millis(10);
/// if let Err(ReleaseError::TimedOut(blockers)) =
///     release.relinquished_within(patience).await
/// {
///     assert_eq!(blockers.holders[0].consumer(), Some("leaky"));
///     release.fence();
/// }
/// let proof = release.relinquished().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Release {
    pub(super) handle: DrainHandle,
    pub(super) cause: ReleaseCause,
}

/// Proof that a disk was let go, for teardown code to demand.
///
/// No import, lease, file, operation, claim, command or real path holds the
/// disk, and a scan made for this proof found no process using it. While it
/// exists, neither the disk's id, its pool nor its hardware is imported or
/// managed again. A path typed by hand works until the proof is spent on an
/// [`export`](Self::export).
///
/// ```
/// # use disk_lease::testing::TestSled;
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let pools = sled.pools().clone();
/// # let zpool_export = async move |pool| pools.export(pool);
/// let proof = sled.expunge(sled.disk_ids()[0]).await.relinquished().await?;
/// proof.export(async move |proof| zpool_export(proof.pool()).await).await??;
///
/// let inventory = sled.registry().inventory();
/// assert_eq!(inventory.exported_through, inventory.generation);
/// # Ok(()) }
/// ```
#[must_use = "a proof keeps its disk out of use only while it exists"]
pub struct Relinquished {
    release: Release,
    audit: AuditReport,
}

impl Release {
    /// The disk.
    pub fn disk_id(&self) -> DiskId {
        self.handle.target.disk
    }

    /// Its pool.
    pub fn pool(&self) -> PoolName {
        self.handle.target.pool
    }

    /// Why its release was first requested.
    pub fn cause(&self) -> ReleaseCause {
        self.cause
    }

    /// What delays the release now. Being empty is not a proof.
    pub fn blockers(&self) -> Blockers {
        self.handle.blockers()
    }

    /// Returns a proof once recovery is finished, nothing holds the disk, and a
    /// scan that began after this call has passed. For an exported pool, a mount
    /// table that does not list it takes the scan's place.
    ///
    /// Cancel-safe. If it is cancelled, a call within one second can reuse its
    /// scan.
    ///
    /// # Errors
    ///
    /// If the disk is back in use by then, or its record has been dropped. Also
    /// if it is exported, and the mount table cannot be read.
    pub async fn relinquished(&self) -> Result<Relinquished, ReleaseError> {
        let audit = self.handle.proof().await?;
        Ok(Relinquished { release: self.clone(), audit })
    }

    /// Like [`relinquished`](Self::relinquished), with a deadline. If only its
    /// own scan is outstanding then, it waits up to a second more, so a
    /// `timeout` of zero means "if it is free now". Needs tokio's timers.
    ///
    /// # Errors
    ///
    /// Also [`ReleaseError::TimedOut`], with the blockers.
    pub async fn relinquished_within(
        &self,
        timeout: Duration,
    ) -> Result<Relinquished, ReleaseError> {
        let audit = self.handle.proof_within(timeout).await?;
        Ok(Relinquished { release: self.clone(), audit })
    }

    /// Like [`Relinquished::export`], for when a sick process or pool keeps the
    /// audit from finishing. The kernel's refusal to export a busy pool then
    /// stands in for the audit, so `export` must not force it.
    ///
    /// This waits for one scan, and for no holder.
    ///
    /// # Errors
    ///
    /// Also [`ReleaseError::TimedOut`] if anything else delays the release, or
    /// the scan names a holder. `export` is then not called.
    pub fn export_unaudited<E, F, Fut>(
        &self,
        export: F,
    ) -> impl Future<Output = Result<Result<(), E>, ReleaseError>>
    + Send
    + use<E, F, Fut>
    where
        E: Send + 'static,
        F: FnOnce(PoolName) -> Fut + Send + 'static,
        Fut: Future<Output = Result<(), E>> + Send,
    {
        let (release, pool) = (self.clone(), self.pool());
        async move {
            let audit = release.handle.unaudited().await?;
            let proof = Arc::new(Relinquished { release, audit });
            spend(proof, async move { export(pool).await }).await
        }
    }

    /// Cuts off the holders that have not let go, without their help.
    ///
    /// Every lease ends. Each open file has its accepted bytes written and is
    /// closed. Later operations, loans and claims fail with
    /// [`ErrorKind::Fenced`](crate::ErrorKind::Fenced). Existing claims,
    /// commands, real paths, outside processes and operations already accepted
    /// still delay the proof.
    ///
    /// Does not block, and does nothing once this release is over.
    pub fn fence(&self) {
        self.handle.fence();
    }
}

impl Relinquished {
    /// The disk.
    pub fn disk_id(&self) -> DiskId {
        self.release.disk_id()
    }

    /// Its pool.
    pub fn pool(&self) -> PoolName {
        self.release.pool()
    }

    /// Why its release was first requested.
    pub fn cause(&self) -> ReleaseCause {
        self.release.cause
    }

    /// What the audit could see.
    pub fn audit(&self) -> &AuditReport {
        &self.audit
    }

    /// Spends the proof on `export`, which should succeed too if the pool is
    /// not imported. Once it has, and the mount table lists none of the pool,
    /// the disk is [`Exported`](crate::DiskState::Exported). If it is already,
    /// `export` is not called. Any later read of the table that lists the pool,
    /// such as the one for a new proof, makes the disk releasing again.
    ///
    /// `export` runs to its end as a tokio task, and keeps the proof until then.
    /// Exporting a dead pool hangs, so put a deadline around this call, where it
    /// stops only the waiting. A retry waits for an export that is still running.
    /// After an error or a panic the disk is still
    /// relinquished, and its [`Release`] gives another proof.
    ///
    /// If the pool's device died while idle, the hang stops every other pool's
    /// commands too, so have `export` first make a write that waits, such as
    /// `zfs set` on the pool.
    ///
    /// # Errors
    ///
    /// The outer one says that the mount table disagrees or cannot be read. The
    /// inner one is `export`'s.
    pub fn export<E, F>(
        self,
        export: F,
    ) -> impl Future<Output = Result<Result<(), E>, ReleaseError>> + Send + use<E, F>
    where
        E: Send + 'static,
        F: AsyncFnOnce(&Self) -> Result<(), E> + 'static,
        F: for<'proof> GivesSendFuture<&'proof Self, Result<(), E>>,
    {
        let proof = Arc::new(self);
        spend(proof.clone(), async move { export(&proof).await })
    }
}

/// Runs `export` unless the pool is exported already, and records the export if
/// the mount table agrees. `proof` is kept until then.
async fn spend<E: Send + 'static>(
    proof: Arc<Relinquished>,
    export: impl Future<Output = Result<(), E>> + Send + 'static,
) -> Result<Result<(), E>, ReleaseError> {
    let handle = proof.release.handle.clone();
    let exporting = handle.shared.export_lock(proof.pool()).lock_owned().await;
    let task = detach(async move {
        let DrainHandle { shared, target } = &handle;
        let is_needed = !shared.read().is_exported(target);
        let export = async { if is_needed { export.await } else { Ok(()) } };
        let (_kept, result) = guarding((proof, exporting), export).await;
        if result.is_ok() {
            handle.read_mounts().await?;
            // The table is looked at under the lock. Any later read that lists
            // the pool then finds it exported, and makes it releasing again.
            shared.update(|state| {
                if shared.mounts.mounted_pools().contains(&target.pool) {
                    return Err(ReleaseError::StillMounted(target.pool));
                }
                state.record_export(target.pool);
                Ok(())
            })?;
        }
        Ok(result)
    });
    task.await.map_err(|_| FactError::RuntimeEnded)?
}

impl Drop for Relinquished {
    fn drop(&mut self) {
        let DrainHandle { shared, target } = &self.release.handle;
        shared.update_quietly(|state| {
            state.drain_mut(target).expect("a proof keeps its drain").proofs -=
                1;
        });
    }
}

impl fmt::Debug for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Release({}, {})", self.disk_id(), self.cause)
    }
}

impl fmt::Debug for Relinquished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Relinquished({}, {})", self.disk_id(), self.cause())
    }
}
