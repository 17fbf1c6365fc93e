//! A path's operations, each declared once for both modes.

use std::sync::Arc;

use camino::Utf8PathBuf;
use rustix::io::Errno;

use super::mode::runner;
use super::{
    FileAccess, Lease, LeasedFile, LeasedPath, Mode, ReadDir, ReadOnly,
    StagedFile, Writable,
};
use crate::io::content::{self, Open};
use crate::io::{Access, Order, Use, copy, entries, links, staging, tree};
use crate::names::{Error, ErrorKind, Fault, Metadata, Result};
use crate::tasks::run_until;

/// Whole files.
impl<'lease, M: Mode> LeasedPath<'lease, M> {
    /// Reads the whole file.
    pub fn read(&self) -> M::Output<'lease, Vec<u8>> {
        M::deliver(self.run("read", Use::Reads, content::read))
    }

    /// Reads the whole file, which must be UTF-8.
    pub fn read_to_string(&self) -> M::Output<'lease, String> {
        M::deliver(self.run("read", Use::Reads, content::read_to_string))
    }

    /// Creates or truncates the file, and writes `bytes`.
    ///
    /// This is neither atomic nor durable; [`replace`](Self::replace) is both.
    pub fn write(&self, bytes: impl AsRef<[u8]>) -> M::Output<'lease, ()> {
        self.store("write", bytes.as_ref(), content::write)
    }

    /// Replaces the file with `bytes`, atomically and durably: a
    /// [`stage`](Self::stage), write and commit in one call.
    pub fn replace(&self, bytes: impl AsRef<[u8]>) -> M::Output<'lease, ()> {
        self.store("replace", bytes.as_ref(), staging::replace)
    }

    /// Copies the file's content and permissions to `to`, and gives the number
    /// of bytes. `to` may be on another disk, and [`Leases`](crate::Leases) holds
    /// both. Like [`write`](Self::write), this is neither atomic nor durable.
    ///
    /// A cancelled copy runs on, as tokio's does, until it ends or the owner
    /// asks for either of its disks or datasets. If that cuts it short, the
    /// failure is logged, and the next [`rename`](Self::rename) of `to` fails.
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
        self.open_as("open", Use::Reads, Open::Read)
    }

    /// Opens a file that exists, for reading and writing.
    pub fn open_read_write(
        &self,
    ) -> M::Output<'lease, LeasedFile<'lease, Writable, M>> {
        self.open_as("open", Use::Changes, Open::ReadWrite)
    }

    /// Creates or truncates the file.
    pub fn create(&self) -> M::Output<'lease, LeasedFile<'lease, Writable, M>> {
        self.open_as("create", Use::Destroys, Open::Create)
    }

    /// Creates the file, which must not exist.
    pub fn create_new(
        &self,
    ) -> M::Output<'lease, LeasedFile<'lease, Writable, M>> {
        self.open_as("create", Use::Changes, Open::CreateNew)
    }

    /// Opens or creates the file, so that every write goes to its end.
    /// A write of up to 2 MiB is never split.
    pub fn append(&self) -> M::Output<'lease, LeasedFile<'lease, Writable, M>> {
        self.open_as("open", Use::Changes, Open::Append)
    }

    /// Creates a file in this directory that has no name, and so is gone once
    /// it is closed. In async mode it gathers small writes in a buffer.
    pub fn tempfile(
        &self,
    ) -> M::Output<'lease, LeasedFile<'lease, Writable, M>> {
        let (action, order) =
            ("create a temporary file in", self.changes_temporaries());
        let opened = self.run_in(action, order, staging::tempfile);
        M::deliver(async { Ok(LeasedFile::new(opened.await?)) })
    }

    /// Starts a file that will create or replace this one, in a directory that
    /// must exist. See [`StagedFile`].
    pub fn stage(&self) -> M::Output<'lease, StagedFile<'lease, M>> {
        let staged = self.run("stage", Use::Changes, staging::stage);
        M::deliver(async { Ok(StagedFile::new(staged.await?)) })
    }

    /// Removes the staged and temporary files that a crash left in this
    /// directory, and gives their number. Those still in use are safe.
    pub fn sweep_staged(&self) -> M::Output<'lease, usize> {
        let order = self.changes_temporaries();
        M::deliver(self.run_in("sweep", order, staging::sweep))
    }
}

