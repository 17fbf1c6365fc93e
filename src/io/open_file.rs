//! An open file's descriptor, shared by its handle, its jobs and the fence.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock, Weak};

use rustix::buffer::spare_capacity;
use rustix::io::{pread, retry_on_intr};
use slog::error;

use super::staging::Staging;
use super::stat::Stat;
use super::write_queue::WriteQueue;
use super::{Access, Disk, FileHandle, Metadata, Order, Runner};
use crate::count::{Revoke, Ticket};
use crate::names::{Error, ErrorKind, Fault, Location, Result};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, Ordering};

const SMALL_FILE: u64 = 64 * 1024;

pub(crate) struct OpenFile {
    pub(super) disk: Arc<Disk>,
    pub(super) location: Location,
    pub(super) queue: Arc<WriteQueue>,
    pub(super) appends: bool,
    len_at_open: u64,
    is_staged: bool,
    /// Held across system calls, so never taken on a runtime's thread.
    descriptor: Mutex<Option<Descriptor>>,
    /// The first write or sync to fail. It is never cleared (invariant 7).
    failure: OnceLock<Error>,
    fenced: AtomicBool,
    closed: AtomicBool,
}

/// Fields drop in order, so the ticket outlives the rest (invariant 4).
struct Descriptor {
    file: File,
    staging: Option<Staging>,
    _ticket: Ticket,
}

impl OpenFile {
    /// Gives a file that `access` has opened a ticket and a handle.
    pub(super) fn count(
        access: &Access,
        file: File,
        stat: &Stat,
        appends: bool,
        staging: Option<Staging>,
    ) -> Result<FileHandle, Fault> {
        let open = Arc::new(Self {
            disk: access.disk.clone(),
            location: access.location.clone(),
            queue: access.disk.write_queues.for_file(stat.id),
            appends,
            len_at_open: stat.metadata.len(),
            is_staged: staging.is_some(),
            descriptor: Mutex::new(None),
            failure: OnceLock::new(),
            fenced: AtomicBool::new(false),
            closed: AtomicBool::new(false),
        });
        // Locked first, so a fence that sees the ticket finds the descriptor.
        let mut descriptor = open.descriptor.lock().unwrap();
        let ticket = access.ticket.for_file(Arc::downgrade(&open) as Weak<_>)?;
        let slot = ticket.slot();
        *descriptor = Some(Descriptor { file, staging, _ticket: ticket });
        drop(descriptor);
        Ok(FileHandle::new(open, slot))
    }

    /// Refuses a file that has failed or been fenced. Does not block.
    pub(super) fn check(&self, action: &'static str) -> Result<()> {
        if let Some(failure) = self.failure.get() {
            Err(failure.clone())
        } else if self.fenced.load(Ordering::SeqCst) {
            Err(ErrorKind::Fenced.at(action, &self.location))
        } else {
            Ok(())
        }
    }

    /// How much to read at `offset` before knowing what the caller wants. A
    /// small file is usually read whole, and one byte more finds its end.
    pub(super) fn first_read(&self, offset: u64) -> usize {
        match (offset, self.len_at_open) {
            (0, len @ ..=SMALL_FILE) => len as usize + 1,
            _ => 0,
        }
    }

