//! A leased command that has started.

use std::process::ExitStatus;
use std::{fmt, io};

use super::launch::Started;
use super::pipe::Pipe;
use super::process_group::ProcessGroup;
use super::{Async, Mode};
use crate::names::{Fault, Result};

/// The process of a [`LeasedCommand`](crate::LeasedCommand), and those that it
/// starts in its process group.
///
/// Dropping this neither kills them nor lets go of their disks, which happens
/// when the last exits, with or without a runtime. The pipes are tokio's, or in
/// [`Blocking`](crate::Blocking) mode std's.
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
    pub stdin: Option<M::Stdin>,
    /// Standard output, if it was piped.
    pub stdout: Option<M::Stdout>,
    /// Standard error, if it was piped.
    pub stderr: Option<M::Stderr>,
    group: ProcessGroup,
}

impl<M: Mode> LeasedChild<M> {
    pub(super) fn new(mut started: Started) -> io::Result<Self> {
        let [stdin, stdout, stderr] = std::mem::take(&mut started.pipes);
        Ok(Self {
            stdin: stdin.map(Pipe::from_fd).transpose()?,
            stdout: stdout.map(Pipe::from_fd).transpose()?,
            stderr: stderr.map(Pipe::from_fd).transpose()?,
            group: started.into_group(),
        })
    }

    /// The process id, which is also its group's.
    pub fn id(&self) -> u32 {
        self.group.id()
    }

    /// Sends `SIGKILL` to whatever remains of the process group, and to every
    /// descendant of those processes, whatever its group. The disks are then
    /// held until all of them have gone.
    ///
    /// Descendants are found through `/proc`. On macOS, which has none, only
    /// the group is killed.
    ///
    /// # Errors
    ///
    /// If this process may not signal one of the groups.
    pub fn kill(&self) -> Result<()> {
        self.group.kill().map_err(|errno| {
            Fault::from(errno).error(format!("kill process {}", self.id()))
        })
    }

    /// Returns once the process has exited and, after a [`kill`](Self::kill),
    /// everything that was killed. Unless some of the group lives on, the disks have been
    /// let go by then. Drop [`stdin`](Self::stdin) first if the process reads
    /// it to the end.
    ///
    /// Cancel-safe.
    ///
    /// # Errors
    ///
    /// If other code reaped the process.
    pub fn wait(&self) -> M::Output<'static, ExitStatus> {
        M::deliver(self.group.clone().wait())
    }
}

impl<M: Mode> fmt::Debug for LeasedChild<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LeasedChild({})", self.id())
    }
}
