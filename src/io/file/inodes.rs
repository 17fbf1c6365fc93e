//! What a disk knows of a file under whatever name it has: when its content
//! changes, and whether a write to it failed with no caller told.

use std::collections::HashMap;
use std::sync::Arc;

use crate::mounts::stat::FileId;
use crate::names::Error;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, Ordering::SeqCst};

#[derive(Default)]
pub(in crate::io) struct Inodes(Mutex<HashMap<FileId, Arc<Inode>>>);

#[derive(Default)]
pub(in crate::io) struct Inode {
    /// A count of changes, which tells a reader that its buffer is out of date.
    pub(super) version: AtomicU64,
    failure: Mutex<Option<Error>>,
}

impl Inodes {
    /// The file's record, which lasts while it is held or has a failure to give.
    pub(in crate::io) fn get(&self, id: FileId) -> Arc<Inode> {
        let mut inodes = self.0.lock().unwrap();
        if inodes.len() == inodes.capacity() {
            inodes.retain(|_, inode| {
                Arc::strong_count(inode) > 1 || inode.failure().is_some()
            });
            // Doubling the capacity makes this sweep amortised O(1).
            let kept = inodes.len();
            inodes.reserve(kept);
        }
        inodes.entry(id).or_default().clone()
    }

    /// Records that the file is new, emptied or removed. Its number may be given
    /// to another file, which must not inherit its failure.
    pub(in crate::io) fn forget_failure(&self, id: FileId) {
        if let Some(inode) = self.0.lock().unwrap().get(&id) {
            *inode.failure.lock().unwrap() = None;
        }
    }
}

impl Inode {
    /// Has every reader of this file read afresh.
    pub(in crate::io) fn note_change(&self) {
        self.version.fetch_add(1, SeqCst);
    }

    pub(in crate::io) fn note_failure(&self, error: &Error) {
        let mut failure = self.failure.lock().unwrap();
        if failure.as_ref().is_none_or(Error::was_received) {
            *failure = Some(error.clone());
        }
    }

    /// The file's first write error that no caller has received.
    pub(in crate::io) fn failure(&self) -> Option<Error> {
        self.failure.lock().unwrap().clone().filter(|e| !e.was_received())
    }
}
