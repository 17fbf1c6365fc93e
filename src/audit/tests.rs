//! The scan, on an illumos that exists only in memory.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use rustix::fs::FileType;
use rustix::io::Errno;
use uuid::Uuid;

use super::illumos::{Illumos, Procfs};
use super::inspection::Devices;
use super::scan::Scanner;
use super::targets::MountView;
use super::workers::MAX_THREADS;
use super::{Findings, Scope, Unanswered, UninspectedProcess};
use crate::count::Holder;
use crate::count::ProcessUse::{self, *};
use crate::mounts::system::{illumos_device, read_mnttab};
use crate::mounts::table::Table;
use crate::names::PoolName;

const A: PoolName = PoolName::External(Uuid::from_u128(0xa));
const B: PoolName = PoolName::External(Uuid::from_u128(0xb));
const ZFS_MAJOR: u32 = 270;

// ZFS's minor numbers.
const ROOT: u32 = 0x10002;
const A_DEBUG: u32 = 0x10003;
const A_ZONE: u32 = 0x10004;
const B_DEBUG: u32 = 0x10005;
const B_DATA: u32 = 0x10006;
const SNAPSHOT: u32 = 0x10007;

fn mnttab() -> String {
    let zfs = |name: String, point: &str, minor: u32| {
        let device = ZFS_MAJOR << 18 | minor;
        format!(
            "{name}\t{point}\tzfs\trw,nodevices,dev={device:x}\t1700000000\n"
        )
    };
    [
        zfs("rpool/ROOT/ramdisk".into(), "/", ROOT),
        "swap\t/tmp\ttmpfs\txattr,dev=8bc0002\t1700000000\n".into(),
        zfs(format!("{A}/crypt/debug"), "/a/with\ttab", A_DEBUG),
        zfs(format!("{A}/crypt/zone/oxz"), "/a/oxz", A_ZONE),
        zfs(format!("{B}/crypt/debug"), "/b/debug", B_DEBUG),
        zfs(format!("{B}/crypt/data"), "/a/oxz/root/data", B_DATA),
        "/usr\t/a/oxz/root/usr\tlofs\tro,zone=oxz,dev=4390002\t1700000000\n"
            .into(),
        "/b/debug/x\t/a/oxz/root/x\tlofs\tzone=oxz,dev=4390005\t1700000000\n"
            .into(),
        "half a line, after a newline in a mount point\n".into(),
    ]
    .concat()
}

#[derive(Clone)]
enum Entry {
    /// A ZFS minor number, and what the link of that name in `path` gives.
    File(u32, Result<&'static str, Errno>),
    Fails(Errno),
    /// Listing its directory blocks until it is removed.
    Hangs,
}

#[derive(Clone, Default)]
struct Proc(Arc<(Mutex<BTreeMap<String, Entry>>, Condvar)>);

/// A file whose path must not be asked for.
fn on(minor: u32) -> Entry {
    Entry::File(minor, Err(Errno::NOMEM))
}

impl Proc {
    fn with(
        entries: impl IntoIterator<Item = (u32, &'static str, Entry)>,
    ) -> Self {
        let proc = Self::default();
        let mut files = proc.0.0.lock().unwrap();
        files.insert(format!("{}/cwd", std::process::id()), on(ROOT));
        for (n, name, entry) in entries {
            files.insert(format!("{}/{name}", pid(n)), entry);
        }
        drop(files);
        proc
    }

    fn recover(&self) {
        self.0.0.lock().unwrap().retain(|_, e| !matches!(e, Entry::Hangs));
        self.0.1.notify_all();
    }

    fn scanner(&self, patience: Duration) -> Scanner {
        Scanner::new(Illumos(self.clone()), patience)
    }

    fn scan<const N: usize>(
        &self,
        scopes: [(PoolName, &str); N],
    ) -> [Findings; N] {
        scan(&self.scanner(Duration::from_secs(60)), None, scopes)
    }
}

impl Procfs for Proc {
    fn list(&self, path: &str) -> io::Result<Vec<String>> {
        let prefix = format!("{path}/");
        let prefix = prefix.trim_start_matches('/');
        let hangs = |files: &mut BTreeMap<String, Entry>| {
            matches!(files.get(path), Some(Entry::Hangs))
        };
        let files =
            self.0.1.wait_while(self.0.0.lock().unwrap(), hangs).unwrap();
        if let Some(Entry::Fails(errno)) = files.get(path) {
            return Err((*errno).into());
        }
        let below = files.keys().filter_map(|name| name.strip_prefix(prefix));
        Ok(below.map(|name| name.split('/').next().unwrap().into()).collect())
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        Ok(match self.0.0.lock().unwrap().get(path) {
            _ => [&[b'x'; 136][..], b"sh\0", &[b'x'; 277]].concat(),
        })
    }

    fn read_link(&self, path: &str) -> Result<Vec<u8>, Errno> {
        let files = self.0.0.lock().unwrap();
        let names =
            ["/", "/fd/", "/object/"].map(|to| path.replace("/path/", to));
        match names.iter().find_map(|name| files.get(name)) {
            Some(Entry::File(_, link)) => link.map(Vec::from),
            _ => Err(Errno::NOENT),
        }
    }

