//! Telling a process that hangs in a system call from one that is busy or idle.
//!
//! A *suspect* is a pid. It stands for that process, the group that it leads, and
//! the descendants of those, since each may be what the others wait for.

use std::collections::{BTreeMap, BTreeSet};

use super::scan::Scanner;
use super::workers::{Progress, Question};

/// The limit on a walk up to a process's ancestors, whose pids may be reused.
const MAX_DEPTH: usize = 64;

pub(super) struct Family {
    pub(super) parent: u32,
    pub(super) group: u32,
}

/// A thread that sleeps in the kernel, where not even a signal wakes it.
pub(super) struct Sleeper {
    pub(super) thread: u32,
    /// Changes whenever the thread runs.
    pub(super) activity: Vec<u8>,
}

/// The suspects' sleeping threads at one moment, with the activity of each.
#[derive(Default)]
pub(crate) struct Sample(BTreeMap<Thread, Vec<u8>>);

/// A suspect, one of its processes, and a thread of that.
type Thread = (u32, u32, u32);

/// The threads that slept from one sample to the next, and still sleep.
#[derive(Default)]
pub(crate) struct Hangs {
    last: Sample,
    hung: BTreeSet<Thread>,
}

impl Hangs {
    pub(crate) fn record(&mut self, sample: Sample) {
        // ZFS wakes a hung thread now and then, only to see that it still waits.
        let hung = sample.0.iter().filter(|(thread, activity)| {
            self.hung.contains(thread)
                || self.last.0.get(thread) == Some(activity)
        });
        self.hung = hung.map(|(thread, _)| *thread).collect();
        self.last = sample;
    }

    pub(crate) fn includes(&self, suspect: u32) -> bool {
        self.hung.iter().any(|thread| thread.0 == suspect)
    }
}

impl Scanner {
    /// A process that cannot be read shows no sleeper.
    pub(super) fn sample(&self, suspects: BTreeSet<u32>) -> Sample {
        let system = self.system.clone();
        let ask = move |pid, _: &Progress| {
            let (mut kin, mut ancestor) = (BTreeSet::new(), pid);
            for _ in 0..MAX_DEPTH {
                let Some(family) = system.family(ancestor) else { break };
                kin.extend([ancestor, family.group]);
                ancestor = family.parent;
                if ancestor == 0 {
                    break;
                }
            }
            let mut found = Vec::new();
            for &suspect in suspects.intersection(&kin) {
                for sleeper in system.sleepers(pid).unwrap_or_default() {
                    found.push((
                        (suspect, pid, sleeper.thread),
                        sleeper.activity,
                    ));
                }
            }
            found
        };
        let pids = self.system.processes().unwrap_or_default();
        let answers = self.workers.ask_each(pids, Question::Sleepers, ask);
        Sample(answers.answered.into_values().flatten().collect())
    }
}
