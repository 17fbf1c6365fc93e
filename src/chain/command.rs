//! Building a command whose arguments are leased paths.

use std::ffi::OsStr;
use std::fmt;
use std::process::{Command, Output, Stdio};

use camino::Utf8PathBuf;

use super::child::Launch;
use super::{Async, Dataset, LeasedChild, LeasedPath, ManagedDisk, Mode};
use crate::count::{Hold, Origin, Use, Voucher};
use crate::io::{Order, path_ops};
use crate::names::{Location, Result};

/// A [`Command`] that holds each disk it is given until its process is reaped.
///
/// Start one from [`ManagedDisk::command`]. Like a [`Claim`](crate::Claim), the
/// hold survives its handle and a fence. Processes that the child leaves behind
/// are for the audit to find.
///
/// Before it runs, each leased path is checked as far as it exists: its dataset
/// is mounted, no symlink or mount point is in the way, and the bytes accepted
/// for it are written. If it is cancelled during those checks, it does not run.
/// [`Mode`] explains its methods' return types.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// let log = lease.disk().dataset(DatasetName::DEBUG)?.join("log")?;
/// log.write("hello").await?;
/// let output = lease.disk().command("cat").leased_arg(&log).output().await?;
/// assert_eq!(output.stdout, b"hello");
/// # Ok(()) }
/// ```
#[must_use = "a command does nothing until it is run"]
pub struct LeasedCommand<'lease, M: Mode = Async> {
    command: Command,
    disks: Vec<(ManagedDisk<'lease, M>, Vec<Location>)>,
    paths: Vec<LeasedPath<'lease, M>>,
}

impl<'lease, M: Mode> LeasedCommand<'lease, M> {
    pub(super) fn new(disk: ManagedDisk<'lease, M>, program: &OsStr) -> Self {
        let disks = vec![(disk, Vec::new())];
        let mut command = Command::new(program);
        command.stdin(Stdio::null());
        Self { command, disks, paths: Vec::new() }
    }

    /// Adds a plain argument.
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    /// Adds plain arguments.
    pub fn args(self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// Adds the real form of `path`, which may be on another disk.
    pub fn leased_arg(mut self, path: &LeasedPath<'lease, M>) -> Self {
        let real = self.hold_path(path);
        self.arg(real)
    }

    /// Adds the name that `zfs` knows `dataset` by. It need not exist yet.
    ///
    /// Nothing is written out first, so close your files before a snapshot.
    pub fn dataset_arg(mut self, dataset: &Dataset<'lease, M>) -> Self {
        self.hold(dataset.disk(), &dataset.location());
        self.arg(dataset.location().zfs_name())
    }

    /// Sets the working directory.
    pub fn current_dir(mut self, dir: &LeasedPath<'lease, M>) -> Self {
        let real = self.hold_path(dir);
        self.command.current_dir(real);
        self
    }

    /// Sets an environment variable.
    pub fn env(
        mut self,
        key: impl AsRef<OsStr>,
        value: impl AsRef<OsStr>,
    ) -> Self {
        self.command.env(key, value);
        self
    }

    /// Starts from an empty environment.
    pub fn env_clear(mut self) -> Self {
        self.command.env_clear();
        self
    }

    /// Sets standard input, which is otherwise empty.
    pub fn stdin(mut self, stdin: impl Into<Stdio>) -> Self {
        self.command.stdin(stdin);
        self
    }

    /// Sets standard output, for [`spawn`](Self::spawn).
    pub fn stdout(mut self, stdout: impl Into<Stdio>) -> Self {
        self.command.stdout(stdout);
        self
    }

    /// Sets standard error, for [`spawn`](Self::spawn).
    pub fn stderr(mut self, stderr: impl Into<Stdio>) -> Self {
        self.command.stderr(stderr);
        self
    }

    /// Starts the process.
    #[track_caller]
    pub fn spawn(self) -> M::Output<'lease, LeasedChild<M>> {
        let launch = self.prepare();
        M::deliver(async { launch.await?.spawn().await })
    }

    /// Runs the process to its end, and collects its output. As in std, an
    /// unsuccessful exit is not an error.
    #[track_caller]
    pub fn output(self) -> M::Output<'lease, Output> {
        let launch =
            self.stdout(Stdio::piped()).stderr(Stdio::piped()).prepare();
        M::deliver(async { launch.await?.output().await })
    }

    fn hold_path(&mut self, path: &LeasedPath<'lease, M>) -> Utf8PathBuf {
        self.hold(path.disk, &path.location);
        self.paths.push(path.clone());
        path.disk.lease.disk.mounts.real_path(&path.location)
    }

    fn hold(&mut self, disk: ManagedDisk<'lease, M>, place: &Location) {
        let mut held = self.disks.iter_mut();
        match held.find(|(held, _)| std::ptr::eq(held.lease, disk.lease)) {
            Some((_, places)) => places.push(place.clone()),
            None => self.disks.push((disk, vec![place.clone()])),
        }
    }

    #[track_caller]
    fn prepare(self) -> impl Future<Output = Result<Launch>> + Send + 'lease {
        let holds = self.take_holds();
        async move {
            let holds = holds?;
            for path in self.paths {
                let check = path_ops::prepare_for_command;
                path.run("give a command", Order::reads_tree, check).await?;
            }
            let log = self.disks[0].0.lease.disk.log.clone();
            Ok(Launch { command: self.command, holds, log })
        }
    }

    #[track_caller]
    fn take_holds(&self) -> Result<Vec<Hold>> {
        let program = self.command.get_program().to_string_lossy();
        let mut holds = Vec::new();
        for (ManagedDisk { lease, .. }, places) in &self.disks {
            let (gate, origin) =
                (&lease.disk.gate, Origin::here(lease.consumer()?));
            let what = Use::Command { program: program.to_string() };
            let hold = Hold::take(
                gate,
                Voucher::Lease(lease.id),
                origin,
                what,
                places,
            );
            holds.push(hold.map_err(|kind| kind.of("run", &program))?);
        }
        Ok(holds)
    }
}

/// Without the arguments, which include real paths.
impl<M: Mode> fmt::Debug for LeasedCommand<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LeasedCommand({:?})", self.command.get_program())
    }
}
