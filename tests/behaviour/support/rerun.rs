//! Running the calling test again, in another process.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::geteuid;

const ALONE: &str = "DISK_LEASE_TEST_IS_ALONE";
const NOBODY: u32 = 65534;

/// Root is refused nothing, so under root this runs the calling test again as
/// nobody, and says that it has.
pub fn passed_as_nobody() -> bool {
    geteuid().is_root() && passed_alone()
}

/// Runs the calling test again in a process of its own, without root, and says
/// that it has. False means that this is that process.
pub fn passed_alone() -> bool {
    if std::env::var_os(ALONE).is_some() {
        return false;
    }
    let name = std::thread::current().name().unwrap().to_owned();
    // The user `nobody` may be shut out of the build directory, so reach the
    // program through `/proc` where that is possible.
    let program = cfg_select! {
        target_os = "linux" => "/proc/self/exe",
        target_os = "illumos" => "/proc/self/object/a.out",
        _ => std::env::current_exe().unwrap(),
    };
    let mut again = Command::new(program);
    again.args(["--exact", &name]).env(ALONE, "1");
    if geteuid().is_root() {
        again.uid(NOBODY).gid(NOBODY).env_remove("TMPDIR");
    }
    let output = again.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("ok. 1 passed"), "{text}");
    true
}
