//! An open file's descriptor, shared by its handle, its jobs and the fence.

use std::fs::File;
use std::io::{self, IoSlice};
use std::ops::Deref;
use std::sync::{Arc, OnceLock, Weak};

use rustix::buffer::spare_capacity;
use rustix::io::{pread, pwritev, retry_on_intr, writev};
use slog::error;

use crate::count::{Revoke, WorkGuard};
use crate::io::staging::Staging;
use crate::io::{Access, Disk, Job, Order, Runner, Use};
use crate::mounts::stat::{FileId, Stat};
use crate::names::{Error, ErrorKind, Fault, Location, Result};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub(crate) struct OpenFile {
    pub(super) disk: Arc<Disk>,
    pub(super) location: Location,
    pub(super) id: FileId,
    pub(super) role: Role,
    /// Each call takes a share, so the lock is never held across one.
    descriptor: Mutex<Option<Arc<Descriptor>>>,
    /// The first write or sync to fail. It is never cleared (invariant 7).
    failure: OnceLock<Error>,
    is_fenced: AtomicBool,
}

/// Fields drop in order, so the guard outlives the rest (invariant 4).
struct Descriptor {
    file: File,
    staging: Option<Staging>,
    _guard: WorkGuard,
}

/// What a file was opened as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    Appended,
    /// A staged or temporary file, which nobody else can see.
    Private,
    /// One end of a copy between disks.
    Copied,
}

/// What a job does with an open file, which decides what it waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileJob {
    Read,
    Change,
    Close,
    Commit,
}

impl OpenFile {
    /// Counts a file that an operation has opened. Also gives its guard's slot.
    pub(super) fn new(
        at: &Access,
        (file, stat): (File, Stat),
        role: Role,
        staging: Option<Staging>,
    ) -> Result<(Arc<Self>, usize), Fault> {
        let open = Arc::new(Self {
            disk: at.disk.clone(),
            location: at.location.clone(),
            id: stat.id,
            role,
            descriptor: Mutex::new(None),
            failure: OnceLock::new(),
            is_fenced: AtomicBool::new(false),
        });
        // Locked first, so a fence that sees the guard finds the descriptor.
        let mut descriptor = open.descriptor.lock().unwrap();
        let _guard = at.guard.for_file(Arc::downgrade(&open) as Weak<_>)?;
        let slot = _guard.slot();
        *descriptor = Some(Arc::new(Descriptor { file, staging, _guard }));
        drop(descriptor);
        Ok((open, slot))
    }

    pub(super) fn order(&self, how: FileJob) -> Order {
        let how = match how {
            FileJob::Read => Use::ReadsFile(self.id),
            FileJob::Change => Use::ChangesFile(self.id),
            FileJob::Close => Use::Closes,
            FileJob::Commit => Use::Destroys,
        };
        let address = std::ptr::from_ref(self).addr();
        let order = Order::new(&self.location, how).on_file(address);
        if self.role == Role::Copied { order.without_waiting() } else { order }
    }

    /// Runs `work` after the file's earlier jobs.
    pub(crate) fn start<T: Send + 'static>(
        self: &Arc<Self>,
        runner: Runner,
        how: FileJob,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Job<T> {
        let file = self.clone();
        Job::start(&self.disk.scheduler, runner, self.order(how), move || {
            work(&file)
        })
    }

    /// Accepts `bytes`, which will now be written even after a drop or a fence.
    /// The job gives the buffer back, and leaves any failure for `check`.
    pub(super) fn start_write(
        self: &Arc<Self>,
        offset: u64,
        bytes: Vec<u8>,
    ) -> Result<Job<Vec<u8>>> {
        // With this share, a fence cannot close the file ahead of the write.
        let (descriptor, file) = (self.descriptor("write")?, self.clone());
        let mut order = self.order(FileJob::Change);
        if self.role != Role::Private {
            order = order.in_background();
        }
        let job =
            Job::start(&self.disk.scheduler, Runner::Pool, order, move || {
                // Bytes that came after a gap would pass for a whole file.
                if file.failure.get().is_none()
                    && let Err(error) =
                        file.write_to(&descriptor, offset, &[&*bytes])
                {
                    error!(file.disk.log, "accepted bytes were not written";
                    "error" => error);
                }
                Ok(bytes)
            });
        // Only now, so that a reader who sees this version waits for the job.
        self.note_change();
        Ok(job)
    }

    /// Has every reader of this file read afresh.
    pub(super) fn note_change(&self) {
        self.disk.inodes.note_change(self.id);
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
            self.disk.inodes.note_failure(self.id, &error);
        }
        self.failure.get_or_init(|| error).clone()
    }

    /// Writes `pieces` one after another, starting at `offset`.
    pub(in crate::io) fn write(
        &self,
        offset: u64,
        pieces: &[impl Deref<Target = [u8]>],
    ) -> Result<()> {
        let written =
            self.write_to(&*self.descriptor("write")?, offset, pieces);
        self.note_change();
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
        self.note_change();
        if len == 0 {
            self.disk.inodes.forget_failure(self.id);
        }
        Ok(())
    }

    pub(super) fn commit(&self) -> Result<()> {
        self.sync(File::sync_all)?;
        let descriptor = self.descriptor("commit")?;
        let staging = descriptor.staging.as_ref();
        let committed = staging.expect("only staged files commit").commit();
        committed.map_err(|fault| fault.error_at("commit", &self.location))
    }

    pub(super) fn is_closed(&self) -> bool {
        self.descriptor.lock().unwrap().is_none()
    }

    /// Later calls do nothing.
    pub(super) fn close(&self) {
        let descriptor = self.descriptor.lock().unwrap().take();
        drop(descriptor);
    }

    pub(super) fn close_later(self: &Arc<Self>) {
        // Dropping the job makes it background work.
        self.start(Runner::Pool, FileJob::Close, |file| {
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

/// One read at `offset`, as large as the room that `bytes` has left.
pub(in crate::io) fn read_into(
    file: &File,
    offset: u64,
    bytes: &mut Vec<u8>,
) -> io::Result<usize> {
    Ok(retry_on_intr(|| pread(file, spare_capacity(bytes), offset))?)
}

/// One read of at most `len` bytes at `offset`.
pub(in crate::io) fn read_chunk(
    file: &File,
    offset: u64,
    len: u64,
) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len as usize);
    read_into(file, offset, &mut bytes)?;
    bytes.truncate(len as usize);
    Ok(bytes)
}
