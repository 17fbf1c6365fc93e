//! The illumos audit, run against a simulated kernel and against real files.

mod simulated;

use std::io;
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;

use self::simulated::*;
use super::files::RealFiles;
use super::illumos::Illumos;
use super::scan::Scanner;
use super::targets::MountView;
use super::workers::MAX_THREADS;
use super::{Findings, Scope, Unanswered, UninspectedProcess};
use crate::count::Holder;
use crate::count::ProcessUse::{self, *};
use crate::names::PoolName;

/// The patience for a test in which nothing hangs.
const LONG: Duration = Duration::from_secs(60);
/// The patience for a test that waits for the scan to give up.
const SHORT: Duration = Duration::from_secs(1);

impl Sim {
    fn scanner(&self, patience: Duration) -> Scanner {
        let files = Arc::new(self.clone());
        let system = Illumos { files: files.clone(), root: "/".into() };
        Scanner::new(system, files, patience)
    }

    fn scan<const N: usize>(
        &self,
        scopes: [(PoolName, &str); N],
    ) -> [Findings; N] {
        scan(&self.scanner(LONG), None, scopes)
    }
}

fn scan<const N: usize>(
    scanner: &Scanner,
    error: Option<io::ErrorKind>,
    scopes: [(PoolName, &str); N],
) -> [Findings; N] {
    let view = MountView {
        root: "/".into(),
        are_real: true,
        table: Arc::new(table()),
        error: error.map(io::Error::from),
        remembered: <_>::default(),
    };
    let scopes =
        scopes.map(|(pool, name)| Scope { pool, dataset: name.parse().ok() });
    scanner.scan(view, &scopes).try_into().unwrap()
}

fn unanswered(n: u32) -> Unanswered {
    Unanswered::Process { pid: pid(n), command: Some("sh".into()) }
}

fn holder(n: u32, uses: &[ProcessUse]) -> Holder {
    Holder::Process {
        pid: pid(n),
        command: Some("sh".into()),
        uses: uses.into(),
    }
}

fn held_by(holders: impl Into<Vec<Holder>>) -> Findings {
    Findings { holders: holders.into(), ..Findings::default() }
}

#[test]
fn a_loopback_mount_is_a_part_of_the_mount_that_it_shows() {
    let mounts = table().mounts;
    assert_eq!(mounts.len(), 9);
    assert_eq!(mounts[2].point.to_str(), Some("/a/with\ttab"));
    assert_eq!(mounts[2].device, 270 << 32 | 0x10003);
    assert_eq!(
        (mounts[7].device, &mounts[7].owner),
        (mounts[4].device, &mounts[4].owner)
    );
    assert_eq!(mounts[7].subdirectory.to_str(), Some("x"));
}

#[test]
fn each_use_is_found_by_device_and_blamed_on_its_own_dataset() {
    let sim = Sim::with([
        (1, "root", on(A_ZONE)),
        (1, "cwd", on(A_ZONE)),
        (1, "object/a.out", on(ROOT)),
        (1, "fd/3", on(B_DATA)),
        (2, "object/a.out", on(A_DEBUG)),
        (3, "object/zfs.270.65539.12", on(A_DEBUG)),
        (4, "object/zfs.270.65538.12", on(ROOT)),
    ]);
    let zone = holder(1, &[WorkingDirectory, RootDirectory]);
    let debug = [holder(2, &[Program]), holder(3, &[Mapping])];
    assert_eq!(
        sim.scan([
            (A, ""),
            (A, "crypt/zone"),
            (A, "crypt/debug"),
            (B, ""),
            (B, "crypt/debug")
        ]),
        [
            held_by([zone.clone(), debug[0].clone(), debug[1].clone()]),
            held_by([zone]),
            held_by(debug),
            held_by([holder(1, &[OpenFile])]),
            held_by([]),
        ]
    );
}

