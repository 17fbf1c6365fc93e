//! Atomic replacement, and sweeping up after a crash.

use std::fs;
use std::os::unix::fs::symlink;

use disk_lease::ErrorKind;

use super::{Read, Seek, Write};
use crate::support::*;

/// Disks in the field have names like this, so every release must sweep it.
const LEFTOVER: &str = ".disk-lease-staged.\
    6f1c0e5a9b7d4c3e8a2f1b0c9d8e7f6a.0a1b2c3d4e5f40718293a4b5c6d7e8f9";

#[tokio::test]
async fn the_old_file_stays_whole_until_the_commit() -> TestResult {
    set_up!(rig, root);
    let (path, mut old) = (root.join("ledger")?, String::new());
    io!(path.replace("old"))?;
    let mut reader = io!(path.open())?;
    let mut staged = io!(path.stage())?;
    io!(staged.write_all(b"new"))?;
    io!(staged.sync_all())?;
    assert_eq!(io!(path.read())?, b"old");

    io!(staged.write_all(b"er"))?;
    io!(staged.commit())?;
    assert_eq!(rig.real("ledger"), "newer");
    assert_eq!(names_in(&rig.dir), ["ledger"]);
    io!(reader.read_to_string(&mut old))?;
    assert_eq!(old, "old");
    Ok(())
}

#[tokio::test]
async fn dropping_discards() -> TestResult {
    set_up!(rig, root);
    let path = root.join("ledger")?;
    io!(path.write("old"))?;
    let mut staged = io!(path.stage())?;
    io!(staged.write_all(b"new"))?;
    drop(staged);
    assert_eq!(io!(root.read_dir())?.len(), 1);
    assert_eq!(rig.real("ledger"), "old");
    Ok(())
}

#[tokio::test]
async fn of_overlapping_writers_the_last_to_commit_wins() -> TestResult {
    set_up!(rig, root);
    let path = root.join("ledger")?;
    let (mut first, mut second) = (io!(path.stage())?, io!(path.stage())?);
    for _ in 0..3 {
        io!(first.write_all(b"1"))?;
        io!(second.write_all(b"22"))?;
    }
    io!(second.commit())?;
    assert_eq!(rig.real("ledger"), "222222");
    io!(first.commit())?;
    assert_eq!(rig.real("ledger"), "111");
    assert_eq!(names_in(&rig.dir), ["ledger"]);
    Ok(())
}

#[tokio::test]
async fn a_failed_write_fails_the_commit() -> TestResult {
    set_up!(rig, root);
    let path = root.join("ledger")?;
    io!(path.write("old"))?;
    let mut staged = io!(path.stage())?;
    io!(staged.seek(NO_ROOM))?;
    // A careless caller, who may or may not be told at once.
    _ = io!(staged.write_all(b"new"));
    assert_eq!(kind(io!(staged.commit())), ErrorKind::Io);
    assert_eq!(rig.real("ledger"), "old");
    assert_eq!(names_in(&rig.dir), ["ledger"]);
    Ok(())
}

#[tokio::test]
async fn a_commit_spares_a_symlink_that_came_meanwhile() -> TestResult {
    set_up!(rig, root);
    let staged = io!(root.join("ledger")?.stage())?;
    symlink("elsewhere", rig.dir.join("ledger"))?;
    assert_eq!(kind(io!(staged.commit())), ErrorKind::Symlink);
    assert!(rig.dir.join("ledger").is_symlink());
    assert_eq!(names_in(&rig.dir), ["ledger"]);
    Ok(())
}

#[tokio::test]
async fn a_sweep_removes_leftovers_and_nothing_else() -> TestResult {
    set_up!(rig, root);
    let mut staged = io!(root.join("ledger")?.stage())?;
    io!(staged.write_all(b"in use"))?;
    fs::create_dir(rig.dir.join("below"))?;
    fs::create_dir(rig.dir.join(LEFTOVER.replace("6f1c", "0000")))?;
    for name in [
        ".disk-lease-staged.notes",
        &format!("{LEFTOVER}.bak"),
        &format!("below/{LEFTOVER}"),
    ] {
        fs::write(rig.dir.join(name), "")?;
    }
    let others = names_in(&rig.dir);
    fs::write(rig.dir.join(LEFTOVER), "half")?;
    fs::write(rig.dir.join(LEFTOVER.replace("0a1b", "ffff")), "")?;

    assert_eq!(io!(root.sweep_staged())?, 2);
    assert_eq!(names_in(&rig.dir), others);
    assert_eq!(names_in(&rig.dir.join("below")), [LEFTOVER]);
    io!(staged.commit())?;
    assert_eq!(rig.real("ledger"), "in use");
    Ok(())
}

#[tokio::test]
async fn what_one_registry_stages_the_next_sweeps() -> TestResult {
    set_up!(rig, root);
    let _staged = io!(root.join("ledger")?.stage())?;
    let name = names_in(&rig.dir).remove(0);

    set_up!(restarted, root);
    fs::copy(rig.dir.join(&name), restarted.dir.join(&name))?;
    assert_eq!(io!(root.sweep_staged())?, 1);
    assert!(names_in(&restarted.dir).is_empty());
    Ok(())
}
