//! The scans that a disk, or one of its datasets, needs for a proof.
//!
//! A proof rests on a scan that began after the last fact about the pool, and
//! after the proof was asked for (invariant 10). There is one exception. When a
//! wait is cancelled, the scan that it asked for is *spare*, and the next wait
//! may use it for a short time.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::Notify;

use crate::audit::Findings;
use crate::names::{DatasetName, DiskId, PoolName};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// How long a cancelled wait's scan is kept for the next wait. Without this, a
/// `select!` loop that is woken often would never get its proof.
const SPARE_FOR: Duration = Duration::from_secs(1);

/// How handles, timers and scans refer to a drain. The drain may have ended
/// since.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) adoption: u64,
    pub(super) disk: DiskId,
    pub(super) pool: PoolName,
    /// `None` for the whole disk.
    pub(super) dataset: Option<DatasetName>,
    /// Wakes the waits for this drain, and no others, when one of its scans ends
    /// or it is removed. Its address tells this drain from a later one of the
    /// same disk or dataset.
    pub(super) changed: Arc<Notify>,
}

pub(super) struct Drain {
    pub(super) target: Target,
    pub(super) started: Instant,
    pub(super) since: SystemTime,
    /// How many proofs for the whole disk exist. A dataset's proof exists only
    /// within a destroy, so `destroyers` counts those.
    pub(super) proofs: usize,
    pub(super) is_fenced: bool,
    /// Whether the fence was over `stuck_after` ago.
    pub(super) is_overdue: bool,
    /// Whether `withdraw_dataset` asked for this. A withdrawal that only
    /// `destroy_dataset` asked for ends once it has no destroyers.
    pub(super) is_explicit: bool,
    /// How many calls of `destroy_dataset` are under way.
    pub(super) destroyers: usize,
    /// How many scans have begun. They are numbered from 1, and run one at a
    /// time.
    begun: u64,
    /// The first scan to begin after the last fact. Earlier ones are ignored.
    first_valid: u64,
    /// The first scan that a wait has asked for since the last proof. It and the
    /// later ones can be spare.
    first_asked: Option<u64>,
    pub(super) is_scanning: bool,
    needs_scan: bool,
    last: Option<Scanned>,
    /// How long to wait before repeating a scan that found something.
    pause: Duration,
}

struct Scanned {
    number: u64,
    findings: Findings,
    ended: Instant,
}

impl Drain {
    pub(super) fn new(target: Target) -> Self {
        Self {
            is_explicit: false,
            target,
            started: Instant::now(),
            since: SystemTime::now(),
            proofs: 0,
            is_fenced: false,
            is_overdue: false,
            destroyers: 0,
            begun: 0,
            first_valid: 1,
            first_asked: None,
            is_scanning: false,
            needs_scan: true,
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

    pub(super) fn is_due(&self) -> bool {
        self.needs_scan && !self.is_scanning
    }

    /// Forgets every scan so far, the running one included.
    pub(super) fn reaudit(&mut self) {
        (self.first_valid, self.needs_scan) = (self.next_scan(), true);
        (self.last, self.pause) = (None, FIRST_PAUSE);
    }

    /// The number of the first scan to begin after now.
    pub(super) fn next_scan(&self) -> u64 {
        self.begun + 1
    }

    /// What scan `first`, a later one or a spare one found. If there is none and
    /// none is running, this makes one due.
    pub(super) fn ask(&mut self, first: u64) -> Option<&Findings> {
        let first_asked = *self.first_asked.get_or_insert(first);
        let is_spare = |last: &Scanned| {
            last.number >= first_asked
                && last.findings.is_pass()
                && last.ended.elapsed() < SPARE_FOR
        };
        let last =
            self.last.as_ref().filter(|l| l.number >= first || is_spare(l));
        self.needs_scan |= last.is_none() && self.begun < first;
        Some(&last?.findings)
    }

    pub(super) fn add_proof(&mut self) {
        self.proofs += usize::from(self.target.dataset.is_none());
        self.forget_spare();
    }

    /// Keeps later waits from using a scan that has been asked for so far.
    pub(super) fn forget_spare(&mut self) {
        self.first_asked = None;
    }

    pub(super) fn begin_scan(&mut self) {
        (self.is_scanning, self.needs_scan) = (true, false);
        self.begun += 1;
    }

    /// Records what the running scan found. Returns false if it began before the
    /// last fact, and so is ignored.
    pub(super) fn end_scan(&mut self, findings: &Findings) -> bool {
        self.is_scanning = false;
        let (number, findings) = (self.begun, findings.clone());
        let scanned = Scanned { number, findings, ended: Instant::now() };
        self.last = Some(scanned).filter(|_| number >= self.first_valid);
        self.last.is_some()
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
        self.needs_scan |= number == self.next_scan();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A drain whose first, routine scan has passed.
    fn passed() -> Drain {
        let mut drain = Drain::new(Target {
            adoption: 1,
            disk: DiskId::RAMDISK,
            pool: PoolName::Ramdisk,
            dataset: None,
            changed: Arc::default(),
        });
        assert!(scan(&mut drain, None));
        drain
    }

    fn scan(drain: &mut Drain, error: Option<&str>) -> bool {
        assert!(drain.is_due());
        drain.begin_scan();
        let error = error.map(str::to_owned);
        drain.end_scan(&Findings { error, ..Findings::default() })
    }

    fn answers_a_new_wait(drain: &mut Drain) -> bool {
        drain.ask(drain.next_scan()).is_some()
    }

    #[test]
    fn a_cancelled_waits_pass_serves_one_wait_for_a_short_time() {
        let spoilers: [fn(&mut Drain); 3] =
            [Drain::add_proof, Drain::reaudit, |drain| {
                drain.last.as_mut().unwrap().ended -= SPARE_FOR
            }];
        for spoil in spoilers {
            let mut drain = passed();
            assert!(
                !answers_a_new_wait(&mut drain),
                "a routine scan is not spare"
            );
            scan(&mut drain, None);
            // A slow machine must not make the spare expire.
            drain.last.as_mut().unwrap().ended += 3600 * SPARE_FOR;
            assert!(answers_a_new_wait(&mut drain) && !drain.is_due());
            drain.last.as_mut().unwrap().ended -= 3600 * SPARE_FOR;
            spoil(&mut drain);
            assert!(!answers_a_new_wait(&mut drain) && drain.is_due());
        }
    }

    #[test]
    fn a_scan_that_failed_answers_only_the_wait_that_asked_for_it() {
        let mut drain = passed();
        assert!(drain.ask(2).is_none());
        scan(&mut drain, Some("it failed"));
        assert!(drain.ask(2).is_some() && !answers_a_new_wait(&mut drain));
    }

    #[test]
    fn a_wait_asks_for_one_scan_however_often_it_is_woken() {
        let mut drain = passed();
        drain.ask(2);
        drain.begin_scan();
        assert!(drain.ask(2).is_none());
        drain.end_scan(&Findings::default());
        assert!(drain.ask(2).is_some() && !drain.is_due());
    }

    #[test]
    fn retries_slow_down_and_yield_to_a_scan_that_a_wait_began() {
        let mut drain = passed();
        let (first, number) = drain.back_off();
        assert_eq!(drain.back_off().0, 2 * first);
        assert_eq!(
            (0..20).map(|_| drain.back_off().0).max(),
            Some(LONGEST_PAUSE)
        );
        drain.retry(number);
        scan(&mut drain, None);
        drain.retry(number);
        assert!(!drain.is_due());
        drain.reaudit();
        assert_eq!(drain.back_off().0, first);
    }
}
