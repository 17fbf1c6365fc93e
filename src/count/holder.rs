//! The gate's records of who holds a disk, and with what.

use std::panic;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::datasets::Cover;
use crate::names::{DatasetName, Location};

/// Finds a holder's record. A fence can free its slot for another holder, so the
/// serial number is checked too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HolderId {
    pub(super) slot: usize,
    pub(super) serial: u64,
}

/// Who asked to hold the disk, where and when.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(super) consumer: Arc<str>,
    pub(super) call_site: &'static panic::Location<'static>,
    pub(super) since: Instant,
}

impl Origin {
    #[track_caller]
    pub(crate) fn here(consumer: Arc<str>) -> Self {
        let call_site = panic::Location::caller();
        Self { consumer, call_site, since: Instant::now() }
    }

    /// The same call site, as of now.
    pub(crate) fn renewed(&self) -> Self {
        Self { since: Instant::now(), ..self.clone() }
    }

    pub(crate) fn consumer(&self) -> Arc<str> {
        self.consumer.clone()
    }
}

/// What a [`Hold`](super::Hold) stands for.
#[derive(Clone)]
pub(crate) enum Use {
    Claim { key: Arc<str>, location: Location, handles: Arc<AtomicUsize> },
    Command { program: String },
    RealPath(Location),
}

/// An open file that a fence can close without its holder's help.
pub(crate) trait Revoke: Send + Sync {
    /// Refuses further use and starts to close. Must not block.
    fn revoke(self: Arc<Self>);
}

/// The part of a record that only a claim, command or real path has.
pub(super) struct External {
    pub(super) what: Use,
    pub(super) pid: Option<u32>,
    pub(super) covers: Vec<Cover>,
}

pub(super) struct HolderRecord {
    pub(super) serial: u64,
    pub(super) origin: Origin,
    pub(super) purpose: Option<Arc<str>>,
    /// A lease has none. It is boxed to keep that common record small.
    pub(super) external: Option<Box<External>>,
    /// False once the holder has let go or been fenced. The record stays for as
    /// long as it has operations or open files.
    pub(super) held: bool,
    /// The number of its operations and open files.
    pub(super) guards: usize,
}

impl HolderRecord {
    /// The datasets that the holder itself uses, apart from its operations and
    /// open files. A lease uses none.
    pub(super) fn covers(&self) -> &[Cover] {
        self.external.as_ref().map_or(&[], |external| &external.covers)
    }
}

pub(super) enum Activity {
    Operation { action: &'static str, since: Instant },
    OpenFile(Weak<dyn Revoke>),
}

/// One operation in flight, or one open file.
pub(super) struct WorkRecord {
    pub(super) holder: usize,
    pub(super) location: Location,
    pub(super) activity: Activity,
    pub(super) fenced: bool,
}

impl WorkRecord {
    /// Whether the work is on the disk at all, or else within `dataset`.
    pub(super) fn is_within(&self, dataset: Option<&DatasetName>) -> bool {
        dataset.is_none_or(|name| {
            self.location.enclosing_dataset().is_within(name)
        })
    }
}
