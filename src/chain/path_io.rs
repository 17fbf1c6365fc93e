//! A path's operations, each declared once for both modes.

use std::sync::Arc;

use super::mode::runner;
use super::{
    FileAccess, LeasedFile, LeasedPath, Mode, ReadDir, ReadOnly, StagedFile,
    Writable,
};
use crate::io::path_ops::{self, Open};
use crate::io::{Access, FileHandle, Metadata, Order, copy, staging, tree};
use crate::names::{ErrorKind, Fault, Location, Result};

/// Whole files.
impl<'lease, M: Mode> LeasedPath<'lease, M> {
    /// Reads the whole file.
    pub fn read(&self) -> M::Output<'lease, Vec<u8>> {
        M::deliver(self.run("read", Order::reads, path_ops::read))
    }

    /// Reads the whole file, which must be UTF-8.
    pub fn read_to_string(&self) -> M::Output<'lease, String> {
        M::deliver(self.run("read", Order::reads, path_ops::read_to_string))
    }

    /// Creates or truncates the file, and writes `bytes`.
    ///
    /// This is neither atomic nor durable; [`replace`](Self::replace) is both.
    pub fn write(&self, bytes: impl AsRef<[u8]>) -> M::Output<'lease, ()> {
        if M::BLOCKS {
            // No other thread is involved, so the bytes need no copy.
            let written = self.admit("write").and_then(|access| {
                access.change_here(|to| path_ops::write(to, bytes.as_ref()))
            });
            return M::deliver(std::future::ready(written));
        }
        let bytes = bytes.as_ref().to_vec();
        let write = move |to: &Access| path_ops::write(to, &bytes);
        M::deliver(self.run("write", Order::changes, write))
    }

    /// Replaces the file with `bytes`, atomically and durably: a
    /// [`stage`](Self::stage), write and commit in one call.
    pub fn replace(&self, bytes: impl AsRef<[u8]>) -> M::Output<'lease, ()> {
        let bytes = bytes.as_ref().to_vec();
        let replace = move |to: &Access| staging::replace(to, &bytes);
        M::deliver(self.run("replace", Order::changes, replace))
    }

    /// Copies the file's content and permissions to `to`, which may be on
    /// another disk, and gives the number of bytes.
    ///
    /// Unlike other operations, a copy may stop partway if it is cancelled.
    pub fn copy(&self, to: &LeasedPath<'lease, M>) -> M::Output<'lease, u64> {
        let (from, to) = (self.clone(), to.clone());
        M::deliver(async move {
            let disk = &from.disk.lease.disk;
            let (rest, source) = if Arc::ptr_eq(disk, &to.disk.lease.disk) {
                let (from, to) =
                    (from.admit("copy from")?, to.admit("copy to")?);
                copy::start_on(disk, runner::<M>(), from, to).await?
            } else {
                let (head, source) = from
                    .run("copy from", Order::reads, copy::read_head)
                    .await?;
                let write = |to: &Access| copy::write_head(to, head);
                (to.run("copy to", Order::changes, write).await?, source)
            };
            rest.finish(source, runner::<M>()).await
        })
    }
}

/// Opening files.
impl<'lease, M: Mode> LeasedPath<'lease, M> {
    /// Opens the file for reading.
    pub fn open(&self) -> M::Output<'lease, LeasedFile<'lease, ReadOnly, M>> {
        self.file("open", Order::reads, |at| path_ops::open(at, Open::Read))
    }

    /// Opens a file that exists, for reading and writing.
    pub fn open_read_write(
        &self,
    ) -> M::Output<'lease, LeasedFile<'lease, Writable, M>> {
        self.file("open", Order::changes, |at| {
            path_ops::open(at, Open::ReadWrite)
        })
    }

    /// Creates or truncates the file.
    pub fn create(&self) -> M::Output<'lease, LeasedFile<'lease, Writable, M>> {
        self.file("create", Order::changes, |at| {
            path_ops::open(at, Open::Create)
        })
    }

    /// Creates the file, which must not exist.
    pub fn create_new(
        &self,
    ) -> M::Output<'lease, LeasedFile<'lease, Writable, M>> {
        self.file("create", Order::changes, |at| {
            path_ops::open(at, Open::CreateNew)
        })
    }

    /// Opens or creates the file, so that every write goes to its end.
    ///
    /// After a write, the position is wherever the file ends when you next read
    /// or seek.
    pub fn append(&self) -> M::Output<'lease, LeasedFile<'lease, Writable, M>> {
        self.file("open", Order::changes, |at| path_ops::open(at, Open::Append))
    }

    /// Creates a file in this directory that has no name, and so is gone once
    /// it is closed.
    pub fn tempfile(
        &self,
    ) -> M::Output<'lease, LeasedFile<'lease, Writable, M>> {
        self.file(
            "create a temporary file in",
            Order::changes_temporaries,
            staging::tempfile,
        )
    }

    /// Starts a file that will replace this one. See [`StagedFile`].
    pub fn stage(&self) -> M::Output<'lease, StagedFile<'lease, M>> {
        let staged = self.run("stage", Order::changes, staging::stage);
        M::deliver(async {
            Ok(StagedFile::new(LeasedFile::new(staged.await?)))
        })
    }

