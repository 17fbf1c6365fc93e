//! Confinement holds while another thread changes what a name refers to.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use camino::Utf8Path;
use disk_lease::{Blocking, LeasedPath};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::confinement::{assert_untouched, plant_secret};
use crate::namespace::scratch;
use crate::process::report;
use crate::sled::{
    self, PATIENCE, debug_dir, lease, mount_debug, names, nested, path,
};
use crate::volume::{Volume, bind, unmount_lazily};

/// How often each test's operations must find each state of the name.
const SIGHTINGS: usize = 2000;

#[derive(Default)]
struct Sightings {
    allowed: usize,
    refused: usize,
}

/// Leaves a state in place for up to about as long as one attempt takes. A yield
/// would return at once on an idle machine, and the state would seldom be seen.
fn linger() {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let step = CALLS.fetch_add(1, Ordering::Relaxed) % 5;
    thread::sleep(Duration::from_micros(100 * step));
}

/// Calls `disturb` on another thread, and `attempt` on this one until it has
/// often been both allowed and refused.
fn race(
    disturb: impl Fn() + Sync,
    mut attempt: impl FnMut() -> bool,
) -> Sightings {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let stopped = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        let disturber = scope.spawn(|| {
            while !stopped.load(Ordering::Relaxed) {
                disturb();
            }
        });
        let mut seen = Sightings::default();
        while seen.allowed.min(seen.refused) < SIGHTINGS {
            assert!(!disturber.is_finished());
            match attempt() {
                true => seen.allowed += 1,
                false => seen.refused += 1,
            }
        }
        seen
    })
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_symlink_swapped_in_is_not_followed() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let volume = mount_debug(&sled, id);
    // On the same mount, so that only the check for symlinks protects it.
    let private = volume.dir.join("private");
    plant_secret(&private);
    let (tree, spare) = (volume.dir.join("tree"), volume.dir.join("spare"));
    let dir = tree.join("dir");
    let swap = || {
        // A removal may have taken either one, or the tree. If it made just one of
        // the exchanges fail, the link was left in the directory's place.
        _ = fs::remove_file(&dir);
        _ = symlink(&private, &spare);
        _ = fs::create_dir(&tree);
        _ = fs::create_dir(&dir);
        let (dir, spare) = (dir.as_str(), spare.as_str());
        let exchange =
            || renameat_with(CWD, dir, CWD, spare, RenameFlags::EXCHANGE);
        _ = exchange();
        linger();
        _ = exchange();
        _ = fs::remove_dir_all(spare);
    };
    let holder = lease(&sled, id);
    let leased = path(&holder, "tree").blocking();
    let seen = race(swap, || rummage(&leased));
    assert_untouched(&private);
    // The control starts from the worst that a removal can leave.
    _ = fs::remove_dir_all(&tree);
    fs::create_dir(&tree).unwrap();
    symlink(&private, &dir).unwrap();
    compare(&seen, swap, &dir, &private);
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_mount_that_comes_and_goes_is_not_entered() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let volume = mount_debug(&sled, id);
    let (private, dir) =
        (volume.dir.join("private"), volume.dir.join("tree/dir"));
    plant_secret(&private);
    let toggle = || {
        _ = fs::create_dir_all(&dir);
        // A removal may have taken the directory since.
        if rustix::mount::mount_bind(private.as_str(), dir.as_str()).is_ok() {
            linger();
            unmount_lazily(&dir);
        }
        linger();
    };
    let holder = lease(&sled, id);
    let leased = path(&holder, "tree").blocking();
    let seen = race(toggle, || rummage(&leased));
    assert_untouched(&private);
    compare(&seen, toggle, &dir, &private);
}

/// Reads, writes, walks and removes in `tree/dir`, and checks that it sees no
/// secret. Says whether the write was allowed.
fn rummage(tree: &LeasedPath<'_, Blocking>) -> bool {
    assert!(tree.join("dir/secret").unwrap().read().is_err());
    let written = tree.join("dir/planted").unwrap().write("x");
    for entry in tree.walk().into_iter().flatten().flatten() {
        assert_ne!(entry.file_name(), "secret");
    }
    _ = tree.remove_dir_all();
    _ = tree.join("dir").unwrap().create_dir_all();
    written.is_ok()
}

/// The control looks before it reads, which is as much as plain paths can do.
fn compare(
    seen: &Sightings,
    disturb: impl Fn() + Sync,
    dir: &Utf8Path,
    private: &Utf8Path,
) {
    let private = fs::metadata(private).unwrap().ino();
    let mut escapes = 0;
    let (mut passes, start) = (0, Instant::now());
    while escapes == 0 {
        assert!(start.elapsed() < 4 * PATIENCE, "the race is never provoked");
        let control = race(&disturb, || {
            let looks_safe = fs::symlink_metadata(dir)
                .is_ok_and(|dir| dir.is_dir() && dir.ino() != private);
            escapes +=
                usize::from(looks_safe && fs::read(dir.join("secret")).is_ok());
            looks_safe
        });
        passes += control.allowed + control.refused;
    }
    report(format!(
        "no escape in {} passes, {} of them refused; a check and then a plain \
         path: {escapes} escapes in {passes}",
        seen.allowed + seen.refused,
        seen.refused,
    ));
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn nothing_is_written_beneath_a_dataset_that_comes_and_goes() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    // A bind mount comes and goes much faster than the filesystem itself would.
    let volume = Volume::ext4(scratch().join("volume"));
    let (dir, stale) = (debug_dir(&sled, id), sled.dataset_dir(id, nested()));
    // Left from when the nested dataset was mounted without its parent.
    fs::create_dir(&stale).unwrap();
    // A write succeeds only if the mount outlasts a read of the mount table, which
    // a mere yield may never allow. So every fourth state is kept for a whole
    // attempt. The wait has a limit, since the attempts stop before the toggling.
    let (attempts, rounds) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let keep_state = |is_long: bool| {
        let start = attempts.load(Ordering::Relaxed);
        let is_seen = || attempts.load(Ordering::Relaxed) >= start + 2;
        thread::yield_now();
        for _ in (0..1000).take_while(|_| is_long && !is_seen()) {
            thread::sleep(Duration::from_micros(50));
        }
    };
    let toggle = || {
        let round = rounds.fetch_add(1, Ordering::Relaxed) % 4;
        bind(&volume.dir, &dir);
        keep_state(round == 0);
        unmount_lazily(&dir);
        keep_state(round == 2);
    };
    let holder = lease(&sled, id);
    let file = path(&holder, "file").blocking();
    let in_nested = holder.disk().blocking().dataset(nested()).unwrap();
    let in_nested = in_nested.join("file").unwrap();

    let seen = race(toggle, || {
        attempts.fetch_add(1, Ordering::Relaxed);
        assert!(in_nested.write("x").is_err(), "it was never mounted");
        file.write("x").is_ok()
    });
    assert_eq!(names(&dir), ["nested"]);
    assert!(names(&stale).is_empty());
    report(format!(
        "{} writes on the dataset, {} refused, none beneath",
        seen.allowed, seen.refused
    ));
}
