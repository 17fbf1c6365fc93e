//! One stay of one disk, from when it is first known to when it is
//! relinquished.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ReleaseCause;
use super::drain::Drain;
use crate::io::Disk;
use crate::names::{DatasetName, DiskSpec, Generation};

pub(super) type Releasing = (ReleaseCause, Arc<Drain>);

pub(super) struct Adoption {
    /// Tells a pulled disk's return from its first stay, which has the same
    /// gate.
    pub(super) number: u64,
    pub(super) disk: Arc<Disk>,
    /// The owner has adopted the disk, and has not since lost or removed it.
    /// On a disk that is releasing, this means that it is coming back.
    pub(super) present: bool,
    /// And not lost since. Otherwise its audit may have had no pool to look
    /// at.
    pub(super) was_adopted: bool,
    /// The control plane does not want it. This is never undone.
    pub(super) removed: bool,
    /// Generations can be skipped, so all that is known of a removal is that
    /// it came after this.
    pub(super) last_wanted: Option<Generation>,
    pub(super) release: Option<Releasing>,
    pub(super) withdrawals: BTreeMap<DatasetName, Arc<Drain>>,
}

impl Adoption {
    pub(super) fn spec(&self) -> &DiskSpec {
        &self.disk.spec
    }

    /// In use, or waiting to be.
    pub(super) fn is_live(&self) -> bool {
        self.release.is_none() || self.present
    }

    pub(super) fn release_drain(&self) -> Option<&Arc<Drain>> {
        self.release.as_ref().map(|(_, drain)| drain)
    }

    pub(super) fn drains(&self) -> impl Iterator<Item = &Arc<Drain>> {
        self.release_drain().into_iter().chain(self.withdrawals.values())
    }

    pub(super) fn has_proofs(&self) -> bool {
        self.drains().any(|drain| drain.has_proofs())
    }
}
