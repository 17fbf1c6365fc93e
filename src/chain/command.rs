//! Building a command whose arguments are leased paths.

use std::ffi::OsStr;
use std::fmt;
use std::process::{Output, Stdio};

use super::launch::Launch;
use super::mode::runner;
use super::{
    Async, Dataset, Lease, LeasedChild, LeasedPath, ManagedDisk, Mode,
};
use crate::count::{Admission, Hold, Origin, Use};
use crate::io::Order;
use crate::names::{Fault, Location, Result};

/// A [`Command`](std::process::Command) that runs in a process group of its own,
/// and holds each disk that it is given until the whole group has gone.
///
/// Start one from [`ManagedDisk::command`](crate::ManagedDisk::command). The
/// hold survives its handle and a fence, and covers every dataset below the
/// command's paths. A process that leaves the group is for the audit to find.
///
/// It starts after the bytes accepted on its disks are written, and their
/// dropped files closed. [`Mode`] explains its methods' return types.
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
    launch: Launch,
    /// The places to hold through each lease. The command's own is first.
    leases: Vec<(&'lease Lease, Vec<Location>)>,
    /// The paths to make real, each with its index among the arguments, or
    /// `None` for the working directory.
    paths: Vec<(Option<usize>, LeasedPath<'lease, M>)>,
}

impl<'lease, M: Mode> ManagedDisk<'lease, M> {
    /// A command that holds this disk until its process group has gone.
    pub fn command(
        self,
        program: impl AsRef<OsStr>,
    ) -> LeasedCommand<'lease, M> {
        LeasedCommand::new(self.lease, program.as_ref())
    }
}

impl<'lease, M: Mode> LeasedCommand<'lease, M> {
    pub(super) fn new(lease: &'lease Lease, program: &OsStr) -> Self {
        let launch = Launch { program: program.into(), ..Launch::default() };
        Self { launch, leases: vec![(lease, Vec::new())], paths: Vec::new() }
    }

    /// Adds a plain argument.
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.launch.args.push(arg.as_ref().into());
        self
    }

    /// Adds plain arguments.
    pub fn args(self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// Adds the real form of `path`, which may be on another disk.
    pub fn leased_arg(mut self, path: &LeasedPath<'lease, M>) -> Self {
        self.paths.push((Some(self.launch.args.len()), path.clone()));
        // `prepare` replaces this placeholder with the real path.
        self.holding(path).arg(path.to_string())
    }

    /// Adds the name that `zfs` knows `dataset` by. It need not exist yet.
    pub fn dataset_arg(self, dataset: &Dataset<'lease, M>) -> Self {
        self.holding(&dataset.root()).arg(dataset.location().zfs_name())
    }

    /// Sets the working directory.
    pub fn current_dir(mut self, dir: &LeasedPath<'lease, M>) -> Self {
        self.paths.push((None, dir.clone()));
        self.holding(dir)
    }

    /// Sets an environment variable.
    pub fn env(
        mut self,
        key: impl AsRef<OsStr>,
        value: impl AsRef<OsStr>,
    ) -> Self {
        self.launch.env.insert(key.as_ref().into(), value.as_ref().into());
        self
    }

    /// Starts from an empty environment.
    pub fn env_clear(mut self) -> Self {
        self.launch.env.clear();
        self.launch.clears_env = true;
        self
    }

    /// Sets standard input, which is otherwise empty.
    pub fn stdin(mut self, stdin: impl Into<Stdio>) -> Self {
        self.launch.stdin = Some(stdin.into());
        self
    }

    /// Sets standard output, for [`spawn`](Self::spawn).
    pub fn stdout(mut self, stdout: impl Into<Stdio>) -> Self {
        self.launch.stdout = Some(stdout.into());
        self
    }

    /// Sets standard error, for [`spawn`](Self::spawn).
    pub fn stderr(mut self, stderr: impl Into<Stdio>) -> Self {
        self.launch.stderr = Some(stderr.into());
        self
    }

    /// Starts the process. If this is cancelled, it does not run or is killed.
    ///
    /// # Errors
    ///
    /// If the program cannot be started, or one of its paths is refused as by
    /// [`LeasedPath::with_real_path`].
    #[track_caller]
    pub fn spawn(self) -> M::Output<'lease, LeasedChild<M>> {
        let log = &self.leases[0].0.disk.log;
        let launch = self.prepare();
        M::deliver(async {
            LeasedChild::new(launch.await?.spawn(log).await?).map_err(|error| {
                Fault::from(error).error("use a child's pipes")
            })
        })
    }

    /// Runs the process to its end, and collects its output. As with tokio,
    /// cancelling this closes the pipes and leaves the process running.
    ///
    /// # Errors
    ///
    /// As for [`spawn`](Self::spawn). An unsuccessful exit is not an error.
    #[track_caller]
    pub fn output(self) -> M::Output<'lease, Output> {
        let log = &self.leases[0].0.disk.log;
        let launch =
            self.stdout(Stdio::piped()).stderr(Stdio::piped()).prepare();
        M::deliver(async { launch.await?.output(log).await })
    }

    fn holding(mut self, path: &LeasedPath<'lease, M>) -> Self {
        let (lease, place) = (path.disk.lease, path.location());
        match self.leases.iter_mut().find(|(l, _)| std::ptr::eq(*l, lease)) {
            Some((_, places)) => places.push(place),
            None => self.leases.push((lease, vec![place])),
        }
        self
    }

    /// Takes the holds at once. The future waits for earlier work, and fills in
    /// the real paths.
    #[track_caller]
    fn prepare(
        mut self,
    ) -> impl Future<Output = Result<Launch>> + Send + 'lease {
        let program = self.launch.program.to_string_lossy().into_owned();
        let held = self.take_holds(&program);
        async move {
            let (origin, what) = (held?, Use::Command { program });
            // `resolve` would wait too, but only for its own path, and a fence
            // that came during that wait would no longer refuse the command.
            for (lease, places) in self.leases {
                let order = Order::hands_over(&places);
                lease.disk.wait_for(runner::<M>(), order).await?;
            }
            let mut launch = self.launch;
            for (index, path) in self.paths {
                let real =
                    path.resolve("give a command", &origin, &what).await?;
                launch.holds.extend(real.holds);
                match index {
                    Some(index) => launch.args[index] = real.path.into(),
                    None => launch.current_dir = Some(real.path.into()),
                }
            }
            Ok(launch)
        }
    }

    #[track_caller]
    fn take_holds(&mut self, program: &str) -> Result<Origin> {
        for (lease, places) in &self.leases {
            let (gate, admission) =
                (&lease.disk.gate, Admission::Lease(lease.id));
            let what = Use::Command { program: program.into() };
            let hold =
                Hold::take(gate, admission, lease.origin()?, what, places)
                    .map_err(|fault| fault.error_quoting("run", program))?;
            self.launch.holds.push(hold);
        }
        self.leases[0].0.origin()
    }
}

/// The program and its arguments, each quoted as by std's `Command`, for logs
/// and errors. A leased path is shown as its [`Location`].
impl<M: Mode> fmt::Display for LeasedCommand<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.launch.program)?;
        self.launch.args.iter().try_for_each(|arg| write!(f, " {arg:?}"))
    }
}

impl<M: Mode> fmt::Debug for LeasedCommand<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LeasedCommand({:?})", self.launch.program)
    }
}
