//! What a disk knows of a file under whatever name it has: when its content
//! changes, and whether a write to it failed with no caller told.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use crate::mounts::stat::FileId;
use crate::names::{Error, Result};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, Ordering::SeqCst};

#[derive(Default)]
pub(in crate::io) struct Inodes {
    open: Arc<OpenInodes>,
    /// The first write error on each file that no caller has received. An entry
    /// stops counting once a caller receives it.
    failures: Mutex<BTreeMap<FileId, Error>>,
}

type OpenInodes = Mutex<BTreeMap<FileId, Weak<Inode>>>;

/// Shared by every open file with this id.
pub(super) struct Inode {
    pub(super) id: FileId,
    /// Counts changes, so that a reader knows when its buffer is out of date.
    version: AtomicU64,
    table: Arc<OpenInodes>,
}

impl Inodes {
    pub(super) fn get(&self, id: FileId) -> Arc<Inode> {
        let mut open = self.open.lock().unwrap();
        let entry = open.entry(id).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let (version, table) = (AtomicU64::new(0), self.open.clone());
            let inode = Arc::new(Inode { id, version, table });
            *entry = Arc::downgrade(&inode);
            inode
        })
    }

    /// Records that the file has been written by path.
    pub(in crate::io) fn note_change(&self, id: FileId) {
        let inode = self.open.lock().unwrap().get(&id).and_then(Weak::upgrade);
        inode.inspect(|inode| inode.note_change());
    }

    pub(in crate::io) fn note_failure(&self, id: FileId, error: &Error) {
        let mut failures = self.failures.lock().unwrap();
        if failures.len().is_power_of_two() {
            failures.retain(|_, earlier| !earlier.was_heard());
        }
        if failures.get(&id).is_none_or(Error::was_heard) {
            failures.insert(id, error.clone());
        }
    }

    /// Records that the file is new, emptied or removed.
    pub(in crate::io) fn forget_failure(&self, id: FileId) {
        self.failures.lock().unwrap().remove(&id);
    }

    /// Fails with the file's write error, if no caller has received that yet.
    pub(in crate::io) fn check_failure(&self, id: FileId) -> Result<()> {
        match self.failures.lock().unwrap().get(&id) {
            Some(error) if !error.was_heard() => Err(error.clone()),
            _ => Ok(()),
        }
    }
}

impl Inode {
    pub(super) fn version(&self) -> u64 {
        self.version.load(SeqCst)
    }

    pub(super) fn note_change(&self) {
        self.version.fetch_add(1, SeqCst);
    }
}

impl Drop for Inode {
    fn drop(&mut self) {
        let mut table = self.table.lock().unwrap();
        // The file may have been opened again since, with a new entry.
        if table.get(&self.id).is_some_and(|inode| inode.strong_count() == 0) {
            table.remove(&self.id);
        }
    }
}
