//! Processes that use a disk and know nothing of leases.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use camino::Utf8Path;
use disk_lease::{Holder, ProcessUse, Release, Relinquished};

use crate::process::{report, until};
use crate::sled::proof;

/// Sleeping processes, each with the use that the audit should name.
pub struct Outsiders(Vec<(Child, ProcessUse)>);

impl Outsiders {
    /// One process with a file open in `dir`, and one that works there.
    pub fn using(dir: &Utf8Path) -> Self {
        let file = File::create(dir.join("held")).unwrap();
        let writer = sleep().stdout(file).spawn().unwrap();
        let shell = sleep().current_dir(dir).spawn().unwrap();
        Self(vec![
            (writer, ProcessUse::OpenFile),
            (shell, ProcessUse::WorkingDirectory),
        ])
    }

    /// A process with a mount namespace of its own, which runs `script` there
    /// and then works in `dir`. The script knows `dir` as `$0`.
    pub async fn in_another_namespace(script: &str, dir: &Utf8Path) -> Self {
        let script = format!(r#"{script} && cd "$0" && exec sleep 600"#);
        let mut unshare = Command::new("unshare");
        unshare.args(["-m", "sh", "-c", &script, dir.as_str()]);
        let child = unshare.spawn().unwrap();
        let name = || fs::read(format!("/proc/{}/comm", child.id())).unwrap();
        until("it has started", || name() == b"sleep\n").await;
        Self(vec![(child, ProcessUse::WorkingDirectory)])
    }

    /// A process that has mapped a file in `dir`, and closed its descriptor. The
    /// dynamic linker does that with a library that it is told to preload.
    pub async fn mapping(dir: &Utf8Path) -> Self {
        let ours = fs::read_to_string("/proc/self/maps").unwrap();
        let mut words = ours.split_whitespace();
        let library = words.find(|word| word.contains("/libgcc_s.")).unwrap();
        let copy = dir.join("mapped.so");
        fs::copy(library, &copy).unwrap();

        let child = sleep().env("LD_PRELOAD", &copy).spawn().unwrap();
        let proc = format!("/proc/{}", child.id());
        let is_mapped = || {
            let maps = fs::read_to_string(format!("{proc}/maps")).unwrap();
            maps.contains(copy.as_str())
        };
        let is_open = || {
            let mut fds = fs::read_dir(format!("{proc}/fd")).unwrap().flatten();
            fds.any(|fd| fs::read_link(fd.path()).is_ok_and(|to| to == copy))
        };
        until("only the mapping is left", || is_mapped() && !is_open()).await;
        Self(vec![(child, ProcessUse::Mapping)])
    }

    /// The device number of the first one's working directory.
    pub fn working_device(&self) -> u64 {
        let (child, _) = &self.0[0];
        fs::metadata(format!("/proc/{}/cwd", child.id())).unwrap().dev()
    }

    pub fn end(self) {
        for (mut child, _) in self.0 {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    /// Checks that `release` names each and waits for it, as they exit in turn.
    pub async fn delay(mut self, release: &Release) -> Relinquished {
        let (count, mut last_exit) = (self.0.len(), Instant::now());
        while !self.0.is_empty() {
            let expected = |(child, how): &(Child, _)| Holder::Process {
                pid: child.id(),
                command: Some("sleep".into()),
                uses: vec![*how],
            };
            let expected: Vec<_> = self.0.iter().map(expected).collect();
            let early = release.relinquished_within(Duration::from_millis(50));
            assert!(early.await.is_err(), "a proof despite {expected:?}");
            let are_named = || release.blockers().holders == expected;
            until("the release names exactly them", are_named).await;

            let (mut child, _) = self.0.remove(0);
            child.kill().unwrap();
            child.wait().unwrap();
            last_exit = Instant::now();
        }
        let proof = proof(release).await;
        let took = last_exit.elapsed();
        report(format!(
            "{count} of {count} holders named; proof {took:.1?} after the last exit"
        ));
        proof
    }
}

fn sleep() -> Command {
    let mut sleep = Command::new("sleep");
    sleep.arg("600");
    sleep
}
