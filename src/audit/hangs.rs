//! Telling a process that hangs in a system call from one that is busy or idle.

use std::collections::{BTreeMap, BTreeSet};

use super::scan::Scanner;
use super::workers::{Progress, Question};

/// Where the code runs that holds a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Suspect {
    Process(u32),
    Group(u32),
    /// This process, and the children that it starts without a lease.
    OwnGroup,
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
type Thread = (Suspect, u32, u32);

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

    /// One thread is enough, since the rest of a pipeline waits for it.
    pub(crate) fn includes(&self, suspect: Suspect) -> bool {
        self.hung.iter().any(|thread| thread.0 == suspect)
    }
}

impl Scanner {
    /// A process that cannot be read shows no sleeper.
    pub(super) fn sample(&self, suspects: BTreeSet<Suspect>) -> Sample {
        let system = self.system.clone();
        let own_group = system.group(std::process::id());
        let ask = move |pid, _: &Progress| {
            let group = system.group(pid);
            let matching = suspects.iter().filter(|suspect| match suspect {
                Suspect::Process(process) => pid == *process,
                Suspect::Group(leader) => group == Some(*leader),
                Suspect::OwnGroup => group == own_group,
            });
            let mut found = Vec::new();
            for &suspect in matching {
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
