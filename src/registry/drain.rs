//! The progress of a disk, or one of its datasets, towards a proof.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use slog::{Logger, o};

use super::{AuditReport, ReleaseError};
use crate::count::Holder;
use crate::io::Disk;
use crate::names::DatasetName;
use crate::sync::{Mutex, MutexGuard};

pub(super) struct Drain {
    pub(super) disk: Arc<Disk>,
    /// `None` for the whole disk.
    pub(super) dataset: Option<DatasetName>,
    pub(super) log: Logger,
    pub(super) started: Instant,
    pub(super) since: SystemTime,
    /// Changes only with the registry locked for writing, except that proofs
    /// are counted with it locked for reading.
    stage: Mutex<Stage>,
}

pub(super) enum Stage {
    /// For holders, recovery or an earlier adoption.
    Waiting,
    /// With what the last scan found, or why it failed.
    Auditing(Result<Vec<Holder>, String>),
    Done {
        audit: AuditReport,
        at: SystemTime,
        proofs: usize,
        /// The dataset is gone, so the last proof takes the record with it.
        destroyed: bool,
        /// Why there will be no more proofs (invariant 9).
        void: Option<ReleaseError>,
    },
    /// Put back into use before it was done.
    Cancelled,
}

impl Drain {
    pub(super) fn new(disk: &Arc<Disk>, dataset: Option<DatasetName>) -> Self {
        let log = match &dataset {
            Some(name) => disk.log.new(o!("dataset" => name.to_string())),
            None => disk.log.clone(),
        };
        Self {
            disk: disk.clone(),
            dataset,
            log,
            started: Instant::now(),
            since: SystemTime::now(),
            stage: Mutex::new(Stage::Waiting),
        }
    }

    pub(super) fn stage(&self) -> MutexGuard<'_, Stage> {
        self.stage.lock().unwrap()
    }

    pub(super) fn is_finished(&self) -> bool {
        matches!(*self.stage(), Stage::Done { .. } | Stage::Cancelled)
    }

    pub(super) fn gives_proofs(&self) -> bool {
        matches!(*self.stage(), Stage::Done { void: None, .. })
    }

    pub(super) fn has_proofs(&self) -> bool {
        matches!(*self.stage(), Stage::Done { proofs: 1.., .. })
    }

    pub(super) fn finish(&self, audit: AuditReport) {
        let at = SystemTime::now();
        *self.stage() =
            Stage::Done { audit, at, proofs: 0, destroyed: false, void: None };
    }

    /// Ensures that no proof is given from now on.
    pub(super) fn void(&self, why: ReleaseError) {
        match &mut *self.stage() {
            Stage::Done { void, .. } => _ = void.get_or_insert(why),
            unfinished => *unfinished = Stage::Cancelled,
        }
    }

    /// Counts a new proof, if the drain is over.
    pub(super) fn add_proof(
        &self,
    ) -> Option<Result<AuditReport, ReleaseError>> {
        match &mut *self.stage() {
            Stage::Waiting | Stage::Auditing(_) => None,
            Stage::Cancelled => Some(Err(ReleaseError::BackInUse)),
            Stage::Done { void: Some(why), .. } => Some(Err(why.clone())),
            Stage::Done { audit, proofs, .. } => {
                *proofs += 1;
                Some(Ok(audit.clone()))
            }
        }
    }

    pub(super) fn mark_destroyed(&self) {
        if let Stage::Done { destroyed, .. } = &mut *self.stage() {
            *destroyed = true;
        }
    }

    pub(super) fn is_destroyed(&self) -> bool {
        matches!(*self.stage(), Stage::Done { destroyed: true, proofs: 0, .. })
    }

    pub(super) fn remove_proof(&self) {
        if let Stage::Done { proofs, .. } = &mut *self.stage() {
            *proofs -= 1;
        }
    }
}
