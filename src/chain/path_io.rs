//! A path's operations, each declared once for both modes.

use std::sync::Arc;

use camino::Utf8PathBuf;

use super::mode::runner;
use super::{
    FileAccess, LeasedFile, LeasedPath, Mode, ReadDir, ReadOnly, StagedFile,
    Writable,
};
use crate::io::content::{self, Open};
use crate::io::{Access, Order, Permit, copy, entries, links, staging, tree};
use crate::names::{Error, ErrorKind, Fault, Location, Metadata, Result};

/// Whole files.
impl<'lease, M: Mode> LeasedPath<'lease, M> {
    /// Reads the whole file.
    pub fn read(&self) -> M::Output<'lease, Vec<u8>> {
        M::deliver(self.run("read", Order::reads, content::read))
    }

    /// Reads the whole file, which must be UTF-8.
    pub fn read_to_string(&self) -> M::Output<'lease, String> {
        M::deliver(self.run("read", Order::reads, content::read_to_string))
    }

    /// Creates or truncates the file, and writes `bytes`.
    ///
    /// This is neither atomic nor durable; [`replace`](Self::replace) is both.
    pub fn write(&self, bytes: impl AsRef<[u8]>) -> M::Output<'lease, ()> {
        self.store("write", Order::writes, bytes.as_ref(), content::write)
    }

    /// Replaces the file with `bytes`, atomically and durably: a
    /// [`stage`](Self::stage), write and commit in one call.
    pub fn replace(&self, bytes: impl AsRef<[u8]>) -> M::Output<'lease, ()> {
        self.store("replace", Order::unlinks, bytes.as_ref(), staging::replace)
    }

    /// Copies the file's content and permissions to `to`, and gives the number
    /// of bytes.
    ///
    /// A copy to another disk stops if it is cancelled, as `tokio::io::copy`
    /// does, so that a hung disk cannot hold a healthy one.
    ///
    /// # Errors
    ///
    /// Also [`ErrorKind::SameFile`], where std would empty the file.
    pub fn copy(&self, to: &LeasedPath<'lease, M>) -> M::Output<'lease, u64> {
        let (from, to) = (self.clone(), to.clone());
        M::deliver(async move {
            from.copy_to(&to).await.map_err(from.naming_both("copy", &to))
        })
    }
}

/// Opening files.
impl<'lease, M: Mode> LeasedPath<'lease, M> {
    /// Opens the file for reading.
    pub fn open(&self) -> M::Output<'lease, LeasedFile<'lease, ReadOnly, M>> {
        self.open_as("open", Order::reads, Open::Read)
    }

    /// Opens a file that exists, for reading and writing.
    pub fn open_read_write(
        &self,
    ) -> M::Output<'lease, LeasedFile<'lease, Writable, M>> {
        self.open_as("open", Order::changes, Open::ReadWrite)
    }

    /// Creates or truncates the file.
    pub fn create(&self) -> M::Output<'lease, LeasedFile<'lease, Writable, M>> {
        self.open_as("create", Order::writes, Open::Create)
    }

    /// Creates the file, which must not exist.
    pub fn create_new(
        &self,
    ) -> M::Output<'lease, LeasedFile<'lease, Writable, M>> {
        self.open_as("create", Order::changes, Open::CreateNew)
    }

    /// Opens or creates the file, so that every write goes to its end.
    /// A write of up to 2 MiB is never split.
    pub fn append(&self) -> M::Output<'lease, LeasedFile<'lease, Writable, M>> {
        self.open_as("open", Order::changes, Open::Append)
    }

    /// Creates a file in this directory that has no name, and so is gone once
    /// it is closed.
    pub fn tempfile(
        &self,
    ) -> M::Output<'lease, LeasedFile<'lease, Writable, M>> {
        let (action, order) =
            ("create a temporary file in", staging::changes_temporaries);
        let opened = self.run(action, order, staging::tempfile);
        M::deliver(async { Ok(LeasedFile::new(opened.await?)) })
    }

    /// Starts a file that will replace this one. See [`StagedFile`].
    pub fn stage(&self) -> M::Output<'lease, StagedFile<'lease, M>> {
        let staged = self.run("stage", Order::changes, staging::stage);
        M::deliver(async { Ok(StagedFile::new(staged.await?)) })
    }

