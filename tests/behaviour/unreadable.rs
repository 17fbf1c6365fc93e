//! Entries that cannot be read, or that change under an operation.

use std::fs::{self, Permissions};
use std::io::ErrorKind::PermissionDenied;
use std::os::unix::fs::PermissionsExt;

use disk_lease::ErrorKind;
use rustix::fs::{CWD, Mode, RenameFlags, mkfifoat, renameat_with};

use crate::support::*;

#[tokio::test]
async fn a_locked_directory_is_reported() -> TestResult {
    if passed_as_nobody() {
        return Ok(());
    }
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (top, locked) = (path(&lease, "top"), path(&lease, "top/locked"));
    locked.join("inside")?.create_dir_all().await?;
    let set_mode = |mode| {
        fs::set_permissions(
            rig.dir.join("top/locked"),
            Permissions::from_mode(mode),
        )
    };
    set_mode(0)?;

    let mut walk = top.walk().await?;
    assert_eq!(walk.next().unwrap()?.path(), locked);
    let refusal = error(walk.next().unwrap());
    assert_eq!(refusal.location(), Some(&locked.location()));
    assert_eq!(refusal.io_kind(), PermissionDenied);
    assert_eq!(error(top.remove_dir_all().await).io_kind(), PermissionDenied);
    Ok(set_mode(0o700)?)
}

#[tokio::test]
async fn a_fifo_swapped_in_during_an_open_does_not_block_it() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let [file, fifo] =
        ["file", "fifo"].map(|name| rig.dir.join(name).into_string());
    fs::write(&file, "content")?;
    mkfifoat(CWD, &fifo, Mode::RWXU)?;

    let reads = path(&lease, "file").spawn_blocking(|path| {
        for _ in 0..20_000 {
            match path.read() {
                Ok(bytes) => assert_eq!(bytes, b"content"),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Fifo),
            }
        }
    });
    let swaps = async {
        loop {
            renameat_with(CWD, &file, CWD, &fifo, RenameFlags::EXCHANGE)?;
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        done = soon(reads) => Ok(done?),
        failure = swaps => failure,
    }
}
