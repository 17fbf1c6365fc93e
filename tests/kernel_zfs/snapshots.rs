//! Snapshots, which the kernel mounts on demand under `.zfs` and unmounts when
//! they are idle.

use std::fs;
use std::thread::{self, JoinHandle};

use camino::Utf8Path;
use disk_lease::{DatasetName, ErrorKind, Lease, Result};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};

use crate::pool::{mounted, tune};
use crate::process::report;
use crate::run::run;
use crate::sled::{self, export, lease, nested, path};

async fn read(lease: &Lease, snapshot: &str) -> Result<String> {
    let debug = lease.disk().dataset(DatasetName::DEBUG)?;
    debug.snapshot(snapshot)?.join("file")?.read_to_string().await
}

fn mounted_snapshots() -> usize {
    mounted().iter().filter(|source| source.contains('@')).count()
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn one_that_is_missing_or_destroyed_is_not_mounted() {
    let Some((sled, [pool])) = sled::boot().await else { return };
    let holder = lease(&sled, pool.id);
    let refusal = async || read(&holder, "s").await.unwrap_err().kind();
    assert_eq!(refusal().await, ErrorKind::NotMounted);

    for content in ["first", "second"] {
        path(&holder, "file").write(content).await.unwrap();
        let snapshot = pool.snapshot("s");
        path(&holder, "file").write("later").await.unwrap();
        assert_eq!(read(&holder, "s").await.unwrap(), content);
        run(&["zfs", "destroy", &snapshot]);
        assert_eq!(refusal().await, ErrorKind::NotMounted);
        assert_eq!(refusal().await, ErrorKind::NotMounted);
    }
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn a_path_in_one_is_located_before_and_after_it_is_mounted() {
    let Some((sled, [pool])) = sled::boot().await else { return };
    fs::write(pool.path("nested/file"), "old").unwrap();
    run(&["zfs", "snapshot", &format!("{}@s", pool.dataset(nested()))]);
    fs::write(pool.path("nested/file"), "new").unwrap();

    let holder = lease(&sled, pool.id);
    for already_mounted in 0..2 {
        assert_eq!(mounted_snapshots(), already_mounted);
        let real = pool.path("nested/.zfs/snapshot/s/file");
        let file = holder.disk().locate(&real).await.unwrap();
        assert_eq!(file.location().dataset(), &nested());
        assert_eq!(file.location().snapshot(), Some("s"));
        assert_eq!(file.read_to_string().await.unwrap(), "old");
    }
    holder.release();
    export(&sled, &sled.expunge(pool.id).await, &pool).await;
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn reads_succeed_while_its_mount_keeps_expiring() {
    const EXPIRIES: usize = 200;
    let Some((sled, [pool])) = sled::boot().await else { return };
    fs::write(pool.path("file"), "old").unwrap();
    pool.snapshot("s");
    let dir = pool.path(".zfs/snapshot/s");

    let (holder, mut reads) = (lease(&sled, pool.id), 0);
    let expiry = expire(&dir, EXPIRIES);
    while !expiry.is_finished() {
        assert_eq!(read(&holder, "s").await.unwrap(), "old");
        reads += 1;
    }
    expiry.join().unwrap();

    let (expiry, mut loops) = (expire(&dir, EXPIRIES), 0);
    while !expiry.is_finished() {
        let error = fs::read(dir.join("file")).err();
        let errno = error.as_ref().and_then(Errno::from_io_error);
        loops += usize::from(errno == Some(Errno::LOOP));
    }
    report(format!(
        "{reads} of {reads} reads across {EXPIRIES} unmounts; std met ELOOP \
         {loops} times"
    ));
    assert!(loops > 0, "the unmounts provoke no race");
}

/// Unmounts a snapshot whenever it can. ZFS's own timer does the same, but
/// only after a pause in the reads.
fn expire(dir: &Utf8Path, times: usize) -> JoinHandle<()> {
    let dir = dir.to_owned();
    let try_unmount = move || {
        mounted_snapshots() > 0
            && unmount(dir.as_str(), UnmountFlags::NOFOLLOW).is_ok()
    };
    thread::spawn(move || (0..times).for_each(|_| while !try_unmount() {}))
}

#[tokio::test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
async fn the_control_directory_is_neither_walked_nor_joined() {
    const SNAPSHOTS: usize = 30;
    let Some((sled, [pool])) = sled::boot().await else { return };
    let debug = pool.dataset(DatasetName::DEBUG);
    run(&["zfs", "set", "snapdir=visible", &debug]);
    // As on illumos, `mkdir` takes a snapshot.
    tune("zfs_admin_snapshot", 1);
    fs::write(pool.path("file"), "").unwrap();
    for n in 0..SNAPSHOTS {
        fs::create_dir(pool.path(&format!(".zfs/snapshot/{n}"))).unwrap();
    }
    let listed = run(&["zfs", "list", "-Ht", "snapshot", &debug]);
    assert_eq!(listed.lines().count(), SNAPSHOTS);

    let holder = lease(&sled, pool.id);
    let root = path(&holder, "");
    assert!(root.join(".zfs/snapshot/x").is_err());
    assert!(root.join("./.zfs").is_err());
    let entries = root.walk().await.unwrap();
    let mut found: Vec<_> = entries
        .map(|entry| entry.unwrap().path().relative_path().to_owned())
        .collect();
    found.sort();
    assert_eq!(found, ["file", "nested"]);
    assert_eq!(mounted_snapshots(), 0);

    // The control: a walk by plain paths.
    run(&["find", pool.path("").as_str()]);
    assert_eq!(mounted_snapshots(), SNAPSHOTS);
}
