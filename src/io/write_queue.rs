//! Bytes that have been accepted and not yet written (invariant 7).
//!
//! A queue belongs to the inode, so it orders the writes of every handle on a
//! file, and any operation can find it, even after a rename. One that needs the
//! bytes writes them out itself and never waits for a queued job.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::task::Waker;

use super::open_file::OpenFile;
use super::stat::{FileId, Stat};
use super::{Disk, Order};
use crate::names::{Fault, Result};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, Ordering};

/// One batch fills while another is written, so a file takes twice this.
const MAX_BATCH_BYTES: usize = 384 * 1024;
const MAX_BATCH_RUNS: usize = 1024;

/// The queues of the files open on one disk.
#[derive(Default)]
pub(super) struct WriteQueues {
    by_file: Mutex<BTreeMap<FileId, Weak<WriteQueue>>>,
    batches_written: AtomicU64,
}

pub(super) struct WriteQueue {
    id: FileId,
    all: Arc<WriteQueues>,
    /// Changes with the file's content, which tells readers to read again.
    version: AtomicU64,
    /// Held across system calls, and taken before `filling`.
    writing: Mutex<Batch>,
    filling: Mutex<Filling>,
}

#[derive(Default)]
struct Filling {
    batch: Batch,
    has_job: bool,
    waiting_for_room: Vec<Waker>,
}

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    runs: Vec<Run>,
}

/// Consecutive bytes of a batch that make one system call.
struct Run {
    file: Arc<OpenFile>,
    offset: u64,
    len: usize,
}

impl WriteQueues {
    pub(super) fn for_file(self: &Arc<Self>, id: FileId) -> Arc<WriteQueue> {
        let mut by_file = self.by_file.lock().unwrap();
        let entry = by_file.entry(id).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let queue = Arc::new(WriteQueue {
                id,
                all: self.clone(),
                version: AtomicU64::new(0),
                writing: Mutex::default(),
                filling: Mutex::default(),
            });
            *entry = Arc::downgrade(&queue);
            queue
        })
    }

    pub(super) fn settle(&self, id: FileId) {
        if let Some(queue) = self.find(id) {
            queue.settle();
        }
    }

    pub(super) fn settle_all(&self) {
        let by_file = self.by_file.lock().unwrap();
        let queues: Vec<_> =
            by_file.values().filter_map(Weak::upgrade).collect();
        drop(by_file);
        queues.iter().for_each(|queue| queue.settle());
    }

    pub(super) fn settled(
        &self,
        stat: impl Fn() -> Result<Stat, Fault>,
    ) -> Result<Stat, Fault> {
        // The file may be written and closed between the stat and the lookup.
        let before = self.batches_written.load(Ordering::SeqCst);
        let first = stat()?;
        self.settle(first.id);
        let is_current = self.batches_written.load(Ordering::SeqCst) == before;
        if is_current { Ok(first) } else { stat() }
    }

    pub(super) fn note_change(&self, id: FileId) {
        if let Some(queue) = self.find(id) {
            queue.note_change();
        }
    }

    fn find(&self, id: FileId) -> Option<Arc<WriteQueue>> {
        self.by_file.lock().unwrap().get(&id)?.upgrade()
    }
}

impl WriteQueue {
    pub(super) fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    pub(super) fn note_change(&self) {
        self.version.fetch_add(1, Ordering::Release);
    }

    /// Takes as much of `bytes` as fits, and sees that it gets written. Taking
    /// none means that the queue is full, and `waker` will hear of room.
    pub(super) fn accept(
        self: &Arc<Self>,
        file: &Arc<OpenFile>,
        offset: u64,
        bytes: &[u8],
        waker: &Waker,
    ) -> Result<usize> {
        let mut filling = self.filling.lock().unwrap();
        // Under the lock, so a fence either refuses the bytes or writes them.
        file.check("write")?;
        let taken = filling.batch.push(file, offset, bytes);
        if taken == 0 {
            if !filling.waiting_for_room.iter().any(|w| w.will_wake(waker)) {
                filling.waiting_for_room.push(waker.clone());
            }
            return Ok(0);
        }
        self.note_change();
        if !std::mem::replace(&mut filling.has_job, true) {
            drop(filling);
            self.clone().write_in_background(&file.disk);
        }
        Ok(taken)
    }

    fn write_in_background(self: Arc<Self>, disk: &Arc<Disk>) {
        let owner = disk.clone();
        disk.io.submit(Order::default(), move || {
            loop {
                self.write_batch();
                let mut filling = self.filling.lock().unwrap();
                if filling.batch.runs.is_empty() {
                    filling.has_job = false;
                    return;
                }
                drop(filling);
                if owner.io.has_backlog() {
                    return self.write_in_background(&owner);
                }
            }
        });
    }

    /// Returns once everything accepted so far is written, or has failed.
    pub(super) fn write_batch(&self) {
        let mut batch = self.writing.lock().unwrap();
        let mut filling = self.filling.lock().unwrap();
        if filling.batch.runs.is_empty() {
            return;
        }
        std::mem::swap(&mut *batch, &mut filling.batch);
        let waiting = std::mem::take(&mut filling.waiting_for_room);
        drop(filling);
        waiting.into_iter().for_each(Waker::wake);

        let Batch { bytes, runs } = &mut *batch;
        let mut rest = bytes.as_slice();
        for run in runs.drain(..) {
            let own;
            (own, rest) = rest.split_at(run.len);
            run.file.write_accepted(run.offset, own);
        }
        bytes.clear();
        self.all.batches_written.fetch_add(1, Ordering::SeqCst);
    }

    /// Like `write_batch`, and frees the buffers unless more has come.
    pub(super) fn settle(&self) {
        self.write_batch();
        let Ok(mut spare) = self.writing.try_lock() else { return };
        let mut filling = self.filling.lock().unwrap();
        if filling.batch.runs.is_empty() {
            (*spare, filling.batch) = Default::default();
        }
    }
}

impl Drop for WriteQueue {
    fn drop(&mut self) {
        let mut by_file = self.all.by_file.lock().unwrap();
        // The file may have been opened again, with a new queue.
        if by_file.get(&self.id).is_some_and(|q| q.strong_count() == 0) {
            by_file.remove(&self.id);
        }
    }
}

impl Batch {
    fn push(
        &mut self,
        file: &Arc<OpenFile>,
        offset: u64,
        bytes: &[u8],
    ) -> usize {
        let len = bytes.len().min(MAX_BATCH_BYTES - self.bytes.len());
        if len == 0 || self.runs.len() == MAX_BATCH_RUNS {
            return 0;
        }
        match self.runs.last_mut() {
            Some(last)
                if Arc::ptr_eq(&last.file, file)
                    && (file.appends
                        || last.offset + last.len as u64 == offset) =>
            {
                last.len += len;
            }
            _ => self.runs.push(Run { file: file.clone(), offset, len }),
        }
        let needed = self.bytes.len() + len;
        if needed > self.bytes.capacity() {
            let capacity = needed.next_power_of_two().min(MAX_BATCH_BYTES);
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(&bytes[..len]);
        len
    }
}
