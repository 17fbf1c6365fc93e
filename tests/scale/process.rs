//! Running a test in a process of its own, and measuring that process.
//!
//! The real-disk tests include this file too.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fmt, fs, io, thread};

const STAGE: &str = "DISK_LEASE_TEST_STAGE";

/// The name that [`rerun`] gave this process, if that is what started it.
pub fn stage() -> Option<String> {
    env::var(STAGE).ok()
}

/// Runs the calling test again, with `launcher` as the start of its command
/// line, and panics unless it passes within `limit`.
///
/// `unstick` runs however it ends, and must make the process killable.
pub fn rerun(
    stage: &str,
    launcher: &[&str],
    limit: Duration,
    unstick: impl FnOnce(),
) {
    let test = test_name();
    let mut child = Command::new("env")
        .args(launcher)
        .arg(env::current_exe().unwrap())
        .args([&test, "--exact", "--ignored", "--nocapture"])
        .env(STAGE, stage)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let deadline = Instant::now() + limit;
    while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(20));
    }
    let finished = child.try_wait().unwrap().is_some();
    child.kill().unwrap();
    unstick();
    let status = child.wait().unwrap();
    assert!(finished, "{test} did not finish within {limit:?}");
    assert!(status.success(), "{test} failed as the {stage} ({status})");
    let summary = io::read_to_string(child.stdout.unwrap()).unwrap();
    assert!(summary.contains(" 1 passed"), "{test} did not run: {summary}");
}

fn test_name() -> String {
    thread::current().name().expect("a test's thread").to_owned()
}

/// Prints a line of figures in one write, since tests run side by side.
pub fn report(figures: String) {
    let line = format!("{}: {figures}\n", test_name());
    eprint!("{line}");
}

/// What this process is using.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub threads: u64,
    pub descriptors: usize,
    pub resident_kib: u64,
    pub peak_kib: u64,
}

impl Usage {
    pub fn now() -> Self {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let field = |name: &str| {
            let mut words = status.split_whitespace();
            words.find(|word| *word == name).expect(name);
            words.next().unwrap().parse().unwrap()
        };
        Self {
            threads: field("Threads:"),
            descriptors: fs::read_dir("/proc/self/fd").unwrap().count(),
            resident_kib: field("VmRSS:"),
            peak_kib: field("VmHWM:"),
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { threads, descriptors, resident_kib, peak_kib } = self;
        write!(
            f,
            "{threads} threads, {descriptors} descriptors, \
             {resident_kib} KiB resident (peak {peak_kib})"
        )
    }
}

/// Returns once `condition` holds, and panics if that takes half a minute.
pub async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