    /// Removes the staged and temporary files that a crash left in this
    /// directory, and gives their number. Those still in use are safe.
    pub fn sweep_staged(&self) -> M::Output<'lease, usize> {
        M::deliver(self.run(
            "sweep",
            Order::changes_temporaries,
            staging::sweep,
        ))
    }
}

/// Names and directories.
impl<'lease, M: Mode> LeasedPath<'lease, M> {
    /// Like [`std::fs::symlink_metadata`].
    pub fn metadata(&self) -> M::Output<'lease, Metadata> {
        M::deliver(self.run("stat", Order::reads, path_ops::metadata))
    }

    /// Whether anything, even a broken symlink, has this name. A dataset that
    /// is not mounted is an error.
    pub fn try_exists(&self) -> M::Output<'lease, bool> {
        M::deliver(self.run("stat", Order::reads, path_ops::try_exists))
    }

    /// Lists the directory, with metadata. See [`ReadDir`].
    pub fn read_dir(&self) -> M::Output<'lease, ReadDir<'lease, M>> {
        self.list(false)
    }

    /// Lists everything below the directory, each directory before its content.
    /// Symlinks and mount points are listed, and not entered.
    pub fn walk(&self) -> M::Output<'lease, ReadDir<'lease, M>> {
        self.list(true)
    }

    /// Creates the directory.
    pub fn create_dir(&self) -> M::Output<'lease, ()> {
        M::deliver(self.run("create", Order::changes, path_ops::create_dir))
    }

    /// Creates the directory and any that are missing above it in the dataset.
    pub fn create_dir_all(&self) -> M::Output<'lease, ()> {
        M::deliver(self.run("create", Order::changes, path_ops::create_dir_all))
    }

    /// Makes the directory's entries durable.
    pub fn sync_dir(&self) -> M::Output<'lease, ()> {
        M::deliver(self.run("sync", Order::reads_tree, path_ops::sync_dir))
    }

    /// Removes a file, or a symlink or special file itself.
    pub fn remove_file(&self) -> M::Output<'lease, ()> {
        M::deliver(self.run("remove", Order::changes, path_ops::remove_file))
    }

    /// Removes an empty directory.
    pub fn remove_dir(&self) -> M::Output<'lease, ()> {
        M::deliver(self.run("remove", Order::changes, path_ops::remove_dir))
    }

    /// Removes the directory and everything in it. A mount point inside stops
    /// it partway, with [`ErrorKind::MountPoint`].
    pub fn remove_dir_all(&self) -> M::Output<'lease, ()> {
        M::deliver(self.run("remove", Order::changes, tree::remove_dir_all))
    }

    /// Renames this to `to`, which must be in the same dataset.
    pub fn rename(&self, to: &LeasedPath<'lease, M>) -> M::Output<'lease, ()> {
        let (from, to) = (self.clone(), to.clone());
        M::deliver(async move {
            if !from.location.shares_dataset(&to.location) {
                let action = format!("rename {from} to");
                let fault = Fault::from(ErrorKind::CrossDataset);
                return Err(fault.during(action, Some(&to.location)));
            }
            let target = to.admit("rename to")?;
            let order = |from| Order::renames(from, to.location);
            let rename = move |from: &Access| path_ops::rename(from, &target);
            from.run("rename", order, rename).await
        })
    }
}

impl<'lease, M: Mode> LeasedPath<'lease, M> {
    fn admit(&self, action: &'static str) -> Result<Access> {
        let lease = self.disk.lease;
        Access::admit(&lease.disk, lease.id, action, self.location())
    }

    /// Counts and starts `work` when first polled.
    pub(super) fn run<T, O, W>(
        &self,
        action: &'static str,
        order: O,
        work: W,
    ) -> impl Future<Output = Result<T>> + Send + use<'lease, M, T, O, W>
    where
        T: Send + 'static,
        O: FnOnce(Location) -> Order + Send,
        W: FnOnce(&Access) -> Result<T, Fault> + Send + 'static,
    {
        let path = self.clone();
        async move {
            let (access, disk) = (path.admit(action)?, &path.disk.lease.disk);
            access.start(disk, runner::<M>(), order(path.location), work).await
        }
    }

    fn file<A: FileAccess>(
        &self,
        action: &'static str,
        order: fn(Location) -> Order,
        open: fn(&Access) -> Result<FileHandle, Fault>,
    ) -> M::Output<'lease, LeasedFile<'lease, A, M>> {
        let opened = self.run(action, order, open);
        M::deliver(async { Ok(LeasedFile::new(opened.await?)) })
    }

    fn list(&self, recursive: bool) -> M::Output<'lease, ReadDir<'lease, M>> {
        let list = move |dir: &Access| tree::list(dir, recursive);
        let (listed, disk) = (self.run("list", Order::reads, list), self.disk);
        M::deliver(async move { Ok(ReadDir::new(disk, listed.await?)) })
    }
}
