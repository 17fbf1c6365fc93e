//! Tests that stand in for the audit, to choose when each scan ends.

use uuid::Uuid;

use super::drain::Target;
use super::intent::Intent;
use super::lifecycle::Event;
use super::state::{Effect, State};
use crate::audit::Findings;
use crate::count::Gate;
use crate::io::Disk;
use crate::mounts::Mounts;
use crate::{DatasetName, DiskId, DiskIdentity, DiskSpec, Generation};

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

/// Whether a lost disk's first scan counts, when it passes after `meanwhile`.
fn is_credited_after(meanwhile: fn(&mut State)) -> bool {
    let log = slog::Logger::root(slog::Discard, slog::o!());
    let (disk_log, mounts) = (log.clone(), Mounts::new("/".into(), false));
    let new_disk = Box::new(move |spec| {
        let gate = Gate::new(|_| ());
        Disk::new(spec, gate, &disk_log, mounts.clone(), Box::new(|_| None))
    });
    let mut state = State::new(log, &Default::default(), new_disk);
    state.recovered = true;
    want(&mut state, 1, &[spec()]);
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
    // A word that is only repeated must not keep every scan from counting.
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
    assert!(!is_credited_after(|state| {
        let (offers, _) =
            state.check_offers(&[ID], &[DatasetName::DEBUG]).unwrap();
        state.offer_all(&offers).unwrap();
    }));
}
