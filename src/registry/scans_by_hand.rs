//! Tests that stand in for the audit, to choose when each scan ends.

use std::sync::Arc;

use uuid::Uuid;

use super::drain::Target;
use super::intent::Intent;
use super::lifecycle::Event;
use super::offers::Reason;
use super::scans::AuditNeeded;
use super::state::{Effect, State};
use crate::audit::{Findings, Unanswered};
use crate::count::{Gate, Holder};
use crate::io::Disk;
use crate::mounts::Mounts;
use crate::{
    DatasetName, DiskId, DiskIdentity, DiskSpec, FactError, Generation,
};

const ID: DiskId = DiskId(Uuid::from_u128(1));

fn spec() -> DiskSpec {
    let [vendor, model, serial] = ["v", "m", "s"].map(String::from);
    DiskSpec::u2(ID, ID.0, DiskIdentity { vendor, model, serial })
}

fn want(state: &mut State, generation: u64, disks: &[DiskSpec]) {
    let intent = Intent::new(Generation(generation), disks.to_vec());
    state.set_intent(intent.unwrap()).unwrap();
}

/// The scan that the changes so far have started, if any.
fn started_scan(state: &mut State) -> Option<Target> {
    state.settle();
    state.effects.drain(..).find_map(|effect| match effect {
        Effect::Scan(target) => Some(target),
        _ => None,
    })
}

/// A state that wants the disk, and has finished recovery.
fn new_state() -> State {
    let log = slog::Logger::root(slog::Discard, slog::o!());
    let (disk_log, mounts) = (log.clone(), Mounts::new("/".into(), false));
    let new_disk = Box::new(move |spec| {
        let gate = Gate::new(|_| ());
        Disk::new(
            spec,
            gate,
            &disk_log,
            mounts.clone(),
            Arc::default(),
            Box::new(|_| None),
        )
    });
    let mut state = State::new(log, Default::default(), new_disk);
    state.recovered = true;
    want(&mut state, 1, &[spec()]);
    state
}

/// A state in which the disk is managed, and `DEBUG` has just been withdrawn.
fn withdrawn() -> (State, Target) {
    let mut state = new_state();
    state.adopt(spec()).unwrap();
    state.settle();
    let adoption = state.latest_adoption(ID).unwrap();
    state.withdraw(adoption, DatasetName::DEBUG, Reason::Withdraw);
    let scan = started_scan(&mut state).unwrap();
    (state, scan)
}

fn offer(state: &mut State, name: DatasetName) {
    let (offers, _) = state.check_offers(&[ID], &[name]).unwrap();
    state.offer_all(&offers).unwrap();
}

fn failure(error: &str) -> Findings {
    Findings { error: Some(error.into()), ..Findings::default() }
}

/// Whether a lost disk's first scan counts, when it passes after `meanwhile`.
fn is_credited_after(meanwhile: fn(&mut State)) -> bool {
    let mut state = new_state();
    state.lose_or_fail(ID, Event::Lost).unwrap();
    let scan = started_scan(&mut state).unwrap();

    meanwhile(&mut state);
    assert!(started_scan(&mut state).is_none(), "one scan at a time");
    state.end_scan(&scan, Findings::default());
    let is_credited = state.adoptions[&scan.adoption].is_relinquished();
    if let Some(next) = started_scan(&mut state) {
        state.end_scan(&next, Findings::default());
    }
    assert!(state.adoptions[&scan.adoption].is_relinquished());
    is_credited
}

#[test]
fn a_scan_that_began_before_a_fact_is_not_credited() {
    // A fact that is only repeated must not keep every scan from counting.
    assert!(is_credited_after(|s| _ = s.lose_or_fail(ID, Event::Lost)));
    assert!(is_credited_after(|state| want(state, 2, &[])));

    assert!(!is_credited_after(|state| {
        want(state, 2, &[]);
        state.adopt(spec()).unwrap();
    }));
    assert!(!is_credited_after(|state| {
        let import = state.begin_import(spec()).unwrap();
        state.end_import(import, Event::Lost);
    }));
    assert!(!is_credited_after(|state| offer(state, DatasetName::DEBUG)));
    assert!(!is_credited_after(|state| {
        let destroy =
            state.begin_destroy(ID, DatasetName::DEBUG, Reason::Destroy);
        state.end_destroy(&destroy.unwrap(), true);
    }));
}