/// Names and directories.
impl<'lease, M: Mode> LeasedPath<'lease, M> {
    /// Like [`std::fs::symlink_metadata`].
    pub fn metadata(&self) -> M::Output<'lease, Metadata> {
        M::deliver(self.run("stat", Use::Reads, entries::metadata))
    }

    /// Whether anything, even a broken symlink, has this name. A dataset that
    /// is not mounted is an error.
    pub fn try_exists(&self) -> M::Output<'lease, bool> {
        M::deliver(self.run("stat", Use::Reads, entries::try_exists))
    }

    /// The target of the symlink, as it is stored.
    pub fn read_link(&self) -> M::Output<'lease, Utf8PathBuf> {
        M::deliver(self.run("read the link", Use::Reads, links::read_link))
    }

    /// The path that this leads to once its symlinks are followed.
    ///
    /// # Errors
    ///
    /// Also [`ErrorKind::PathEscapes`] for a link that leaves the dataset.
    pub fn canonicalize(&self) -> M::Output<'lease, Self> {
        let found = self.run("resolve", Use::Reads, links::canonicalize);
        let disk = self.disk;
        M::deliver(async move { Ok(Self::new(disk, found.await?)) })
    }

    /// Sets the permission bits, such as `0o600`.
    pub fn set_permissions(&self, mode: u32) -> M::Output<'lease, ()> {
        let set = move |at: &Access| entries::set_permissions(at, mode);
        M::deliver(self.run("set the permissions of", Use::Changes, set))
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
        M::deliver(self.run("create", Use::Changes, entries::create_dir))
    }

    /// Creates the directory and any that are missing above it in the dataset.
    pub fn create_dir_all(&self) -> M::Output<'lease, ()> {
        // It may create any directory on the way, from the topmost down.
        let top = self.relative_path().split('/').next().unwrap_or_default();
        let top = self.location.dataset_root().listed(top);
        let order = Order::new(&top, Use::Changes);
        M::deliver(self.run_in("create", order, entries::create_dir_all))
    }

    /// Makes the directory's entries durable.
    pub fn sync_dir(&self) -> M::Output<'lease, ()> {
        M::deliver(self.run("sync", Use::Reads, entries::sync_dir))
    }

    /// Removes a file, or a symlink or special file itself.
    pub fn remove_file(&self) -> M::Output<'lease, ()> {
        M::deliver(self.run("remove", Use::Destroys, entries::remove_file))
    }

    /// Removes an empty directory.
    pub fn remove_dir(&self) -> M::Output<'lease, ()> {
        M::deliver(self.run("remove", Use::Destroys, entries::remove_dir))
    }

    /// Removes the directory and everything in it. A mount point inside stops
    /// it partway, with [`ErrorKind::MountPoint`].
    pub fn remove_dir_all(&self) -> M::Output<'lease, ()> {
        M::deliver(self.run("remove", Use::Destroys, tree::remove_dir_all))
    }

    /// Renames this to `to`.
    ///
    /// # Errors
    ///
    /// Also [`ErrorKind::CrossDataset`]. If a write to the file failed and no
    /// caller was told, the next rename gives that failure, once.
    pub fn rename(&self, to: &LeasedPath<'lease, M>) -> M::Output<'lease, ()> {
        let (from, to) = (self.clone(), to.clone());
        M::deliver(async move {
            from.rename_to(&to).await.map_err(from.naming_both("rename", &to))
        })
    }
}

impl<'lease, M: Mode> LeasedPath<'lease, M> {
    /// Counts an operation. No snapshot can be changed, even where it is a plain
    /// directory that a test has made.
    fn admit(&self, action: &'static str, changes: bool) -> Result<Access> {
        if changes && self.location.snapshot().is_some() {
            return Err(
                Fault::from(Errno::ROFS).error_at(action, &self.location)
            );
        }
        let (lease, mode) = (self.disk.lease, self.creation_mode);
        Access::new(&lease.disk, lease.id, action, self.location(), mode)
    }

    /// Waits for `room` to start an operation, holding nothing meanwhile. It fails
    /// as soon as the operation would be refused.
    async fn wait_to<T>(
        &self,
        action: &'static str,
        room: impl Future<Output = T>,
    ) -> Result<T> {
        let Lease { disk, id } = self.disk.lease;
        let refused = disk.gate.refuses(*id, self.location.dataset());
        match run_until(room, refused).await {
            Ok(refusal) => Err(refusal.error_at(action, &self.location)),
            Err(room) => Ok(room),
        }
    }

