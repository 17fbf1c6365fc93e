//! An open file's descriptor, shared by its handle, its jobs and the fence.

use std::fs::File;
use std::io::{self, IoSlice};
use std::ops::Deref;
use std::sync::{Arc, OnceLock, Weak};

use rustix::buffer::spare_capacity;
use rustix::io::{pread, pwritev, retry_on_intr, writev};
use slog::error;

use super::inodes::Inode;
use crate::count::{HolderId, Revoke, WorkGuard};
use crate::io::staging::Staging;
use crate::io::{Access, Disk, Job, Order, Runner, Use};
use crate::mounts::stat::{FileId, Stat};
use crate::names::{Error, ErrorKind, Fault, Location, Result};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// The size of each read of a stream or a copy.
pub(crate) const CHUNK: u64 = 192 * 1024;

pub(crate) struct OpenFile {
    pub(crate) disk: Arc<Disk>,
    pub(super) location: Location,
    id: FileId,
    pub(super) inode: Arc<Inode>,
    pub(super) role: Role,
    /// Each system call clones the `Arc`, so the lock is never held across one.
    descriptor: Mutex<Option<Arc<Descriptor>>>,
    /// The first write or sync to fail. It is never cleared (invariant 7).
    failure: OnceLock<Error>,
    is_fenced: AtomicBool,
}

/// Fields drop in order, so the guard outlives the rest (invariant 4).
struct Descriptor {
    file: File,
    staging: Option<Staging>,
    guard: WorkGuard,
}

/// What a file was opened as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    Appended,
    /// A staged or temporary file, which nobody else can see.
    Private,
}

impl OpenFile {
    /// Counts a file that an operation has opened.
    pub(in crate::io) fn new(
        at: &Access,
        (file, stat): (File, Stat),
        role: Role,
        staging: Option<Staging>,
    ) -> Result<Arc<Self>, Fault> {
        let open = Arc::new(Self {
            disk: at.disk.clone(),
            location: at.location.clone(),
            id: stat.id,
            inode: at.disk.inodes.get(stat.id),
            role,
            descriptor: Mutex::new(None),
            failure: OnceLock::new(),
            is_fenced: AtomicBool::new(false),
        });
        // Locked first, so a fence that sees the guard finds the descriptor.
        let mut descriptor = open.descriptor.lock().unwrap();
        let guard = at.guard.for_file(Arc::downgrade(&open) as Weak<_>)?;
        *descriptor = Some(Arc::new(Descriptor { file, staging, guard }));
        drop(descriptor);
        Ok(open)
    }

    /// Moves the file to a lease of its own.
    #[track_caller]
    pub(crate) fn lend(&self) -> Result<(Arc<Disk>, HolderId)> {
        let descriptor = self.descriptor.lock().unwrap();
        let lease = match &*descriptor {
            Some(descriptor) => descriptor.guard.lend(),
            None => Err(ErrorKind::Fenced),
        };
        let refuse =
            |k: ErrorKind| k.error_at("take ownership of", &self.location);
        Ok((self.disk.clone(), lease.map_err(refuse)?))
    }

    pub(super) fn order(&self, how: Use) -> Order {
        let address = std::ptr::from_ref(self).addr();
        Order::new(&self.location, how).on_file(address, self.id)
    }

    /// Runs `work` after the file's earlier jobs.
    pub(crate) fn start<T: Send + 'static>(
        self: &Arc<Self>,
        runner: Runner,
        how: Use,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Job<T> {
        let file = self.clone();
        Job::start(&self.disk.scheduler, runner, self.order(how), move || {
            work(&file)
        })
    }

    /// Starts one read of at most `len` bytes, which gives none at EOF. Its error
    /// is inside the job's value, so that a read ahead which nobody wants is not
    /// logged as a failure.
    pub(crate) fn start_read(
        self: &Arc<Self>,
        offset: u64,
        len: u64,
    ) -> Job<Result<Vec<u8>>> {
        self.start(Runner::Pool, Use::ReadsFile, move |file| {
            Ok(file.call("read", |file| read_chunk(file, offset, len)))
        })
    }

    /// Accepts `bytes`, which will now be written even after a drop or a fence.
    /// The job leaves any failure for `check`.
    pub(super) fn start_write(
        self: &Arc<Self>,
        offset: u64,
        bytes: Vec<u8>,
    ) -> Result<Job<()>> {
        // With this clone, a fence cannot close the file ahead of the write.
        let descriptor = self.descriptor("write")?;
        let job = self.start(Runner::Pool, Use::ChangesFile, move |file| {
            // This write is skipped if an earlier one failed. Otherwise the
            // file would have its full length, with a hole in it.
            if file.failure.get().is_none()
                && let Err(error) = file.write_to(&descriptor, offset, &[bytes])
            {
                let log = &file.disk.log;
                error!(log, "accepted bytes were not written"; "error" => error);
            }
            Ok(())
        });
        // Nobody else can see a private file, so nobody need wait for it.
        let is_shared = self.role != Role::Private;
        let job = if is_shared { job.in_background() } else { job };
        // The version changes after the write is queued, so a reader that sees
        // the new version also waits for the write.
        self.inode.note_change();
        Ok(job)
    }