    /// Removes the staged and temporary files that a crash left in this
    /// directory, and gives their number. Those still in use are safe.
    pub fn sweep_staged(&self) -> M::Output<'lease, usize> {
        let order = staging::changes_temporaries;
        M::deliver(self.run("sweep", order, staging::sweep))
    }
}

/// Names and directories.
impl<'lease, M: Mode> LeasedPath<'lease, M> {
    /// Like [`std::fs::symlink_metadata`].
    pub fn metadata(&self) -> M::Output<'lease, Metadata> {
        M::deliver(self.run("stat", Order::reads, entries::metadata))
    }

    /// Whether anything, even a broken symlink, has this name. A dataset that
    /// is not mounted is an error.
    pub fn try_exists(&self) -> M::Output<'lease, bool> {
        M::deliver(self.run("stat", Order::reads, entries::try_exists))
    }

    /// The target of the symlink, as it is stored.
    pub fn read_link(&self) -> M::Output<'lease, Utf8PathBuf> {
        M::deliver(self.run("read the link", Order::reads, links::read_link))
    }

    /// The path that this leads to once its symlinks are followed.
    ///
    /// # Errors
    ///
    /// Also [`ErrorKind::PathEscapes`] for a link that leaves the dataset.
    pub fn canonicalize(&self) -> M::Output<'lease, Self> {
        let found = self.run("resolve", Order::reads, links::canonicalize);
        let disk = self.disk;
        M::deliver(async move { Ok(Self::new(disk, found.await?)) })
    }

    /// Sets the permission bits, such as `0o600`.
    pub fn set_permissions(&self, mode: u32) -> M::Output<'lease, ()> {
        let set = move |at: Access<'_>| entries::set_permissions(at, mode);
        M::deliver(self.run("set the permissions of", Order::changes, set))
    }

    /// Lists the directory, with metadata. See [`ReadDir`].
    ///
    /// # Errors
    ///
    /// Also [`ErrorKind::TooManyEntries`].
    pub fn read_dir(&self) -> M::Output<'lease, ReadDir<'lease, M>> {
        self.list(false)
    }

    /// Lists everything below the directory, each directory before its content.
    /// Symlinks and mount points are listed, and not entered.
    ///
    /// # Errors
    ///
    /// Also [`ErrorKind::TooManyEntries`].
    pub fn walk(&self) -> M::Output<'lease, ReadDir<'lease, M>> {
        self.list(true)
    }

    /// Creates the directory.
    pub fn create_dir(&self) -> M::Output<'lease, ()> {
        M::deliver(self.run("create", Order::changes, entries::create_dir))
    }

    /// Creates the directory and any that are missing above it in the dataset.
    pub fn create_dir_all(&self) -> M::Output<'lease, ()> {
        let order = Order::creates_all;
        M::deliver(self.run("create", order, entries::create_dir_all))
    }

    /// Makes the directory's entries durable.
    pub fn sync_dir(&self) -> M::Output<'lease, ()> {
        M::deliver(self.run("sync", Order::reads_tree, entries::sync_dir))
    }

    /// Removes a file, or a symlink or special file itself.
    pub fn remove_file(&self) -> M::Output<'lease, ()> {
        M::deliver(self.run("remove", Order::unlinks, entries::remove_file))
    }

    /// Removes an empty directory.
    pub fn remove_dir(&self) -> M::Output<'lease, ()> {
        M::deliver(self.run("remove", Order::unlinks, entries::remove_dir))
    }

    /// Removes the directory and everything in it. A mount point inside stops
    /// it partway, with [`ErrorKind::MountPoint`].
    pub fn remove_dir_all(&self) -> M::Output<'lease, ()> {
        M::deliver(self.run("remove", Order::unlinks, tree::remove_dir_all))
    }

    /// Renames this to `to`.
    ///
    /// # Errors
    ///
    /// Also [`ErrorKind::CrossDataset`]. If a write to the file, or to one in
    /// the directory, failed and no caller was told, this gives that failure
    /// until the file is written anew or removed.
    pub fn rename(&self, to: &LeasedPath<'lease, M>) -> M::Output<'lease, ()> {
        let (from, to) = (self.clone(), to.clone());
        M::deliver(async move {
            from.rename_to(&to).await.map_err(from.naming_both("rename", &to))
        })
    }
}

