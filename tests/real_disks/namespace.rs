//! Private mount and process namespaces for each test.
//!
//! A test starts itself twice more: as a supervisor, which is the namespaces'
//! first process, and under that as the test proper. When the supervisor exits,
//! the kernel ends every other process there and unmounts everything. Only a
//! frozen filesystem would survive that, so the supervisor thaws them first.

use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use camino::{Utf8Path, Utf8PathBuf};
use rustix::mount::MountFlags;

use crate::process::{rerun, stage};

const LIMIT: Duration = Duration::from_secs(300);

/// Gives the test proper an empty directory, in memory. Any other process gets
/// `None`, once the test proper has passed.
pub fn enter() -> Option<Utf8PathBuf> {
    match stage().as_deref() {
        None => start_supervisor(),
        Some("supervisor") => supervise(),
        Some(_) => return Some(scratch()),
    }
    None
}

pub fn scratch() -> Utf8PathBuf {
    env::temp_dir().try_into().unwrap()
}

fn start_supervisor() {
    assert!(rustix::process::geteuid().is_root(), "this test needs root");
    let scratch = camino_tempfile::tempdir().unwrap();
    let path = scratch.path().canonicalize_utf8().unwrap();
    let launcher = [
        &format!("TMPDIR={path}"),
        "unshare",
        "--mount",
        "--propagation=private",
        "--pid",
        "--fork",
        "--mount-proc",
    ];
    rerun("supervisor", &launcher, LIMIT * 2, || ());
}

fn supervise() {
    assert_eq!(std::process::id(), 1, "not in a new namespace");
    mount_tmpfs("scratch", &scratch());
    rerun("test", &[], LIMIT, || {
        // Oldest first, so that a filesystem thaws before an image on it.
        for dir in mount_points().iter().filter(|d| d.starts_with(scratch())) {
            // This fails for those that are not frozen.
            _ = Command::new("fsfreeze").arg("-u").arg(dir).output();
        }
    });
}

fn mount_points() -> Vec<Utf8PathBuf> {
    let table = fs::read_to_string("/proc/self/mounts").unwrap();
    table.lines().map(|line| line.split(' ').nth(1).unwrap().into()).collect()
}

pub fn mount_tmpfs(source: &str, dir: &Utf8Path) {
    fs::create_dir_all(dir).unwrap();
    let (dir, flags) = (dir.as_str(), MountFlags::empty());
    rustix::mount::mount(source, dir, "tmpfs", flags, None).unwrap();
}
