//! What a disk knows of a file under whatever name it has: when its content
//! changes, and whether a write to it failed with no caller told.

use std::collections::BTreeMap;

use crate::mounts::stat::FileId;
use crate::names::{Error, Result};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// A prime, so that inode numbers with a common stride still spread out.
const VERSIONS: u64 = 251;

pub(in crate::io) struct Inodes {
    /// Counts of changes, by inode number, which tell a reader that its buffer
    /// is out of date. Files that share a count only read afresh more often.
    versions: Vec<AtomicU64>,
    /// The first write error on each file that no caller has received. An entry
    /// stops counting once a caller receives it.
    failures: Mutex<BTreeMap<FileId, Error>>,
}

impl Inodes {
    pub(in crate::io) fn new() -> Self {
        let versions = (0..VERSIONS).map(|_| AtomicU64::new(0)).collect();
        Self { versions, failures: Mutex::default() }
    }

    pub(super) fn version(&self, id: FileId) -> u64 {
        self.versions[(id.inode % VERSIONS) as usize].load(SeqCst)
    }

    pub(in crate::io) fn note_change(&self, id: FileId) {
        self.versions[(id.inode % VERSIONS) as usize].fetch_add(1, SeqCst);
    }

    pub(in crate::io) fn note_failure(&self, id: FileId, error: &Error) {
        let mut failures = self.failures.lock().unwrap();
        if failures.len().is_power_of_two() {
            failures.retain(|_, earlier| !earlier.was_received());
        }
        if failures.get(&id).is_none_or(Error::was_received) {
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
            Some(error) if !error.was_received() => Err(error.clone()),
            _ => Ok(()),
        }
    }
}
