//! When a disk fails, the caller hears of it, the old content is whole, and the
//! disk still drains.

use std::fs::{self, File};
use std::io::{self, Read};

use camino::Utf8Path;
use disk_lease::testing::TestSled;
use disk_lease::{DiskId, Error};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount_remount};
use tokio::io::AsyncWriteExt;

use crate::namespace::{mount_tmpfs, scratch};
use crate::process::report;
use crate::sled::{
    self, debug_dir, expunge_and_unmount, lease, mount_debug, names, path,
};
use crate::volume::Volume;

static OLD: &[u8] = &[1; 64 << 10];
static NEW: &[u8] = &[2; 1 << 20];

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The filesystem is full.
    Full,
    /// The filesystem has room and its sparse device has none, which only a
    /// sync finds out.
    DeviceFull,
    ShutDown,
    ReadOnly,
}

/// The first call to meet the fault.
#[derive(Clone, Copy, Debug)]
enum Call {
    Write,
    Sync,
    Commit,
    Replace,
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn enospc() {
    use {Call::*, Fault::*};
    let cases = [
        (Full, Write),
        (Full, Replace),
        (DeviceFull, Sync),
        (DeviceFull, Commit),
        (DeviceFull, Replace),
    ];
    check_all(Errno::NOSPC, &cases).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn eio() {
    check_all(Errno::IO, &in_every_call(Fault::ShutDown)).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn erofs() {
    check_all(Errno::ROFS, &in_every_call(Fault::ReadOnly)).await;
}

fn in_every_call(fault: Fault) -> [(Fault, Call); 4] {
    [Call::Write, Call::Sync, Call::Commit, Call::Replace].map(|c| (fault, c))
}

async fn check_all(errno: Errno, cases: &[(Fault, Call)]) {
    let Some((sled, [id])) = sled::isolated().await else { return };
    for &(fault, call) in cases {
        for error in fail(&sled, id, fault, call).await {
            let cause = Error::from_io(&error).unwrap().raw_os_error();
            let expected = Some(errno.raw_os_error());
            assert_eq!(cause, expected, "{fault:?} in {call:?}: {error}");
        }
    }
    report(format!(
        "{0} of {0} reported, whole and drained: {cases:?}",
        cases.len()
    ));
}

/// Tries to replace a file, and gives the error from `call` and each later
/// call.
async fn fail(
    sled: &TestSled,
    id: DiskId,
    fault: Fault,
    call: Call,
) -> Vec<io::Error> {
    let images = scratch().join("images");
    mount_tmpfs("images", &images);
    mount_remount(images.as_str(), MountFlags::empty(), "size=40m").unwrap();
    let volume = Volume::new("ext4", 32, &images, debug_dir(sled, id));
    let holder = lease(sled, id);
    let ledger = path(&holder, "ledger");
    ledger.replace(OLD).await.unwrap();
    let mut staged = ledger.stage().await.unwrap();
    let mut ballast = volume.dir.join("ballast");
    if let Fault::DeviceFull = fault {
        // Before the write, which the kernel may send to the device at any
        // time.
        volume.reserve_all_but_free_blocks();
        ballast = images.join("ballast");
        fill(&ballast);
    }
    staged.write_all(NEW).await.unwrap();
    staged.flush().await.unwrap();
    match fault {
        Fault::DeviceFull => {}
        Fault::Full => fill(&ballast),
        Fault::ShutDown => volume.shut_down(),
        Fault::ReadOnly => volume.abort(),
    }
    // Once there is room again, only the library remembers the failure.
    let make_room = || _ = fs::remove_file(&ballast);

    let mut results = Vec::new();
    match call {
        Call::Write | Call::Sync => {
            results.push(match call {
                Call::Write => {
                    staged.write_all(NEW).await.and(staged.flush().await)
                }
                _ => staged.sync_all().await.map_err(Into::into),
            });
            make_room();
            results.push(staged.write_all(b"more").await);
            results.push(staged.flush().await);
            results.push(staged.sync_all().await.map_err(Into::into));
            results.push(staged.commit().await.map_err(Into::into));
        }
        Call::Commit => results.push(staged.commit().await.map_err(Into::into)),
        Call::Replace => {
            results.push(ledger.replace(NEW).await.map_err(Into::into));
            drop(staged);
        }
    }
    make_room();
    holder.release();
    expunge_and_unmount(sled, id, &volume).await;

    volume.mount();
    sled.restore(id).await;
    let holder = lease(sled, id);
    path(&holder, "").sweep_staged().await.unwrap();
    assert_eq!(names(&volume.dir), ["ledger", "lost+found"]);
    assert!(fs::read(volume.dir.join("ledger")).unwrap() == OLD);
    volume.unmount();
    let accepted = |()| panic!("a call succeeded after {fault:?} in {call:?}");
    results.into_iter().map(|r| r.map_or_else(|e| e, accepted)).collect()
}

fn fill(path: &Utf8Path) {
    let mut zeros = io::repeat(0).take(1 << 30);
    let full = io::copy(&mut zeros, &mut File::create(path).unwrap());
    assert_eq!(full.unwrap_err().kind(), io::ErrorKind::StorageFull);
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_dataset_remounted_read_only_is_read_and_not_changed() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let volume = mount_debug(&sled, id);
    let holder = lease(&sled, id);
    let ledger = path(&holder, "ledger");
    ledger.replace(OLD).await.unwrap();

    // The kernel refuses this while any file is open for writing.
    mount_remount(volume.dir.as_str(), MountFlags::RDONLY, "").unwrap();
    let results = [
        ledger.write(NEW).await,
        ledger.replace(NEW).await,
        ledger.create().await.map(drop),
        ledger.stage().await.map(drop),
        ledger.remove_file().await,
    ];
    for result in &results {
        let kind = result.as_ref().unwrap_err().io_kind();
        assert_eq!(kind, io::ErrorKind::ReadOnlyFilesystem);
    }
    assert!(ledger.read().await.unwrap() == OLD);
    holder.release();
    expunge_and_unmount(&sled, id, &volume).await;
    report(format!("{0} of {0} changes refused with EROFS", results.len()));
}
