//! A leased command's process, and the thread that reaps it.

use std::marker::PhantomData;
use std::process::{
    ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Output,
};
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid,
};
use slog::Logger;
use tokio::sync::watch;

use super::{Async, Mode};
use crate::count::Hold;
use crate::io::{Job, Reply};
use crate::names::{Error, Fault, Result};

/// The process of a [`LeasedCommand`](crate::LeasedCommand).
///
/// Dropping this neither kills the process nor lets go of its disks. It is
/// reaped when it exits, with or without a runtime.
///
/// Its pipes are std's, which block. In async code, convert them with tokio's
/// `from_std`.
///
/// ```
/// # use disk_lease::testing::TestSled;
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// let child = lease.disk().command("sleep").arg("60").spawn().await?;
/// lease.release();
/// child.kill()?;
/// assert!(!child.wait().await?.success());
/// # Ok(()) }
/// ```
pub struct LeasedChild<M: Mode = Async> {
    /// Standard input, if it was piped.
    pub stdin: Option<ChildStdin>,
    /// Standard output, if it was piped.
    pub stdout: Option<ChildStdout>,
    /// Standard error, if it was piped.
    pub stderr: Option<ChildStderr>,
    id: u32,
    /// Cleared before the process is reaped, and so before its pid is reused.
    unreaped: Arc<Mutex<Option<Pid>>>,
    exit: watch::Receiver<Option<Result<ExitStatus>>>,
    mode: PhantomData<M>,
}

impl<M: Mode> LeasedChild<M> {
    /// The process id.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Sends `SIGKILL`, unless the process has exited.
    pub fn kill(&self) -> Result<()> {
        let unreaped = self.unreaped.lock().unwrap();
        let killed =
            unreaped.map_or(Ok(()), |pid| kill_process(pid, Signal::KILL));
        killed.map_err(|errno| {
            Fault::from(errno).during(format!("kill process {}", self.id), None)
        })
    }

    /// Returns once the process is reaped and no longer holds its disks. Drop
    /// [`stdin`](Self::stdin) first if the process reads it to the end.
    ///
    /// Cancel-safe.
    pub fn wait(&self) -> M::Output<'static, ExitStatus> {
        let mut exit = self.exit.clone();
        M::deliver(async move {
            let exit = exit.wait_for(Option::is_some).await.ok();
            exit.and_then(|exit| exit.clone()).expect("the reaper reports")
        })
    }
}

impl<M: Mode> fmt::Debug for LeasedChild<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LeasedChild({})", self.id)
    }
}

/// A command that is checked and counted. It starts on its own thread, because
/// changing to a directory on a hung disk blocks.
pub(super) struct Launch {
    pub(super) command: Command,
    pub(super) holds: Vec<Hold>,
    pub(super) log: Logger,
}

impl Launch {
    pub(super) async fn output(self) -> Result<Output> {
        self.on_own_thread(|mut launch, reply| {
            let output =
                launch.start().and_then(|child| child.wait_with_output());
            reply.send(launch.end(output));
        })
        .await
    }

    pub(super) async fn spawn<M: Mode>(self) -> Result<LeasedChild<M>> {
        self.on_own_thread(|mut launch, reply| {
            let mut child = match launch.start() {
                Ok(child) => child,
                Err(error) => return reply.send(launch.end(Err(error))),
            };
            let pid = Pid::from_child(&child);
            let unreaped = Arc::new(Mutex::new(Some(pid)));
            let (exited, exit) = watch::channel(None);
            reply.send(Ok(LeasedChild {
                stdin: child.stdin.take(),
                stdout: child.stdout.take(),
                stderr: child.stderr.take(),
                id: child.id(),
                unreaped: unreaped.clone(),
                exit,
                mode: PhantomData,
            }));
            // Should this fail, `wait` below fails the same way and reports it.
            let until_exit = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            _ = retry_on_intr(|| waitid(WaitId::Pid(pid), until_exit));
            *unreaped.lock().unwrap() = None;
            exited.send_replace(Some(launch.end(child.wait())));
        })
        .await
    }

    async fn on_own_thread<T: Send + 'static>(
        self,
        run: fn(Self, Reply<T>),
    ) -> Result<T> {
        let (reply, replied) = Job::awaiting_reply(&self.log);
        let failure = self.failure();
        let thread = std::thread::Builder::new().name("disk-command".into());
        thread.spawn(move || run(self, reply)).map_err(failure)?;
        replied.await
    }

    fn start(&mut self) -> io::Result<std::process::Child> {
        let child = self.command.spawn()?;
        self.holds.iter().for_each(|hold| hold.set_pid(child.id()));
        // The command keeps its copies of the child's pipes until it is
        // dropped.
        self.command = Command::new(self.command.get_program());
        Ok(child)
    }

    /// Lets go of the disks, before the caller hears the result.
    fn end<T>(self, result: io::Result<T>) -> Result<T> {
        result.map_err(self.failure())
    }

    fn failure(&self) -> impl FnOnce(io::Error) -> Error + use<> {
        let action = format!("run {:?}", self.command.get_program());
        |error| Fault::from(error).during(action, None)
    }
}
