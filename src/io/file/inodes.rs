//! What a disk knows of a file under whatever name it has: when its content
//! changes, and whether a write to it failed with nobody told.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use crate::mounts::stat::{FileId, Stat};
use crate::names::Error;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, Ordering::SeqCst};

#[derive(Default)]
pub(in crate::io) struct Inodes {
    open: Arc<OpenInodes>,
    /// Taken before `open`.
    torn: Mutex<BTreeMap<FileId, Vec<Tear>>>,
}

type OpenInodes = Mutex<BTreeMap<FileId, Weak<Inode>>>;

pub(super) struct Inode {
    pub(super) id: FileId,
    /// Moves when a change is accepted, which tells readers to read again.
    version: AtomicU64,
    /// Moves when one is made.
    changes_made: AtomicU64,
    table: Arc<OpenInodes>,
}

/// A failed write, and the state that it left the file in.
struct Tear {
    error: Error,
    inode: Arc<Inode>,
    changes_made: u64,
    stamp: Option<(u64, SystemTime)>,
}

impl Inodes {
    pub(super) fn get(&self, id: FileId) -> Arc<Inode> {
        let mut open = self.open.lock().unwrap();
        let entry = open.entry(id).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let inode = Arc::new(Inode {
                id,
                version: AtomicU64::new(0),
                changes_made: AtomicU64::new(0),
                table: self.open.clone(),
            });
            *entry = Arc::downgrade(&inode);
            inode
        })
    }

    /// Says that the file has been written by path.
    pub(in crate::io) fn note_change(&self, id: FileId) {
        let inode = self.open.lock().unwrap().get(&id).and_then(Weak::upgrade);
        inode.inspect(|inode| _ = inode.note_accepted());
    }

    pub(in crate::io) fn note_tear(
        &self,
        file: &File,
        id: FileId,
        error: &Error,
    ) {
        let (inode, error) = (self.get(id), error.clone());
        let changes_made = inode.changes_made.load(SeqCst);
        let stamp = Stat::of(file).ok().as_ref().map(stamp);
        let mut torn = self.torn.lock().unwrap();
        if torn.len().is_power_of_two() {
            torn.retain(|_, tears| tears.iter().any(|t| !t.error.was_heard()));
        }
        let tear = Tear { error, inode, changes_made, stamp };
        torn.entry(id).or_default().push(tear);
    }

    /// Says that the file is new, emptied or removed.
    pub(in crate::io) fn forget_tears(&self, id: FileId) {
        self.torn.lock().unwrap().remove(&id);
    }

    /// The failure that makes this file less than its writer believes.
    pub(in crate::io) fn unheard_tear(&self, file: &Stat) -> Option<Error> {
        let torn = self.torn.lock().unwrap();
        let mut tears = torn.get(&file.id)?.iter();
        let tear = tears.find(|tear| {
            let was_rewritten_by_another = tear.changes_made
                == tear.inode.changes_made.load(SeqCst)
                && tear.stamp.is_some_and(|then| then != stamp(file));
            !tear.error.was_heard() && !was_rewritten_by_another
        });
        Some(tear?.error.clone())
    }

    pub(in crate::io) fn has_unheard_tears(&self) -> bool {
        let torn = self.torn.lock().unwrap();
        torn.values().flatten().any(|tear| !tear.error.was_heard())
    }
}

fn stamp(file: &Stat) -> (u64, SystemTime) {
    (file.metadata.len(), file.metadata.modified())
}

impl Inode {
    pub(super) fn version(&self) -> u64 {
        self.version.load(SeqCst)
    }

    /// Gives the new version.
    pub(super) fn note_accepted(&self) -> u64 {
        self.version.fetch_add(1, SeqCst) + 1
    }

    pub(super) fn note_made(&self) {
        self.changes_made.fetch_add(1, SeqCst);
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