    /// Refuses a file that has failed or been fenced. Does not block.
    pub(crate) fn check(&self, action: &'static str) -> Result<()> {
        if let Some(failure) = self.failure.get() {
            Err(failure.clone())
        } else if self.is_fenced.load(SeqCst) {
            Err(ErrorKind::Fenced.error_at(action, &self.location))
        } else {
            Ok(())
        }
    }

    /// Makes a system call whose failure loses nothing.
    pub(crate) fn call<T>(
        &self,
        action: &'static str,
        call: impl FnOnce(&File) -> io::Result<T>,
    ) -> Result<T> {
        call(&self.descriptor(action)?.file).map_err(|error| {
            Fault::from(error).error_at(action, &self.location)
        })
    }

    /// Records a failure that lost bytes, after which every call fails.
    fn fail(&self, action: &'static str, error: io::Error) -> Error {
        let error = Fault::from(error).error_at(action, &self.location);
        if self.role != Role::Private {
            self.inode.note_failure(&error);
        }
        self.failure.get_or_init(|| error).clone()
    }

    /// Writes `pieces` one after another, starting at `offset`.
    pub(crate) fn write(
        &self,
        offset: u64,
        pieces: &[impl Deref<Target = [u8]>],
    ) -> Result<()> {
        let written =
            self.write_to(&*self.descriptor("write")?, offset, pieces);
        self.inode.note_change();
        written
    }

    fn write_to(
        &self,
        Descriptor { file, .. }: &Descriptor,
        mut offset: u64,
        pieces: &[impl Deref<Target = [u8]>],
    ) -> Result<()> {
        let pieces = pieces.iter().filter(|piece| !piece.is_empty());
        let mut slices: Vec<_> =
            pieces.map(|piece| IoSlice::new(piece)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let len = match retry_on_intr(|| match self.role {
                // On illumos a positioned write ignores `O_APPEND`.
                Role::Appended => writev(file, rest),
                _ => pwritev(file, rest, offset),
            }) {
                Ok(0) => Err(io::ErrorKind::WriteZero.into()),
                written => written.map_err(io::Error::from),
            };
            let len = len.map_err(|error| self.fail("write", error))?;
            IoSlice::advance_slices(&mut rest, len);
            offset += len as u64;
        }
        Ok(())
    }

    pub(crate) fn sync(&self, sync: fn(&File) -> io::Result<()>) -> Result<()> {
        sync(&self.descriptor("sync")?.file).map_err(|e| self.fail("sync", e))
    }

    pub(crate) fn set_len(&self, len: u64) -> Result<()> {
        self.call("set the length of", |file| file.set_len(len))?;
        self.inode.note_change();
        if len == 0 {
            self.disk.inodes.forget_failure(self.id);
        }
        Ok(())
    }

    pub(super) fn commit(&self) -> Result<()> {
        self.sync(File::sync_all)?;
        let descriptor = self.descriptor("commit")?;
        let staging = descriptor.staging.as_ref();
        let committed = staging.expect("it is staged").commit(&self.location);
        committed.map_err(|fault| fault.error_at("commit", &self.location))
    }

    /// Later calls do nothing.
    pub(super) fn close(&self) {
        let descriptor = self.descriptor.lock().unwrap().take();
        drop(descriptor);
    }

    pub(super) fn close_later(self: &Arc<Self>) {
        // Dropping the job makes it background work.
        self.start(Runner::Pool, Use::Closes, |file| {
            file.close();
            Ok(())
        });
    }

    fn descriptor(&self, action: &'static str) -> Result<Arc<Descriptor>> {
        self.check(action)?;
        let descriptor = self.descriptor.lock().unwrap().clone();
        descriptor
            .ok_or_else(|| ErrorKind::Fenced.error_at(action, &self.location))
    }
}

impl Revoke for OpenFile {
    fn revoke(self: Arc<Self>) {
        self.is_fenced.store(true, SeqCst);
        self.close_later();
    }
}

/// One read of at most `len` bytes at `offset`.
pub(crate) fn read_chunk(
    file: &File,
    offset: u64,
    len: u64,
) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len as usize);
    retry_on_intr(|| pread(file, spare_capacity(&mut bytes), offset))?;
    bytes.truncate(len as usize);
    Ok(bytes)
}