#[test]
fn a_withdrawal_is_scanned_again_when_what_encloses_it_is_offered() {
    let crypt = DatasetName::new("crypt").unwrap();
    for is_scanning in [false, true] {
        let (mut state, scan) = withdrawn();
        if is_scanning {
            offer(&mut state, crypt.clone());
        }
        state.end_scan(&scan, Findings::default());
        if !is_scanning {
            offer(&mut state, DatasetName::ZONE);
            assert!(state.drain(&scan).unwrap().has_passed());
            offer(&mut state, crypt.clone());
        }
        assert!(!state.drain(&scan).unwrap().has_passed());
        assert!(started_scan(&mut state).is_some());
    }
}

#[test]
fn a_failed_scan_is_retried_and_logged_only_if_it_is_news() {
    let (mut state, scan) = withdrawn();
    for (error, warnings) in [("one", 1), ("one", 0), ("two", 1)] {
        state.end_scan(&scan, failure(error));
        let effects = std::mem::take(&mut state.effects);
        let is_warning = |effect: &&Effect| matches!(effect, Effect::Warn(..));
        assert_eq!(effects.iter().filter(is_warning).count(), warnings);
        for effect in effects {
            if let Effect::After(_, retry) = effect {
                retry(&mut state);
            }
        }
        assert!(started_scan(&mut state).is_some());
    }
}

#[test]
fn an_old_withdrawals_scan_does_not_count_for_a_new_one() {
    let (mut state, old) = withdrawn();
    offer(&mut state, DatasetName::DEBUG);
    let wakes_old = |effect: &Effect| matches!(effect, Effect::Wake(waits) if Arc::ptr_eq(waits, &old.changed));
    assert!(state.effects.iter().any(wakes_old));
    let new =
        state.withdraw(old.adoption, DatasetName::DEBUG, Reason::Withdraw);
    state.end_scan(&old, Findings::default());
    assert!(!state.drain(&new).unwrap().has_passed());
}

#[test]
fn a_destroy_makes_one_scan() {
    let (mut state, _) = withdrawn();
    let destroy =
        state.begin_destroy(ID, DatasetName::ZONE, Reason::Destroy).unwrap();
    let mut first_scan = None;
    let mut prove = |state: &mut State| {
        state.try_prove(&destroy, AuditNeeded::Passed, &mut first_scan).is_ok()
    };
    assert!(!prove(&mut state));
    state.end_scan(&destroy, Findings::default());
    assert!(prove(&mut state));
}

/// The state may change while an offer waits for the mount table.
#[test]
fn an_offer_is_checked_again_when_it_takes_effect() {
    let (mut state, scan) = withdrawn();
    let name = DatasetName::ZONE.child("oxz_a").unwrap();
    let (offers, _) = state.check_offers(&[ID], &[name]).unwrap();
    state.withdraw(scan.adoption, DatasetName::ZONE, Reason::Withdraw);
    assert_eq!(
        state.offer_all(&offers),
        Err(FactError::ParentWithdrawn(DatasetName::ZONE))
    );

    want(&mut state, 2, &[]);
    want(&mut state, 3, &[spec()]);
    state.adopt(spec()).unwrap();
    assert_eq!(state.offer_all(&offers), Err(FactError::NotAdopted(ID)));
}

