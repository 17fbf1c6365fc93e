//! A leased command's process group, which holds its disks until it has gone.

use std::collections::BTreeSet;
use std::io;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, getpid, kill_process, kill_process_group,
    test_kill_process_group,
};
use tokio::sync::watch;

use super::process_table::{Process, processes};
use crate::count::Hold;
use crate::names::{Error, Result};

/// Only a process's parent hears of its exit, so the others are polled.
const FIRST_POLL: Duration = Duration::from_millis(1);
const SLOWEST_POLL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct ProcessGroup {
    leader: Pid,
    progress: Arc<watch::Sender<Progress>>,
}

struct Progress {
    /// How the leader ended.
    status: Option<Result<ExitStatus>>,
    is_killed: bool,
    /// The command's group, and those of the descendants that a kill found.
    /// Each is removed once it has gone, since its number may then be reused.
    groups: Vec<Pid>,
}

pub(super) struct Watcher {
    group: ProcessGroup,
    leader: Child,
    holds: Vec<Hold>,
}

impl ProcessGroup {
    pub(super) fn new(child: Child, holds: Vec<Hold>) -> (Self, Watcher) {
        let leader = Pid::from_child(&child);
        let progress =
            Progress { status: None, is_killed: false, groups: vec![leader] };
        let group =
            Self { leader, progress: watch::Sender::new(progress).into() };
        (group.clone(), Watcher { group, leader: child, holds })
    }

    pub(super) fn id(&self) -> u32 {
        self.leader.as_raw_pid().unsigned_abs()
    }

    pub(super) fn kill(&self) -> Result<(), Errno> {
        let mut outcome = Ok(());
        self.progress.send_modify(|progress| {
            stop_with_descendants(&mut progress.groups);
            for &group in &progress.groups {
                match kill_process_group(group, Signal::KILL) {
                    Ok(()) | Err(Errno::SRCH) => {}
                    Err(errno) => outcome = Err(errno),
                }
            }
            progress.is_killed |= outcome.is_ok();
        });
        outcome
    }

    pub(super) async fn wait(self) -> Result<ExitStatus> {
        let is_over = |now: &Progress| {
            now.status.is_some() && (now.groups.is_empty() || !now.is_killed)
        };
        let mut changes = self.progress.subscribe();
        let end = changes.wait_for(is_over).await.expect("this has the sender");
        end.status.clone().expect("it is over")
    }
}

/// Stops each of `groups`, and adds the groups of their members' descendants.
///
/// Nothing is killed yet, because a process whose parent dies can no longer be
/// traced to it. Each group is stopped before its children are looked for, so
/// that it cannot start more.
fn stop_with_descendants(groups: &mut Vec<Pid>) {
    let mut stopped = 0;
    while stopped < groups.len() {
        for &group in &groups[stopped..] {
            _ = kill_process_group(group, Signal::STOP);
        }
        stopped = groups.len();
        let all = processes();
        // `getpgrp` panics in a container whose first group was made outside it.
        let own = all.iter().find(|p| p.id == getpid().as_raw_pid());
        let own_group = own.map(|process| process.group);
        let members = all.iter().filter(|p| groups.contains(&p.group));
        let members: BTreeSet<_> = members.map(|p| p.id).collect();
        for child in all.iter().filter(|p| members.contains(&p.parent)) {
            if Some(child.group) == own_group {
                // It has joined this process's own group, which must survive.
                _ = Pid::from_raw(child.id)
                    .map(|id| kill_process(id, Signal::KILL));
            } else if !groups.contains(&child.group) {
                groups.push(child.group);
            }
        }
    }
}

fn is_alive(group: Pid) -> bool {
    test_kill_process_group(group) != Err(Errno::SRCH)
        && !(cfg!(target_os = "linux") && has_only_zombies(group))
}

/// In a container, nothing may ever reap a group's orphans. Two listings that
/// agree show that no member forked and exited during the first.
fn has_only_zombies(group: Pid) -> bool {
    let members = || -> Vec<Process> {
        processes().into_iter().filter(|p| p.group == group).collect()
    };
    let first = members();
    !first.is_empty() && first.iter().all(|p| p.is_zombie) && members() == first
}

impl Watcher {
    /// Returns once every group has gone. `on_exit` is told of the leader's end.
    /// If nothing outlived the leader, the disks have been let go by then.
    pub(super) fn watch(
        mut self,
        failure: impl FnOnce(io::Error) -> Error,
        on_exit: impl FnOnce(Result<ExitStatus>),
    ) {
        let status = self.leader.wait().map_err(failure);
        let (progress, mut on_exit) = (&self.group.progress, Some(on_exit));
        let mut pause = FIRST_POLL;
        loop {
            let mut gone = progress.borrow().groups.clone();
            gone.retain(|&group| !is_alive(group));
            // A kill may have added groups since they were cloned.
            let is_over = progress.borrow().groups == gone;
            if is_over {
                self.holds.clear();
            }
            progress.send_modify(|progress| {
                progress.groups.retain(|group| !gone.contains(group));
                progress.status = Some(status.clone());
            });
            if let Some(on_exit) = on_exit.take() {
                on_exit(status.clone());
            }
            if is_over {
                return;
            }
            std::thread::sleep(pause);
            pause = SLOWEST_POLL.min(pause * 2);
        }
    }
}
