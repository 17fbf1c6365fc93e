//! A leased command's process group, which holds its disks until it has gone.

use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, kill_process_group, test_kill_process_group,
};
use tokio::sync::watch;

use super::launch::Failure;
use crate::count::Hold;
use crate::names::Result;

/// Only a process's parent hears of its exit, so the rest are polled.
const FIRST_POLL: Duration = Duration::from_millis(1);
const SLOWEST_POLL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct ProcessGroup {
    leader: Pid,
    state: Arc<watch::Sender<State>>,
}

#[derive(Default)]
struct State {
    /// The leader's.
    status: Option<Result<ExitStatus>>,
    is_killed: bool,
    /// From here on the group's number may be another's.
    is_gone: bool,
}

pub(super) struct Watcher {
    group: ProcessGroup,
    leader: Child,
    holds: Vec<Hold>,
}

impl ProcessGroup {
    pub(super) fn new(leader: Child, holds: Vec<Hold>) -> (Self, Watcher) {
        let state = Arc::new(watch::Sender::default());
        let group = Self { leader: Pid::from_child(&leader), state };
        (group.clone(), Watcher { group, leader, holds })
    }

    pub(super) fn id(&self) -> u32 {
        self.leader.as_raw_pid().unsigned_abs()
    }

    pub(super) fn kill(&self) -> Result<(), Errno> {
        let mut killed = Ok(());
        self.state.send_modify(|state| {
            if !state.is_gone {
                killed = kill_process_group(self.leader, Signal::KILL);
                state.is_killed |= killed.is_ok();
            }
        });
        killed.or_else(|e| if e == Errno::SRCH { Ok(()) } else { Err(e) })
    }

    pub(super) async fn wait(self) -> Result<ExitStatus> {
        let is_over = |state: &State| {
            state.status.is_some() && (state.is_gone || !state.is_killed)
        };
        let mut changes = self.state.subscribe();
        let state =
            changes.wait_for(is_over).await.expect("this has the sender");
        state.status.clone().expect("it is over")
    }

    fn is_alive(&self) -> bool {
        test_kill_process_group(self.leader) != Err(Errno::SRCH)
            && !(cfg!(target_os = "linux") && self.has_only_zombies())
    }

    /// In a container, nothing may ever reap the group's orphans. Two listings
    /// that agree show that none forked and exited during the first.
    fn has_only_zombies(&self) -> bool {
        let group = self.id().to_string();
        let zombies = || {
            let mut zombies = Vec::new();
            for entry in std::fs::read_dir("/proc").ok()?.flatten() {
                let stat = std::fs::read(entry.path().join("stat"));
                let stat =
                    String::from_utf8_lossy(stat.as_deref().unwrap_or(b""));
                // The command's name, in brackets, may have anything in it.
                let fields = stat.rsplit_once(") ").unwrap_or_default().1;
                let fields: Vec<_> = fields.split(' ').collect();
                if fields.get(2) == Some(&&*group) {
                    let (state, threads) = (fields[0], *fields.get(17)?);
                    (state == "Z" && threads == "1").then_some(())?;
                    zombies.push(entry.file_name());
                }
            }
            Some(zombies).filter(|zombies| !zombies.is_empty())
        };
        zombies().is_some_and(|first| zombies() == Some(first))
    }
}

impl Watcher {
    /// Returns once the group has gone. `on_exit` hears of the leader's end; if
    /// nothing outlived it, the disks have been let go by then.
    pub(super) fn watch(
        mut self,
        failure: Failure,
        on_exit: impl FnOnce(Result<ExitStatus>),
    ) {
        let mut exit = Some((self.leader.wait().map_err(failure), on_exit));
        let mut pause = FIRST_POLL;
        loop {
            let is_gone = !self.group.is_alive();
            if is_gone {
                self.holds.clear();
            }
            let exit = exit.take();
            self.group.state.send_modify(|state| {
                state.is_gone = is_gone;
                if let Some((status, _)) = &exit {
                    state.status = Some(status.clone());
                }
            });
            if let Some((status, on_exit)) = exit {
                on_exit(status);
            }
            if is_gone {
                return;
            }
            std::thread::sleep(pause);
            pause = SLOWEST_POLL.min(pause * 2);
        }
    }
}