#[test]
fn one_timer_runs_and_only_while_there_is_a_drain() {
    let timers = |state: &mut State| {
        state.settle();
        state
            .effects
            .drain(..)
            .filter(|e| matches!(e, Effect::After(..)))
            .count()
    };
    let mut state = new_state();
    state.adopt(spec()).unwrap();
    assert_eq!(timers(&mut state), 0);
    want(&mut state, 2, &[]);
    assert_eq!([timers(&mut state), timers(&mut state)], [1, 0]);
}

#[test]
fn only_a_holder_or_a_new_adoption_undoes_a_relinquished_disks_scan() {
    let mut state = new_state();
    want(&mut state, 2, &[]);
    let scan = started_scan(&mut state).unwrap();
    state.end_scan(&scan, Findings::default());
    assert!(state.try_prove(&scan, AuditNeeded::Passed, &mut None).is_err());
    state.end_scan(&scan, failure("it failed"));
    assert_eq!(state.adoptions.len(), 1, "a failed scan names no holder");

    assert!(state.try_prove(&scan, AuditNeeded::Passed, &mut None).is_err());
    state.end_scan(&scan, Findings::default());
    let [vendor, model, serial] = ["v", "m", "other"].map(String::from);
    let other = Uuid::from_u128(2);
    state.add_adoption(DiskSpec::u2(
        DiskId(other),
        other,
        DiskIdentity { vendor, model, serial },
    ));
    assert!(state.drain(&scan).unwrap().has_passed());
    state.add_adoption(spec());
    assert!(!state.drain(&scan).unwrap().has_passed());
}

#[test]
fn an_overdue_disk_is_stuck_only_if_the_audit_names_a_process() {
    let (pid, command) = (1, None);
    let holder = Holder::Process { pid, command: None, uses: Vec::new() };
    let silent =
        |from| Findings { unanswered: vec![from], ..Findings::default() };
    for (findings, is_stuck) in [
        (Findings { holders: vec![holder], ..Findings::default() }, true),
        (silent(Unanswered::Process { pid, command }), true),
        (silent(Unanswered::MountTable), false),
    ] {
        let mut state = new_state();
        let release = state.lose_or_fail(ID, Event::Lost).unwrap();
        started_scan(&mut state).unwrap();
        state.fence(&release);
        state.drain_mut(&release).unwrap().is_overdue = true;
        state.end_scan(&release, findings);
        assert_eq!(state.adoptions[&release.adoption].is_stuck(), is_stuck);
    }
}

#[test]
fn a_fences_deadline_does_not_outlive_its_release() {
    let mut state = new_state();
    let old = state.lose_or_fail(ID, Event::Lost).unwrap();
    state.fence(&old);
    let deadlines = std::mem::take(&mut state.effects);
    state.adopt(spec()).unwrap();
    state.settle();
    state.begin_import(spec()).unwrap();
    let new = state.lose_or_fail(ID, Event::Lost).unwrap();
    state.fence(&new);
    for effect in deadlines {
        if let Effect::After(_, overdue) = effect {
            overdue(&mut state);
        }
    }
    assert!(!state.adoptions[&new.adoption].is_stuck());
}

#[test]
fn a_withdrawals_failed_scan_does_not_release_its_disk_again() {
    let (mut state, withdrawal) = withdrawn();
    want(&mut state, 2, &[]);
    let release = started_scan(&mut state).unwrap();
    state.end_scan(&release, Findings::default());
    assert!(state.adoptions[&release.adoption].is_relinquished());

    // The withdrawal's scan began before the disk's, so it is the older news.
    let holder = Holder::Process { pid: 1, command: None, uses: Vec::new() };
    let found = Findings { holders: vec![holder], ..Findings::default() };
    state.end_scan(&withdrawal, found.clone());
    assert_eq!(state.adoptions.len(), 1);
    assert!(!state.drain(&withdrawal).unwrap().has_passed());

    // The control: the same findings for the whole disk do release it again.
    assert!(state.try_prove(&release, AuditNeeded::Passed, &mut None).is_err());
    state.end_scan(&release, found);
    assert_eq!(state.adoptions.len(), 2);
}
