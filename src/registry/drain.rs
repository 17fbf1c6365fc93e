//! The scans that a disk, or one of its datasets, needs for a proof.
//!
//! A proof rests on a scan that began after the last fact about the pool, and
//! after the proof was asked for (invariant 10). There is one exception. When a
//! wait is cancelled, the scan that it asked for is *spare*, and the next wait
//! may use it for a short time.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::{Mutex, Notify};

use crate::audit::Findings;
use crate::names::{DatasetName, DiskId, PoolName};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// How long a cancelled wait's scan is kept for the next wait. Without this, a
/// `select!` loop that is woken often would never get its proof.
const SPARE_FOR: Duration = Duration::from_secs(1);

/// How handles, timers and scans refer to a drain. The drain may have ended
/// since, and `serial` tells it from a later drain of the same disk or dataset.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) adoption: u64,
    pub(super) disk: DiskId,
    pub(super) pool: PoolName,
    /// `None` for the whole disk.
    pub(super) dataset: Option<DatasetName>,
    pub(super) serial: u64,
    /// Wakes the waits for this drain, and no others, when one of its scans ends
    /// or it is removed.
    pub(super) changed: Arc<Notify>,
    /// Held while the pool is exported, so that a retry waits for an export that
    /// has hung, and does not start another.
    pub(super) exporting: Arc<Mutex<()>>,
}

pub(super) struct Drain {
    pub(super) target: Target,
    pub(super) started: Instant,
    pub(super) since: SystemTime,
    pub(super) proofs: usize,
    /// Whether `withdraw_dataset` asked for this. A withdrawal that only
    /// `destroy_dataset` asked for ends once it has no proofs and no destroyers.
    pub(super) is_explicit: bool,
    /// How many calls of `destroy_dataset` are under way.
    pub(super) destroyers: usize,
    /// How many scans have begun. They are numbered from 1, and run one at a
    /// time.
    begun: u64,
    running: Option<Scan>,
    due: Option<Scan>,
    last: Option<Scanned>,
    /// How long to wait before repeating a scan that found something.
    pause: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Scan {
    Routine,
    /// A wait asked for this scan. If the wait is cancelled, the scan is spare.
    AskedFor,
    /// The scan began before the last fact, so its findings will be ignored.
    Stale,
}

struct Scanned {
    number: u64,
    findings: Findings,
    /// Until when a wait that began after this scan may still use it.
    spare_until: Option<Instant>,
}

impl Drain {
    pub(super) fn new(target: Target) -> Self {
        Self {
            is_explicit: false,
            target,
            started: Instant::now(),
            since: SystemTime::now(),
            proofs: 0,
            destroyers: 0,
            begun: 0,
            running: None,
            due: Some(Scan::Routine),
            last: None,
            pause: FIRST_PAUSE,
        }
    }

    pub(super) fn findings(&self) -> Option<&Findings> {
        Some(&self.last.as_ref()?.findings)
    }

    pub(super) fn has_passed(&self) -> bool {
        self.findings().is_some_and(Findings::is_pass)
    }

    pub(super) fn is_scanning(&self) -> bool {
        self.running.is_some()
    }

    pub(super) fn is_due(&self) -> bool {
        self.due.is_some() && self.running.is_none()
    }

    /// Forgets every scan so far, the running one included.
    pub(super) fn reaudit(&mut self) {
        self.running = self.running.map(|_| Scan::Stale);
        self.due = Some(Scan::Routine);
        (self.last, self.pause) = (None, FIRST_PAUSE);
    }

    /// The number of the first scan to begin after now.
    pub(super) fn next_scan(&self) -> u64 {
        self.begun + 1
    }

    /// What scan `first` or a later one found. If none has reported or is
    /// running, this makes one due.
    pub(super) fn ask(&mut self, first: u64) -> Option<&Findings> {
        let last = self.last.as_ref().filter(|last| {
            last.number >= first
                || last.spare_until.is_some_and(|until| Instant::now() < until)
        });
        let is_coming = self.begun >= first
            && self.running.is_some_and(|scan| scan != Scan::Stale);
        if last.is_none() && !is_coming {
            self.due = Some(Scan::AskedFor);
        }
        Some(&last?.findings)
    }

    pub(super) fn add_proof(&mut self) {
        self.proofs += 1;
        self.forget_spare();
    }

    /// No later wait may use a scan that has been asked for so far.
    pub(super) fn forget_spare(&mut self) {
        self.last.iter_mut().for_each(|last| last.spare_until = None);
        for scan in self.running.iter_mut().chain(&mut self.due) {
            if *scan == Scan::AskedFor {
                *scan = Scan::Routine;
            }
        }
    }

    pub(super) fn begin_scan(&mut self) {
        self.running = self.due.take();
        self.begun += 1;
    }

    /// Records what the running scan found. Returns false if the scan was
    /// stale.
    pub(super) fn end_scan(&mut self, findings: &Findings) -> bool {
        let scan = self.running.take().filter(|scan| *scan != Scan::Stale);
        let Some(scan) = scan else { return false };
        let is_spare = scan == Scan::AskedFor && findings.is_pass();
        self.last = Some(Scanned {
            number: self.begun,
            findings: findings.clone(),
            spare_until: is_spare.then(|| Instant::now() + SPARE_FOR),
        });
        true
    }

    /// Gives the delay before a retry, which doubles each time, and the number
    /// that the retry should have.
    pub(super) fn back_off(&mut self) -> (Duration, u64) {
        let pause = self.pause;
        self.pause = LONGEST_PAUSE.min(pause * 2);
        (pause, self.next_scan())
    }

    /// Makes scan `number` due, unless it has begun already for a wait.
    pub(super) fn retry(&mut self, number: u64) {
        if number == self.next_scan() {
            self.due.get_or_insert(Scan::Routine);
        }
    }
}