#[test]
fn a_snapshot_is_blamed_on_the_dataset_that_its_path_names() {
    let file = |path| Entry::File(SNAPSHOT, Ok(path));
    let sim = Sim::with([
        (1, "cwd", file("/a/oxz/.zfs/snapshot/bundle")),
        (2, "fd/4", file("/a/oxz/root/data/.zfs/snapshot/bundle/log")),
        (2, "object/zfs.270.65543.9", file("/b/debug/.zfs/snapshot/s/lib")),
        (3, "fd/0", file("/.zfs/snapshot/global/log")),
    ]);
    assert_eq!(
        sim.scan([(A, ""), (B, "")]),
        [
            held_by([holder(1, &[WorkingDirectory])]),
            held_by([holder(2, &[OpenFile, Mapping])]),
        ]
    );
}

#[test]
fn a_stray_process_neither_fails_the_scan_nor_hides_its_other_files() {
    let sim = Sim::with([
        (1, "cwd", Entry::Fails(Errno::IO)),
        (1, "fd/0", Entry::Fails(Errno::NXIO)),
        (1, "fd/1", Entry::File(SNAPSHOT, Err(Errno::IO))),
        (2, "cwd", Entry::File(SNAPSHOT, Err(Errno::NAMETOOLONG))),
        (2, "fd/3", on(B_DEBUG)),
        (3, "fd", Entry::Fails(Errno::ACCESS)),
        (4, "fd", Entry::Fails(Errno::NOENT)),
    ]);
    let [a, b] = sim.scan([(A, ""), (B, "")]);
    assert!(a.is_pass());
    let command = Some("sh".to_owned());
    let hidden = [1, 2, 3]
        .map(|n| UninspectedProcess { pid: pid(n), command: command.clone() });
    assert_eq!(a.uninspected, hidden);
    assert_eq!(b.holders, [holder(2, &[OpenFile])]);
}

#[test]
fn a_scan_that_could_not_look_proves_nothing() {
    let [short] =
        Sim::with([(1, "fd/0", Entry::Fails(Errno::NOMEM))]).scan([(A, "")]);
    assert!(short.error.unwrap().contains(&format!("process {}", pid(1))));
    let [blind] = Sim::default().scan([(A, "")]);
    assert!(blind.error.unwrap().contains("not in the process list"));

    let sim = Sim::with([(1, "cwd", on(A_DEBUG))]);
    let scanner = sim.scanner(LONG);
    let [a, b] =
        scan(&scanner, Some(io::ErrorKind::TimedOut), [(A, ""), (B, "")]);
    assert_eq!(a.holders, [holder(1, &[WorkingDirectory])]);
    assert_eq!(b.unanswered, [Unanswered::MountTable]);
    let [b] = scan(&scanner, Some(io::ErrorKind::InvalidData), [(B, "")]);
    assert!(b.error.is_some());
}

#[test]
fn a_stuck_process_is_named_and_takes_one_thread() {
    let sim = Sim::with([
        (1, "fd/3", on(A_DEBUG)),
        (1, "map", Entry::Hangs),
        (2, "object/a.out", on(A_DEBUG)),
    ]);
    let scanner = sim.scanner(SHORT);
    let stuck = [unanswered(1)];
    for _ in 0..100 {
        let [a, b] = scan(&scanner, None, [(A, ""), (B, "")]);
        assert_eq!(a.holders, [holder(1, &[OpenFile]), holder(2, &[Program])]);
        assert_eq!((&b.unanswered[..], b.holders.len()), (&stuck[..], 0));
        assert!(!b.is_pass());
    }
    until_threads(&scanner, 1);

    sim.recover();
    until_threads(&scanner, 0);
    assert!(scan(&scanner, None, [(B, "")])[0].is_pass());
}

#[test]
fn any_number_of_stuck_processes_take_a_bounded_number_of_threads() {
    let sim = Sim::with((0..200).map(|n| (n, "fd", Entry::Hangs)));
    let scanner = sim.scanner(SHORT);
    for _ in 0..3 {
        let [found] = scan(&scanner, None, [(A, "")]);
        assert!(found.error.unwrap().contains("too many processes are stuck"));
        assert_eq!(found.unanswered[0], unanswered(0));
        assert!(scanner.workers.threads() <= MAX_THREADS);
    }
    sim.recover();
    until_threads(&scanner, 0);
    assert!(scan(&scanner, None, [(A, "")])[0].is_pass());
}