    pub(super) fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        self.when_settled("read", |open| {
            Ok(retry_on_intr(|| pread(&open.file, &mut *out, offset))?)
        })
    }

    /// Fills `bytes` to its capacity, and says whether the file ended first.
    pub(super) fn fill(
        &self,
        offset: u64,
        bytes: &mut Vec<u8>,
    ) -> Result<bool> {
        self.when_settled("read", |open| Ok(fill(&open.file, offset, bytes)?))
    }

    /// Writes on this thread, after whatever is queued.
    pub(super) fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.queue.write_batch();
        self.check("write")?;
        let written = self.write(offset, bytes);
        self.queue.note_change();
        written
    }

    /// Writes bytes from the queue. Their caller may be long gone.
    pub(super) fn write_accepted(&self, offset: u64, bytes: &[u8]) {
        if self.failure.get().is_none()
            && let Err(error) = self.write(offset, bytes)
        {
            error!(self.disk.log, "accepted bytes were not written";
                "error" => %error);
        }
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.with_descriptor("write", |open| {
            // On illumos a positioned write ignores `O_APPEND`.
            let written = match self.appends {
                true => open.file.write_all(bytes),
                false => open.file.write_all_at(bytes, offset),
            };
            written.map_err(|error| self.fail("write", error))
        })
    }

    pub(super) fn flush(&self) -> Result<()> {
        self.queue.settle();
        self.check("flush")
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.flush()?;
        self.with_descriptor("sync", |open| {
            // A sync that failed while this one waited took the error with it.
            self.check("sync")?;
            open.file.sync_all().map_err(|error| self.fail("sync", error))
        })
    }

    pub(crate) fn metadata(&self) -> Result<Metadata> {
        self.when_settled("stat", |open| Ok(Stat::of(&open.file)?.metadata))
    }

    pub(super) fn commit(&self) -> Result<()> {
        self.sync()?;
        self.when_settled("commit", |open| {
            open.staging.as_mut().expect("only staged files commit").commit()
        })
    }

    /// Writes what was accepted, then closes. Later calls do nothing.
    pub(super) fn close(&self) {
        self.queue.write_batch();
        // Dropped under the lock, so a second caller waits for the first.
        *self.descriptor.lock().unwrap() = None;
        self.closed.store(true, Ordering::SeqCst);
    }

    /// Closes once the jobs already started on the file have run.
    pub(super) fn close_in_turn(self: &Arc<Self>, runner: Runner) {
        if self.closed.load(Ordering::SeqCst) {
            return;
        }
        let staged_in =
            self.is_staged.then(|| self.location.parent()).flatten();
        let order = staged_in
            .map(Order::changes_temporaries)
            .unwrap_or_default()
            .closing(self);
        if runner == Runner::Caller {
            self.disk.io.await_turn(&order);
            return self.close();
        }
        let file = self.clone();
        self.disk.io.submit(order, move || file.close());
    }

    fn fail(&self, action: &'static str, error: std::io::Error) -> Error {
        let error = Fault::from(error).at(action, &self.location);
        self.failure.get_or_init(|| error).clone()
    }

    fn when_settled<T>(
        &self,
        action: &'static str,
        work: impl FnOnce(&mut Descriptor) -> Result<T, Fault>,
    ) -> Result<T> {
        self.queue.settle();
        self.check(action)?;
        self.with_descriptor(action, |open| {
            work(open).map_err(|fault| fault.at(action, &self.location))
        })
    }

    fn with_descriptor<T>(
        &self,
        action: &'static str,
        work: impl FnOnce(&mut Descriptor) -> Result<T>,
    ) -> Result<T> {
        match &mut *self.descriptor.lock().unwrap() {
            Some(open) => work(open),
            None => Err(ErrorKind::Fenced.at(action, &self.location)),
        }
    }
}

impl Revoke for OpenFile {
    fn revoke(self: Arc<Self>) {
        self.fenced.store(true, Ordering::SeqCst);
        self.close_in_turn(Runner::Pool);
    }
}

/// Fills `bytes` to its capacity, and says whether the file ended first.
pub(super) fn fill(
    file: &File,
    offset: u64,
    bytes: &mut Vec<u8>,
) -> std::io::Result<bool> {
    bytes.clear();
    while bytes.len() < bytes.capacity() {
        let at = offset + bytes.len() as u64;
        match retry_on_intr(|| pread(file, spare_capacity(bytes), at)) {
            Ok(0) => return Ok(true),
            Ok(_) => {}
            Err(errno) if bytes.is_empty() => return Err(errno.into()),
            // The caller gets the good bytes now, and the error with the next.
            Err(_) => break,
        }
    }
    Ok(false)
}
