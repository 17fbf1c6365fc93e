//! An open file's descriptor, shared by its handle, its jobs and the fence.

use std::fs::{File, FileTimes};
use std::io::{self, IoSlice, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use rustix::io::{pread, pwritev, retry_on_intr};
use slog::error;

use super::FileHandle;
use super::inodes::Inode;
use super::write_queue::WriteQueue;
use crate::count::{Revoke, Ticket};
use crate::io::sched::{Key, Lineage};
use crate::io::staging::{self, Staging};
use crate::io::{Disk, Job, Order, Permit, Runner};
use crate::mounts::stat::Stat;
use crate::names::{Error, ErrorKind, Fault, Location, Result};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub(crate) struct OpenFile {
    pub(in crate::io) disk: Arc<Disk>,
    pub(super) location: Location,
    pub(super) inode: Arc<Inode>,
    pub(super) queue: WriteQueue,
    pub(super) appends: bool,
    /// The path that its jobs are ordered by.
    lineage: Lineage,
    is_temporary: bool,
    unlinks_before_open: u64,
    /// Each call takes a share, so the lock is never held across one.
    descriptor: Mutex<Option<Arc<Descriptor>>>,
    /// The first write or sync to fail. It is never cleared (invariant 7).
    failure: OnceLock<Error>,
    is_fenced: AtomicBool,
}

/// Fields drop in order, so the ticket outlives the rest (invariant 4).
struct Descriptor {
    file: File,
    staging: Option<Box<Staging>>,
    _ticket: Ticket,
}

/// How a file relates to the path that it was opened by.
pub(in crate::io) enum Naming {
    Plain,
    Appended,
    Staged(Box<Staging>),
    Anonymous,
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
    /// Counts a file that `permit`'s operation has opened, and gives its handle.
    pub(in crate::io) fn register(
        permit: &Permit,
        file: File,
        stat: &Stat,
        naming: Naming,
    ) -> Result<FileHandle, Fault> {
        let (disk, location) = (permit.disk.clone(), permit.location.clone());
        let temporary = match naming {
            Naming::Plain | Naming::Appended => None,
            Naming::Staged(_) => location.parent(),
            Naming::Anonymous => Some(location.clone()),
        };
        let temporary = temporary.map(|dir| staging::stand_in(&dir, stat.id));
        let open = Arc::new(Self {
            inode: disk.inodes.get(stat.id),
            queue: WriteQueue::default(),
            appends: matches!(naming, Naming::Appended),
            lineage: Lineage::new(temporary.as_ref().unwrap_or(&location)),
            is_temporary: temporary.is_some(),
            unlinks_before_open: permit.unlinks_before,
            descriptor: Mutex::new(None),
            failure: OnceLock::new(),
            is_fenced: AtomicBool::new(false),
            disk,
            location,
        });
        let staging = match naming {
            Naming::Staged(staging) => Some(staging),
            _ => None,
        };
        // Locked first, so a fence that sees the ticket finds the descriptor.
        let mut descriptor = open.descriptor.lock().unwrap();
        let ticket = permit.ticket.for_file(Arc::downgrade(&open) as Weak<_>)?;
        let slot = ticket.slot();
        *descriptor =
            Some(Arc::new(Descriptor { file, staging, _ticket: ticket }));
        drop(descriptor);
        Ok(FileHandle::new(open, slot))
    }

    /// A file's jobs run one at a time, and after earlier changes to it that
    /// were made through another handle or by path.
    pub(super) fn order(&self, how: FileJob) -> Order {
        let (path, dataset) = (&self.lineage, self.lineage.dataset());
        let handle = Key::Handle(std::ptr::from_ref(self).addr());
        let file = Key::File(self.inode.id);
        let has_work = how != FileJob::Close || self.queue.is_busy();

        let mut order = match how {
            FileJob::Commit => Order::unlinks(&self.location).changing(path),
            FileJob::Read => Order::default().reading(path),
            _ if has_work => Order::default().changing(path),
            _ => Order::default().affecting(path),
        };
        if has_work {
            order = order.awaiting(file);
        }
        // Anyone may have renamed the file, to a name that is being written.
        if has_work && !self.is_temporary {
            order = order.awaiting(Key::Content(dataset));
        }
        if how != FileJob::Read {
            order = order.marking(file).marking(Key::AnyFile);
        }
        // Writes may be slow, so a close behind them holds up the rest of the
        // dataset only if it is likely to free space.
        if how == FileJob::Close && (!has_work || self.may_be_unlinked()) {
            order = order.marking(Key::Closing(dataset));
        }
        order.awaiting(handle).marking(handle)
    }

    pub(super) fn start<T: Send + 'static>(
        self: &Arc<Self>,
        runner: Runner,
        how: FileJob,
        work: impl Fn(&Self) -> Result<T> + Send + 'static,
    ) -> Job<T> {
        let file = self.clone();
        Job::start(&self.disk, runner, self.order(how), move |_| work(&file))
    }

    /// Writes `pieces` one after another, starting at `offset`.
    pub(super) fn write_pieces(
        &self,
        mut offset: u64,
        pieces: &[Bytes],
    ) -> Result<()> {
        self.check("write")?;
        let pieces = pieces.iter().filter(|piece| !piece.is_empty());
        let mut slices: Vec<_> = pieces.map(|p| IoSlice::new(p)).collect();
        let written = self.store("write", |file| {
            let mut rest = &mut slices[..];
            while !rest.is_empty() {
                match retry_on_intr(|| pwritev(file, rest, offset))? {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    len => {
                        IoSlice::advance_slices(&mut rest, len);
                        offset += len as u64;
                    }
                }
            }
            Ok(())
        });
        self.inode.note_accepted();
        written
    }

    fn may_be_unlinked(&self) -> bool {
        self.is_temporary
            || self.disk.turns.unlinks() != self.unlinks_before_open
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
        self.check(action)?;
        call(&self.descriptor(action)?.file).map_err(|error| {
            Fault::from(error).error_at(action, &self.location)
        })
    }

    /// Makes a system call whose failure loses bytes, and so is for good.
    fn store(
        &self,
        action: &'static str,
        call: impl FnOnce(&File) -> io::Result<()>,
    ) -> Result<()> {
        let file = &self.descriptor(action)?.file;
        let stored = call(file);
        self.inode.note_made();
        stored.map_err(|error| {
            let error = Fault::from(error).error_at(action, &self.location);
            if !self.is_temporary {
                self.disk.inodes.note_tear(file, self.inode.id, &error);
            }
            self.failure.get_or_init(|| error).clone()
        })
    }

    pub(in crate::io) fn write_at(&self, at: u64, bytes: &[u8]) -> Result<()> {
        // Bytes after a gap would pass for a whole file.
        self.failure.get().cloned().map_or(Ok(()), Err)?;
        // On illumos a positioned write ignores `O_APPEND`.
        self.store("write", |mut file| match self.appends {
            true => file.write_all(bytes),
            false => file.write_all_at(bytes, at),
        })
    }

    /// Writes bytes from the queue, even after a fence. Their caller may be
    /// long gone.
    pub(super) fn write_accepted(&self, at: u64, bytes: &[u8]) {
        if self.failure.get().is_none()
            && let Err(error) = self.write_at(at, bytes)
        {
            error!(self.disk.log, "accepted bytes were not written";
                "error" => error);
        }
    }

    pub(crate) fn sync(&self, sync: fn(&File) -> io::Result<()>) -> Result<()> {
        self.check("sync")?;
        self.store("sync", sync)
    }

    pub(crate) fn set_len(&self, len: u64) -> Result<()> {
        self.call("set the length of", |file| file.set_len(len))?;
        self.inode.note_made();
        self.inode.note_accepted();
        if len == 0 {
            self.disk.inodes.forget_tears(self.inode.id);
        }
        Ok(())
    }

    pub(crate) fn set_times(&self, times: FileTimes) -> Result<()> {
        // Or a torn file would seem to have been rewritten by another program.
        self.inode.note_made();
        self.call("set the times of", |file| file.set_times(times))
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
        // A fence can get in between a write's being accepted and its job.
        while self.write_next_batch() {}
        let descriptor = self.descriptor.lock().unwrap().take();
        drop(descriptor);
    }

    pub(super) fn close_later(self: Arc<Self>) {
        let disk = self.disk.clone();
        disk.turns.submit(self.order(FileJob::Close), move |_| self.close());
    }

    fn descriptor(&self, action: &'static str) -> Result<Arc<Descriptor>> {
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