/// A thread that has answered takes a moment to exit.
fn until_threads(scanner: &Scanner, count: usize) {
    for _ in 0..60_000 {
        if scanner.workers.threads() == count {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    panic!("{} threads remain", scanner.workers.threads());
}

#[test]
fn a_zvol_is_blamed_on_the_dataset_that_its_link_names() {
    let sim = Sim::with([
        (1, "fd/3", Entry::Device(7)),
        (2, "fd/3", Entry::Device(8)),
        (3, "cwd", on(UFS_ZVOL)),
    ]);
    sim.create(A, "crypt/local_storage/vol", Some(7));
    sim.create(A, "crypt/local_storage/vol@backup", Some(8));
    sim.create(A, "crypt/local_storage/vo", Some(9));
    sim.create(B, "ufs", Some(UFS_ZVOL));
    let vms = held_by([holder(1, &[OpenFile]), holder(2, &[OpenFile])]);
    assert_eq!(
        sim.scan([
            (A, ""),
            (A, "crypt/local_storage/vol"),
            (A, "crypt/local_storage/vo"),
            (B, ""),
        ]),
        [
            vms.clone(),
            vms,
            held_by([]),
            held_by([holder(3, &[WorkingDirectory])])
        ]
    );
}

#[test]
fn a_zvol_that_is_open_on_a_suspended_pool_delays_the_proof() {
    let sim = Sim::with([(1, "fd/3", Entry::Device(7))]);
    sim.create(A, "crypt/vol", Some(7));
    let scanner = sim.scanner(LONG);
    let scan_a = || scan(&scanner, None, [(A, "")]);
    assert_eq!(scan_a(), [held_by([holder(1, &[OpenFile])])]);

    sim.kernel().suspended = Some(A);
    let expected = [unanswered(1), Unanswered::Volumes { pool: A }];
    assert_eq!(scan_a()[0].unanswered, expected);
    assert_eq!(sim.scan([(A, "")])[0].unanswered, expected);

    sim.kernel().processes.remove(&pid(1));
    assert!(scan_a()[0].is_pass());
}

#[test]
fn a_suspended_pool_passes_if_every_open_zvol_is_elsewhere() {
    let sim = Sim::with([(1, "fd/3", Entry::Device(7))]);
    sim.create(A, "crypt/idle", Some(6));
    sim.create(B, "crypt/vol", Some(7));
    sim.kernel().suspended = Some(A);
    assert_eq!(
        sim.scan([(A, ""), (B, "")]),
        [held_by([]), held_by([holder(1, &[OpenFile])])]
    );
}

#[test]
fn a_reused_zvol_number_is_blamed_on_its_new_owner() {
    let sim = Sim::with([(1, "fd/3", Entry::Device(7))]);
    sim.create(B, "vol", Some(7));
    let scanner = sim.scanner(LONG);
    let (free, held) = (held_by([]), held_by([holder(1, &[OpenFile])]));
    let scan_both = || scan(&scanner, None, [(A, ""), (B, "")]);
    assert_eq!(scan_both(), [free.clone(), held.clone()]);
    sim.create(B, "vol", Some(8));
    sim.create(A, "vol", Some(7));
    assert_eq!(scan_both(), [held, free]);
}

#[test]
fn dev_zvol_is_left_alone_unless_a_zvol_is_open() {
    let sim = Sim::with([
        (1, "fd/3", Entry::Device(0)),
        (1, "fd/4", Entry::ClonedControl(9)),
        (1, "fd/5", on(B_DEBUG)),
    ]);
    sim.create(A, "crypt/idle", Some(7));
    assert!(sim.scan([(A, "")])[0].is_pass());
    assert_eq!(sim.kernel().zvol_calls, 0);
}

#[test]
fn a_search_of_5000_datasets_that_outlasts_its_scan_serves_the_next() {
    let sim = Sim::with([(1, "fd/3", Entry::Device(7))]);
    for n in 0..5000 {
        sim.create(A, &format!("crucible/regions/{n}"), None);
    }
    sim.create(B, "crypt/local_storage/disk/vol", Some(7));
    sim.kernel().zvol_listings_hang = true;
    let scanner = sim.scanner(SHORT);
    for _ in 0..3 {
        let [slow] = scan(&scanner, None, [(A, "")]);
        assert_eq!(slow.unanswered, [Unanswered::Volumes { pool: A }]);
    }
    until_threads(&scanner, 1);
    sim.recover();
    until_threads(&scanner, 0);
    assert!(sim.kernel().zvol_calls > 5000);

    // Another listing would be as slow as the first, but none is needed.
    sim.kernel().zvol_listings_hang = true;
    sim.kernel().zvol_calls = 0;
    assert!(scan(&scanner, None, [(A, "")])[0].is_pass());
    assert_eq!(sim.kernel().zvol_calls, 1);
}

#[test]
fn an_exiting_process_delays_the_proof_until_it_has_closed_its_files() {
    let sim = Sim::with([(1, "fd/3", on(A_DEBUG)), (2, "fd/3", on(A_DEBUG))]);
    sim.kernel().exits.insert(pid(1), Exit::Begun);
    sim.kernel().exit_after_listing.insert(pid(2));
    let scanner = sim.scanner(SHORT);
    for _ in 0..3 {
        let [found] = scan(&scanner, None, [(A, "")]);
        assert_eq!(found.unanswered, [unanswered(1), unanswered(2)]);
    }
    until_threads(&scanner, 2);

    sim.kernel().exits.values_mut().for_each(|exit| *exit = Exit::Zombie);
    until_threads(&scanner, 0);
    assert_eq!(scan(&scanner, None, [(A, "")]), [held_by([])]);
}

/// This is how `TestSled` is audited on illumos. The system calls are real, and
/// `/proc` is a tree of ordinary files and symlinks.
#[test]
fn plain_directories_are_audited_by_path() -> io::Result<()> {
    let temporary = camino_tempfile::tempdir()?;
    let root = temporary.path().canonicalize_utf8()?;
    let debug = A.directory(&root).join("crypt/debug");
    let process = root.join(format!("proc/{}", std::process::id()));
    for directory in [&debug, &process.join("fd"), &process.join("path")] {
        std::fs::create_dir_all(directory)?;
    }
    std::fs::write(debug.join("log"), "")?;
    for (entry, target) in [
        ("root", &root),
        ("path/root", &root),
        ("fd/3", &debug.join("log")),
        ("path/3", &debug.join("log")),
        ("path/tmpfs.1.2.3", &debug.join("library")),
    ] {
        symlink(target, process.join(entry))?;
    }
    std::fs::write(process.join("psinfo"), psinfo(42))?;
    // The mapping comes after more than one buffer of others.
    let map = [prmap("").repeat(1000), prmap("tmpfs.1.2.3")].concat();
    std::fs::write(process.join("map"), map)?;

    let files = Arc::new(RealFiles);
    let system = Illumos { files: files.clone(), root: root.clone().into() };
    let view = MountView {
        root,
        are_real: false,
        table: Arc::default(),
        error: None,
        remembered: Vec::new(),
    };
    let scopes = [(A, "crypt/debug"), (A, "crypt/zone"), (B, "")]
        .map(|(pool, name)| Scope { pool, dataset: name.parse().ok() });
    let us = Holder::Process {
        pid: std::process::id(),
        command: Some("sh".into()),
        uses: vec![OpenFile, Mapping],
    };
    assert_eq!(
        Scanner::new(system, files, LONG).scan(view, &scopes),
        [held_by([us]), held_by([]), held_by([])]
    );
    Ok(())
}
