//! Running a test in a QEMU guest that has kernel OpenZFS.
//!
//! A test boots a guest of its own and starts itself again in there, as root.
//! So it may wreck a pool, and nothing that it does touches the host. The guest
//! has busybox, bash, `zfs`, `zpool`, loopback and four blank disks of 1 GiB.

// Each package's tests use a different part.
#![allow(dead_code)]

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, panic, thread};

const BOOT: &str = "DISK_LEASE_GUEST_BOOT";
const LIMIT_SECONDS: &str = "1200";
const POWER_CUT: i32 = 137;

/// True in the guest. On the host it is false, once the test has passed there.
pub fn enter() -> bool {
    enter_with(&[]).is_some()
}

/// Like [`enter`], and copies `programs` into the guest at the same paths.
/// Gives the number of this boot, which is 1 until [`cut_power`].
pub fn enter_with(programs: &[&str]) -> Option<u32> {
    if let Ok(boot) = env::var(BOOT) {
        // Unwinding could wait for ever on a pool that the test has killed.
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            print(panic);
            exit(101)
        }));
        return Some(boot.parse().unwrap());
    }
    let disks = camino_tempfile::tempdir().unwrap();
    let mut codes = (1..).map(|n| boot(n, disks.path().as_ref(), programs));
    match codes.find(|&code| code != POWER_CUT).unwrap() {
        0 => None,
        124 => panic!("the guest ran for over {LIMIT_SECONDS} seconds"),
        125 => panic!("the guest died"),
        code => panic!("the test failed in the guest, with code {code}"),
    }
}

fn boot(number: u32, disks: &Path, programs: &[&str]) -> i32 {
    let test = thread::current().name().expect("a test's thread").to_owned();
    let tests = env::current_exe().unwrap();
    let mut guest = Command::new(boot_script())
        .args([disks, LIMIT_SECONDS.as_ref(), &tests])
        .args(programs)
        .args(["--", "env", &format!("{BOOT}={number}")])
        .arg(&tests)
        .args([&test, "--exact", "--ignored", "--nocapture"])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut ran = false;
    for line in BufReader::new(guest.stdout.take().unwrap()).split(b'\n') {
        let line = String::from_utf8_lossy(&line.unwrap()).into_owned();
        ran |= line == "running 1 test";
        if line.starts_with(&format!("{test}: ")) {
            // A line of figures, which is shown even if the test passes.
            io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
        } else if !line.is_empty() && !line.starts_with("test result:") {
            println!("boot {number}| {line}");
        }
    }
    let code = guest.wait().unwrap().code().expect("no signal");
    assert!(ran || code != 0, "{test} did not run in the guest");
    code
}

fn boot_script() -> PathBuf {
    let above = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    let mut scripts = above.map(|dir| dir.join(".ci/guest/boot"));
    scripts.find(|script| script.exists()).expect("a checkout, with its .ci")
}

/// Loses the guest's memory, and runs the test again on the same disks.
pub fn cut_power() -> ! {
    exit(POWER_CUT)
}

/// Passes the test now, for one that leaves threads stuck in the kernel.
pub fn pass() -> ! {
    exit(0)
}

fn exit(code: i32) -> ! {
    _ = Command::new("tell-host").args(["exit", &code.to_string()]).status();
    std::process::abort()
}

/// One of the guest's disks, from 0 to 3.
#[derive(Clone, Copy, Debug)]
pub struct Device(pub u8);

impl Device {
    /// What to give `zpool create`, or `zpool import -d`.
    pub fn path(self) -> String {
        format!("/dev/disk{}", self.0)
    }

    /// Makes all I/O fail. ZFS suspends the pool when it next writes.
    pub fn fail(self) {
        self.set_state("offline");
    }

    /// Undoes [`fail`](Self::fail). The pool then needs `zpool clear`.
    pub fn revive(self) {
        self.set_state("running");
    }

    /// Limits writes to so many bytes a second. Zero is no limit.
    pub fn throttle(self, rate: u64) {
        let drive = self.0;
        let order =
            format!("block_set_io_throttle drive{drive} 0 0 {rate} 0 0 0");
        let status =
            Command::new("tell-host").args(["monitor", &order]).status();
        assert!(status.unwrap().success());
    }

    fn set_state(self, state: &str) {
        let partition = fs::read_link(self.path()).unwrap();
        let disk = partition.to_str().unwrap().trim_end_matches('1');
        fs::write(
            format!("/sys/block/{disk}/device/state"),
            format!("{state}\n"),
        )
        .unwrap();
    }
}
