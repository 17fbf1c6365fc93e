//! Intent: the U.2s that the control plane wants, ordered by generation.

use std::collections::BTreeMap;

use super::IntentError;
use crate::names::{DiskId, DiskSpec, Generation};

const MAX_DISKS: usize = 1024;

#[derive(PartialEq)]
pub(super) struct Intent {
    pub(super) generation: Generation,
    pub(super) disks: BTreeMap<DiskId, DiskSpec>,
}

impl Intent {
    pub(super) fn new(
        generation: Generation,
        listed: impl IntoIterator<Item = DiskSpec>,
    ) -> Result<Self, IntentError> {
        let mut disks = BTreeMap::new();
        for disk in listed {
            if disks.len() == MAX_DISKS {
                return Err(IntentError::TooManyDisks { limit: MAX_DISKS });
            } else if !disk.is_u2() {
                return Err(IntentError::NotU2(disk.id()));
            } else if let Some(twin) = disks.insert(disk.id(), disk) {
                return Err(IntentError::DuplicateId(twin.id()));
            }
        }
        Ok(Self { generation, disks })
    }

    /// This generation, if it wants exactly `spec`.
    pub(super) fn wanting(&self, spec: &DiskSpec) -> Option<Generation> {
        (self.disks.get(&spec.id()) == Some(spec)).then_some(self.generation)
    }
}
