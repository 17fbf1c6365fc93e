//! The library at sizes well beyond a sled's.
//!
//! No test asserts an elapsed time. Each compares the CPU time of two sizes, or
//! does more than anything quadratic could finish within its limit, and prints
//! what it took. They need no root, and 5 GiB of temporary space:
//! `cargo test --test scale -- --ignored`.

#![cfg(target_os = "linux")]

mod process;

mod files;
mod registry;

use std::fmt;
use std::time::{Duration, Instant};

use disk_lease::{DatasetName, Lease, LeasedPath};

/// Runs the calling test in a process of its own, so that what it measures is
/// its own too. False means that this is that process.
fn passed_elsewhere() -> bool {
    if process::stage().is_some() {
        return false;
    }
    // Removed from here, even if the test is killed or overflows its stack.
    let scratch = camino_tempfile::tempdir().unwrap();
    let tmpdir = format!("TMPDIR={}", scratch.path());
    // With an arena for each thread, resident memory also counts what glibc
    // keeps in the arenas that past threads used.
    let settings = [&tmpdir, "MALLOC_ARENA_MAX=1"];
    process::rerun("test", &settings, Duration::from_secs(480), || ());
    true
}

fn debug_root(lease: &Lease) -> LeasedPath<'_> {
    lease.disk().dataset(DatasetName::DEBUG).unwrap().root()
}

/// Times the parts of a test.
struct Laps {
    last: Instant,
    times: Vec<String>,
}

impl Laps {
    fn start() -> Self {
        Self { last: Instant::now(), times: Vec::new() }
    }

    fn end(&mut self, part: &str) {
        self.times.push(format!("{part} {:.1?}", self.last.elapsed()));
        self.last = Instant::now();
    }
}

impl fmt::Display for Laps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.times.join(", "))
    }
}
