//! A sled in the guest.

use std::os::unix::fs::symlink;
use std::{env, fs, panic};

use camino::{Utf8Path, Utf8PathBuf};

use crate::config::Disk;
use crate::guest::{self, Device};
use crate::run::{run, try_run};
use crate::sled::{PROGRAM, Sled};

/// In the guest, gives a sled whose agent has not started, and the number of
/// this boot. On the host it gives nothing, once the test has passed there.
pub fn enter() -> Option<(Sled, u32)> {
    // The guest has no cargo to ask where the agent is.
    if Utf8Path::new(env!("CARGO")).exists() {
        assert_eq!(*PROGRAM, program());
    }
    let boot = guest::enter_with(&[program().as_str()])?;
    let sled = Sled::with_command(&program(), &["--zfs"]);
    fs::create_dir(sled.root.join("devices")).unwrap();

    let (log, end_guest) = (sled.root.join("agent.log"), panic::take_hook());
    panic::set_hook(Box::new(move |panic| {
        let log = fs::read_to_string(&log).unwrap_or_default();
        let notes = log.lines().filter(|line| !line.contains("remote_addr"));
        notes.for_each(|line| println!("{line}"));
        end_guest(panic)
    }));
    Some((sled, boot))
}

fn program() -> Utf8PathBuf {
    let tests = Utf8PathBuf::try_from(env::current_exe().unwrap()).unwrap();
    tests.ancestors().nth(2).unwrap().join("examples/sled_agent")
}

pub fn device_link(sled: &Sled, serial: &str) -> Utf8PathBuf {
    sled.root.join("devices").join(serial)
}

pub fn plug(sled: &Sled, serial: &str, device: Device) {
    symlink(device.path(), device_link(sled, serial)).unwrap();
}

pub fn pool(disk: Disk) -> String {
    format!("oxp_{}", disk.pool)
}

pub fn is_imported(disk: Disk) -> bool {
    try_run(&["zpool", "list", &pool(disk)]).is_ok()
}

pub fn exists(disk: Disk, dataset: &str) -> bool {
    try_run(&["zfs", "list", &format!("{}/{dataset}", pool(disk))]).is_ok()
}

pub fn property(disk: Disk, dataset: &str, property: &str) -> String {
    let dataset = format!("{}/{dataset}", pool(disk));
    run(&["zfs", "get", "-H", "-o", "value", property, &dataset])
}

/// Does what udev would for the guest's first zvol, ahead of time.
pub fn link_zvol(disk: Disk, zvol: &str) {
    let link = Utf8Path::new("/dev/zvol").join(pool(disk)).join(zvol);
    fs::create_dir_all(link.parent().unwrap()).unwrap();
    symlink("/dev/zd0", link).unwrap();
}
