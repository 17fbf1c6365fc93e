//! Atomic, durable replacement.

use std::marker::PhantomData;

use super::file::Borrow;
use super::mode::runner;
use super::{Async, Mode};
use crate::io::FileHandle;

/// A writable file that replaces its destination on [`commit`](Self::commit),
/// and is discarded if it is dropped.
///
/// Readers see the old file or the new one, whole, even after a crash. Of
/// overlapping writers, the last to commit wins. The new file keeps the old
/// one's permissions and, where this process may set them, its owner and group.
///
/// Nobody else sees it before then, so in async mode it gathers small writes in
/// a buffer, and a full disk may be reported as late as `commit`.
///
/// Until then it has a name starting with `.disk-lease-staged.` in the
/// destination's directory, where a crash leaves it for
/// [`sweep_staged`](crate::LeasedPath::sweep_staged).
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// use tokio::io::AsyncWriteExt;
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("artifact")?;
///
/// let mut staged = path.stage().await?;
/// staged.write_all(b"new").await?;
/// assert!(!path.try_exists().await?);
/// staged.commit().await?;
/// assert_eq!(path.read().await?, b"new");
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// As for a [`LeasedFile`](crate::LeasedFile).
#[must_use = "dropping a staged file discards it"]
pub struct StagedFile<'lease, M: Mode = Async> {
    pub(super) handle: FileHandle,
    _lease: Borrow<'lease>,
    mode: PhantomData<M>,
}

impl<'lease, M: Mode> StagedFile<'lease, M> {
    pub(super) fn new(handle: FileHandle) -> Self {
        let handle = handle.with_runner(runner::<M>());
        Self { handle, _lease: Borrow::default(), mode: PhantomData }
    }

    /// Syncs the file, renames it to its destination, and syncs the directory.
    ///
    /// # Errors
    ///
    /// If any write failed, so does this. A failure leaves the old content,
    /// unless it was the last step that failed: then the new content is in
    /// place and may not be durable.
    pub fn commit(self) -> M::Output<'lease, ()> {
        M::deliver(async { self.handle.commit().await })
    }
}