impl<'lease, M: Mode> LeasedPath<'lease, M> {
    pub(super) fn admit(&self, action: &'static str) -> Result<Permit> {
        let (lease, mode) = (self.disk.lease, self.creation_mode);
        Permit::new(&lease.disk, lease.id, action, self.location(), mode)
    }

    /// Counts and starts `work` when first polled.
    pub(super) fn run<T, W>(
        &self,
        action: &'static str,
        order: fn(&Location) -> Order,
        work: W,
    ) -> impl Future<Output = Result<T>> + Send + use<'lease, M, T, W>
    where
        T: Send + 'static,
        W: Fn(Access<'_>) -> Result<T, Fault> + Send + 'static,
    {
        let path = self.clone();
        async move {
            let order = order(&path.location);
            path.admit(action)?.start(runner::<M>(), order, work).await
        }
    }

    /// Like `run`, and copies the caller's bytes only for another thread.
    fn store(
        &self,
        action: &'static str,
        order: fn(&Location) -> Order,
        bytes: &[u8],
        work: fn(Access<'_>, &[u8]) -> Result<(), Fault>,
    ) -> M::Output<'lease, ()> {
        if M::BLOCKS {
            let stored = self.admit(action).and_then(|permit| {
                permit.run_here(order(&self.location), |at| work(at, bytes))
            });
            return M::deliver(std::future::ready(stored));
        }
        let bytes = bytes.to_vec();
        M::deliver(self.run(action, order, move |at| work(at, &bytes)))
    }

    fn open_as<A: FileAccess>(
        &self,
        action: &'static str,
        order: fn(&Location) -> Order,
        how: Open,
    ) -> M::Output<'lease, LeasedFile<'lease, A, M>> {
        let opened = self.run(action, order, move |at| content::open(at, how));
        M::deliver(async { Ok(LeasedFile::new(opened.await?)) })
    }

    fn list(&self, recursive: bool) -> M::Output<'lease, ReadDir<'lease, M>> {
        let list = move |dir: Access<'_>| tree::list(dir, recursive);
        let (listed, disk) = (self.run("list", Order::lists, list), self.disk);
        M::deliver(async move { Ok(ReadDir::new(disk, listed.await?)) })
    }

    async fn rename_to(&self, to: &Self) -> Result<()> {
        if !self.location.shares_dataset(&to.location) {
            return Err(
                ErrorKind::CrossDataset.error_at("move to", &to.location)
            );
        }
        let order = Order::renames(&self.location, &to.location);
        let (from, to) = (self.admit("move")?, to.admit("move to")?);
        let rename = move |from: Access<'_>| entries::rename(from, &to);
        from.start(runner::<M>(), order, rename).await
    }

    async fn copy_to(&self, to: &Self) -> Result<u64> {
        if Arc::ptr_eq(&self.disk.lease.disk, &to.disk.lease.disk) {
            let order = Order::copies(&self.location, &to.location);
            let (from, to) = (self.admit("copy from")?, to.admit("copy to")?);
            let copy = move |from: Access<'_>| copy::on_one_disk(from, &to);
            return from.start(runner::<M>(), order, copy).await;
        }
        let (head, source) =
            self.run("copy from", Order::reads, copy::read_head).await?;
        let source = source.map(|source| source.run_by(runner::<M>()));
        let write = move |to: Access<'_>| copy::write_head(to, &head);
        let (copied, rest) = to.run("copy to", Order::writes, write).await?;
        match source.zip(rest) {
            Some((from, to)) => {
                copy::finish(from, to.run_by(runner::<M>()), copied).await
            }
            None => Ok(copied),
        }
    }

    fn naming_both(
        &self,
        verb: &str,
        to: &Self,
    ) -> impl FnOnce(Error) -> Error {
        move |one| Fault::Nested(one).error(format!("{verb} {self} to {to}"))
    }
}
