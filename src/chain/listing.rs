//! The results of listing and walking.

use std::fmt;

use super::{Async, LeasedPath, ManagedDisk, Mode};
use crate::io::tree::{Entry, Listing};
use crate::names::{Metadata, Result};

/// The entries of a directory or tree, with siblings in no particular order.
///
/// They have all been read already, so this is a plain iterator in both modes
/// and keeps nothing open. There are at most four million.
///
/// An entry that could not be read, or whose name is not UTF-8, is an `Err`.
/// Errors come after all the other entries, so a loop that stops at the first
/// has done everything that it could.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let debug = lease.disk().dataset(DatasetName::DEBUG)?;
/// # debug.join("empty.log")?.write("").await?;
/// for entry in debug.root().walk().await? {
///     let entry = entry?;
///     if entry.metadata().is_file() && entry.metadata().len() == 0 {
///         entry.path().remove_file().await?;
///     }
/// }
/// # assert_eq!(debug.root().walk().await?.len(), 0);
/// # Ok(()) }
/// ```
pub struct ReadDir<'lease, M: Mode = Async> {
    disk: ManagedDisk<'lease, M>,
    entries: <Listing as IntoIterator>::IntoIter,
}

/// One entry of a [`ReadDir`].
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("log")?;
/// path.write("bytes").await?;
/// let entry = path.dataset().root().read_dir().await?.next().unwrap()?;
/// assert_eq!((entry.file_name(), entry.metadata().len()), ("log", 5));
/// # Ok(()) }
/// ```
pub struct DirEntry<'lease, M: Mode = Async> {
    disk: ManagedDisk<'lease, M>,
    entry: Entry,
}

impl<'lease, M: Mode> ReadDir<'lease, M> {
    pub(super) fn new(disk: ManagedDisk<'lease, M>, listing: Listing) -> Self {
        Self { disk, entries: listing.into_iter() }
    }
}

impl<'lease, M: Mode> Iterator for ReadDir<'lease, M> {
    type Item = Result<DirEntry<'lease, M>>;

    fn next(&mut self) -> Option<Self::Item> {
        let disk = self.disk;
        Some(self.entries.next()?.map(|entry| DirEntry { disk, entry }))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.entries.size_hint()
    }
}

impl<M: Mode> ExactSizeIterator for ReadDir<'_, M> {}

impl<'lease, M: Mode> DirEntry<'lease, M> {
    /// The entry's path.
    pub fn path(&self) -> LeasedPath<'lease, M> {
        LeasedPath::new(self.disk, self.entry.parent.listed(&self.entry.name))
    }

    /// The entry's name in its directory.
    pub fn file_name(&self) -> &str {
        &self.entry.name
    }

    /// The entry's metadata when it was listed.
    pub fn metadata(&self) -> Metadata {
        self.entry.metadata
    }
}

impl<M: Mode> fmt::Debug for ReadDir<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ReadDir({} entries)", self.len())
    }
}

impl<M: Mode> fmt::Debug for DirEntry<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DirEntry({})", self.path())
    }
}