    fn stat(&self, path: &str) -> Result<Devices, Errno> {
        match self.0.0.lock().unwrap().get(path) {
            Some(Entry::File(minor, _)) => Ok(Devices {
                kind: FileType::RegularFile,
                st_dev: illumos_device(ZFS_MAJOR, *minor),
                st_rdev: 0,
            }),
            Some(Entry::Fails(errno)) => Err(*errno),
            _ => Err(Errno::NOENT),
        }
    }
}

/// Above any real one, since this process is listed too.
fn pid(n: u32) -> u32 {
    (1 << 30) + n
}

fn table() -> Table {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, mnttab()).unwrap();
    Table::new("/".into(), read_mnttab(file.path()).unwrap())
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
    assert_eq!(mounts.len(), 8);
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
    let proc = Proc::with([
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
        proc.scan([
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
    let proc = Proc::with([
        (1, "cwd", file("/a/oxz/.zfs/snapshot/bundle")),
        (2, "fd/4", file("/a/oxz/root/data/.zfs/snapshot/bundle/log")),
        (2, "object/zfs.270.65543.9", file("/b/debug/.zfs/snapshot/s/lib")),
        (3, "fd/0", file("/.zfs/snapshot/global/log")),
    ]);
    assert_eq!(
        proc.scan([(A, ""), (B, "")]),
        [
            held_by([holder(1, &[WorkingDirectory])]),
            held_by([holder(2, &[OpenFile, Mapping])]),
        ]
    );
}

#[test]
fn a_stray_process_neither_fails_the_scan_nor_hides_its_other_files() {
    let proc = Proc::with([
        (1, "cwd", Entry::Fails(Errno::IO)),
        (1, "fd/0", Entry::Fails(Errno::NXIO)),
        (1, "fd/1", Entry::File(SNAPSHOT, Err(Errno::IO))),
        (2, "cwd", Entry::File(SNAPSHOT, Err(Errno::NAMETOOLONG))),
        (2, "fd/3", on(B_DEBUG)),
        (3, "fd", Entry::Fails(Errno::ACCESS)),
        (4, "fd", Entry::Fails(Errno::NOENT)),
    ]);
    let [a, b] = proc.scan([(A, ""), (B, "")]);
    assert!(a.is_pass());
    let command = Some("sh".to_owned());
    let hidden = [2, 3]
        .map(|n| UninspectedProcess { pid: pid(n), command: command.clone() });
    assert_eq!(a.uninspected, hidden);
    assert_eq!(b.holders, [holder(2, &[OpenFile])]);
}

#[test]
fn a_scan_that_could_not_look_proves_nothing() {
    let [short] =
        Proc::with([(1, "fd/0", Entry::Fails(Errno::NOMEM))]).scan([(A, "")]);
    assert!(short.error.unwrap().contains(&format!("process {}", pid(1))));
    let [blind] = Proc::default().scan([(A, "")]);
    assert!(blind.error.unwrap().contains("not in the process list"));

    let proc = Proc::with([(1, "cwd", on(A_DEBUG))]);
    let scanner = proc.scanner(Duration::from_secs(60));
    let [a, b] =
        scan(&scanner, Some(io::ErrorKind::TimedOut), [(A, ""), (B, "")]);
    assert_eq!(a.holders, [holder(1, &[WorkingDirectory])]);
    assert_eq!(b.unanswered, [Unanswered::MountTable]);
    let [b] = scan(&scanner, Some(io::ErrorKind::InvalidData), [(B, "")]);
    assert!(b.error.is_some());
}

#[test]
fn a_stuck_process_is_named_and_takes_one_thread() {
    let proc = Proc::with([
        (1, "fd/3", on(A_DEBUG)),
        (1, "object", Entry::Hangs),
        (2, "object/a.out", on(A_DEBUG)),
    ]);
    let scanner = proc.scanner(Duration::from_secs(1));
    let stuck =
        [Unanswered::Process { pid: pid(1), command: Some("sh".into()) }];
    for _ in 0..100 {
        let [a, b] = scan(&scanner, None, [(A, ""), (B, "")]);
        assert_eq!(a.holders, [holder(1, &[OpenFile]), holder(2, &[Program])]);
        assert_eq!((&b.unanswered[..], b.holders.len()), (&stuck[..], 0));
        assert!(!b.is_pass());
    }
    until_threads(&scanner, 1);

    proc.recover();
    until_threads(&scanner, 0);
    assert!(scan(&scanner, None, [(B, "")])[0].is_pass());
}

#[test]
fn any_number_of_stuck_processes_take_a_bounded_number_of_threads() {
    let proc = Proc::with((0..200).map(|n| (n, "fd", Entry::Hangs)));
    let scanner = proc.scanner(Duration::from_secs(1));
    for _ in 0..3 {
        let [found] = scan(&scanner, None, [(A, "")]);
        assert!(found.error.unwrap().contains("too many processes are stuck"));
        let first =
            Unanswered::Process { pid: pid(0), command: Some("sh".into()) };
        assert_eq!(found.unanswered[0], first);
        assert!(scanner.workers.threads() <= MAX_THREADS);
    }
    proc.recover();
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