    /// Waits if the disk has too much background work. A blocking call cannot
    /// be cancelled, so it adds none, and need not wait.
    pub(super) async fn until_room(&self, action: &'static str) -> Result<()> {
        if M::BLOCKS {
            return Ok(());
        }
        self.wait_to(action, self.disk.lease.disk.scheduler.until_room()).await
    }

    /// Counts and starts `work` when first polled.
    pub(super) fn run_in<T, W>(
        &self,
        action: &'static str,
        order: Order,
        work: W,
    ) -> impl Future<Output = Result<T>> + Send + use<'lease, M, T, W>
    where
        T: Send + 'static,
        W: FnOnce(&Access) -> Result<T, Fault> + Send + 'static,
    {
        let path = self.clone();
        async move {
            path.until_room(action).await?;
            let at = path.admit(action, order.changes_a_path())?;
            at.start(runner::<M>(), order, work).await
        }
    }

    /// Like `run_in`, for work that uses only this path.
    pub(super) fn run<T, W>(
        &self,
        action: &'static str,
        usage: Use,
        work: W,
    ) -> impl Future<Output = Result<T>> + Send + use<'lease, M, T, W>
    where
        T: Send + 'static,
        W: FnOnce(&Access) -> Result<T, Fault> + Send + 'static,
    {
        self.run_in(action, Order::new(&self.location, usage), work)
    }

    fn changes_temporaries(&self) -> Order {
        Order::new(&staging::temporaries_in(&self.location), Use::Changes)
    }

    /// Like `run`, and copies the caller's bytes only for another thread.
    fn store(
        &self,
        action: &'static str,
        bytes: &[u8],
        work: fn(&Access, &[u8]) -> Result<(), Fault>,
    ) -> M::Output<'lease, ()> {
        if M::BLOCKS {
            let order = Order::new(&self.location, Use::Destroys);
            let stored = (self.admit(action, true))
                .and_then(|at| at.run_here(order, |at| work(at, bytes)));
            return M::deliver(std::future::ready(stored));
        }
        let bytes = bytes.to_vec();
        M::deliver(self.run(action, Use::Destroys, move |at| work(at, &bytes)))
    }

    fn open_as<A: FileAccess>(
        &self,
        action: &'static str,
        usage: Use,
        how: Open,
    ) -> M::Output<'lease, LeasedFile<'lease, A, M>> {
        let opened = self.run(action, usage, move |at| content::open(at, how));
        M::deliver(async { Ok(LeasedFile::new(opened.await?)) })
    }

    fn list(&self, recursive: bool) -> M::Output<'lease, ReadDir<'lease, M>> {
        let list = move |dir: &Access| tree::list(dir, recursive);
        let (listed, disk) = (self.run("list", Use::Reads, list), self.disk);
        M::deliver(async move { Ok(ReadDir::new(disk, listed.await?)) })
    }

    async fn rename_to(&self, to: &Self) -> Result<()> {
        if !self.location.shares_dataset(&to.location) {
            return Err(
                ErrorKind::CrossDataset.error_at("move to", &to.location)
            );
        }
        let order = Order::new(&self.location, Use::Destroys)
            .and(&to.location, Use::Destroys);
        self.until_room("move").await?;
        let (from, to) =
            (self.admit("move", true)?, to.admit("move to", true)?);
        let rename = move |from: &Access| entries::rename(from, &to);
        from.start(runner::<M>(), order, rename).await
    }

    async fn copy_to(&self, to: &Self) -> Result<u64> {
        self.until_room("copy from").await?;
        to.until_room("copy to").await?;
        let (disk, mut slot) = (&self.disk.lease.disk, None);
        if !Arc::ptr_eq(disk, &to.disk.lease.disk) {
            let take = disk.copy_slots.take(to.location.pool());
            let take = self.wait_to("copy from", to.wait_to("copy to", take));
            slot = Some(take.await??);
        }
        let (from, to) =
            (self.admit("copy from", false)?, to.admit("copy to", true)?);
        copy::copy(from, to, slot, runner::<M>()).await
    }

    fn naming_both(
        &self,
        verb: &str,
        to: &Self,
    ) -> impl FnOnce(Error) -> Error {
        move |one| Fault::Nested(one).error(format!("{verb} {self} to {to}"))
    }
}
