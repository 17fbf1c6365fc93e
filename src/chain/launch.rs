//! Starting a leased command, on a thread that then watches its process group.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Access, access};
use rustix::io::retry_on_intr;
use slog::Logger;

use super::process_group::ProcessGroup;
use crate::count::Hold;
use crate::io::{Job, Reply};
use crate::names::{Error, Fault, Result};
use crate::threads::ClockHold;

/// Where `execvp` looks when there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// What a [`Command`] is made from, once its paths are known and held.
#[derive(Default)]
pub(super) struct Launch {
    pub(super) program: OsString,
    pub(super) args: Vec<OsString>,
    pub(super) env: BTreeMap<OsString, OsString>,
    pub(super) clears_env: bool,
    pub(super) current_dir: Option<PathBuf>,
    pub(super) stdin: Option<Stdio>,
    pub(super) stdout: Option<Stdio>,
    pub(super) stderr: Option<Stdio>,
    pub(super) holds: Vec<Hold>,
}

/// A child on its way to the caller. If it never arrives nobody could stop it,
/// so it is killed.
pub(super) struct Started {
    pub(super) pipes: [Option<OwnedFd>; 3],
    group: Option<ProcessGroup>,
}

impl Launch {
    pub(super) async fn spawn(self, log: &Logger) -> Result<Started> {
        // Tokio starts a child without yielding, so a paused clock must not
        // advance while ours starts.
        let clock = ClockHold::take();
        self.on_own_thread(log, |mut child, holds, failure, reply| {
            let pipes = take_pipes(&mut child);
            let (group, watcher) = ProcessGroup::new(child, holds);
            reply.send(Ok(Started { pipes, group: Some(group) }));
            drop(clock);
            watcher.watch(failure, |_| ());
        })
        .await
    }

    pub(super) async fn output(self, log: &Logger) -> Result<Output> {
        // Dropping this future closes the pipe, which wakes `read_both`.
        let (cancelled, _until_dropped) = io::pipe().map_err(self.failure())?;
        self.on_own_thread(log, move |mut child, holds, failure, reply| {
            let [_, stdout, stderr] = take_pipes(&mut child);
            let read = read_both([stdout, stderr], cancelled).map_err(&failure);
            ProcessGroup::new(child, holds).1.watch(failure, |status| {
                reply.send(status.and_then(|status| {
                    let [stdout, stderr] = read?;
                    Ok(Output { status, stdout, stderr })
                }));
            });
        })
        .await
    }

    /// Starting can block, on a program or directory on a hung disk.
    async fn on_own_thread<T: Send + 'static>(
        self,
        log: &Logger,
        then: impl FnOnce(Child, Vec<Hold>, Failure, Reply<T>) + Send + 'static,
    ) -> Result<T> {
        let (reply, replied) = Job::awaiting_reply(log);
        let (failure, thread_failure) = (self.failure(), self.failure());
        let run = move || match self.start() {
            Ok((child, holds)) => then(child, holds, failure, reply),
            Err(error) => reply.send(Err(failure(error))),
        };
        let thread = std::thread::Builder::new().name("disk-command".into());
        thread.spawn(run).map_err(thread_failure)?;
        replied.await
    }

    fn start(self) -> io::Result<(Child, Vec<Hold>)> {
        let mut command = Command::new(self.find_program()?);
        command.arg0(self.program).args(self.args).process_group(0);
        if self.clears_env {
            command.env_clear();
        }
        command.envs(self.env);
        if let Some(dir) = self.current_dir {
            command.current_dir(dir);
        }
        command.stdin(self.stdin.unwrap_or_else(Stdio::null));
        command.stdout(self.stdout.unwrap_or_else(Stdio::inherit));
        command.stderr(self.stderr.unwrap_or_else(Stdio::inherit));
        let child = command.spawn()?;
        self.holds.iter().for_each(|hold| hold.set_pid(child.id()));
        Ok((child, self.holds))
    }

    /// To search a changed `PATH`, std would fork, and on illumos a fork waits
    /// for every thread, even one that is stuck on a dead disk.
    fn find_program(&self) -> io::Result<PathBuf> {
        let path = match self.env.get(OsStr::new("PATH")) {
            _ if self.program.as_encoded_bytes().contains(&b'/') => None,
            Some(path) => Some(path.as_os_str()),
            None => self.clears_env.then_some(DEFAULT_PATH.as_ref()),
        };
        let Some(path) = path else { return Ok(self.program.clone().into()) };
        let base = self.current_dir.as_deref().unwrap_or(Path::new("."));
        std::env::split_paths(path)
            .map(|dir| base.join(dir).join(&self.program))
            .find(|file| {
                file.is_file() && access(file, Access::EXEC_OK).is_ok()
            })
            .ok_or(rustix::io::Errno::NOENT.into())
    }

    fn failure(&self) -> Failure {
        let action = format!("run {:?}", self.program);
        Box::new(move |error| Fault::from(error).error(action.clone()))
    }
}

/// Makes the error "cannot run `program`".
type Failure = Box<dyn Fn(io::Error) -> Error + Send>;

impl Started {
    pub(super) fn into_group(mut self) -> ProcessGroup {
        self.group.take().expect("only this takes it")
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        _ = self.group.as_ref().map(ProcessGroup::kill);
    }
}

fn take_pipes(child: &mut Child) -> [Option<OwnedFd>; 3] {
    let stdin = child.stdin.take().map(Into::into);
    let stdout = child.stdout.take().map(Into::into);
    [stdin, stdout, child.stderr.take().map(Into::into)]
}

/// Reads both pipes to their ends, or until `cancelled` is closed.
fn read_both(
    pipes: [Option<OwnedFd>; 2],
    cancelled: PipeReader,
) -> io::Result<[Vec<u8>; 2]> {
    let mut outputs = [Vec::new(), Vec::new()];
    let mut open: Vec<_> = std::iter::zip(pipes, &mut outputs)
        .filter_map(|(pipe, output)| Some((File::from(pipe?), output)))
        .collect();
    let mut buffer = vec![0; 64 * 1024];
    while !open.is_empty() {
        let mut fds = vec![PollFd::new(&cancelled, PollFlags::IN)];
        fds.extend(
            open.iter().map(|(pipe, _)| PollFd::new(pipe, PollFlags::IN)),
        );
        retry_on_intr(|| poll(&mut fds, None))?;
        let ready: Vec<_> =
            fds.iter().map(|f| !f.revents().is_empty()).collect();
        if ready[0] {
            break;
        }
        for index in (0..open.len()).rev().filter(|index| ready[index + 1]) {
            let (pipe, output) = &mut open[index];
            match pipe.read(&mut buffer)? {
                0 => drop(open.remove(index)),
                len => output.extend_from_slice(&buffer[..len]),
            }
        }
    }
    Ok(outputs)
}
