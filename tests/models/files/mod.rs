//! The same calls on our files and on std's, in both modes, with several
//! handles on a file, an outside writer, and cancellation.
//!
//! One difference is allowed, which a `BufReader` has too. After an outsider's
//! write or a cancelled operation, an async file may give bytes that it had
//! already read ahead, until it seeks or reaches the end. And as in tokio, a
//! cancelled read that is tried again may answer as of when it began.
//!
//! After each run of writes, the model also looks at the file from outside with
//! no flush, since that is what a sudden exit would leave.

mod pair;
mod steps;

use std::cell::Cell;
use std::fmt::Debug;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use disk_lease::testing::TestSled;
use disk_lease::{DatasetName, LeasedPath};
use futures::FutureExt;
use proptest::test_runner::{
    Config, RngSeed, TestCaseError, TestError, TestRunner,
};
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};

use self::pair::{Handle, Pair};
use self::steps::{
    Ending, MAX_LEN, Mode, NAMES, Name, Open, Outsider, PathStep, Run, SLOTS,
    Step, other,
};

#[test]
fn files_agree_with_std() {
    let mut noise = vec![0; MAX_LEN + 10_000];
    StdRng::seed_from_u64(0).fill_bytes(&mut noise);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().unwrap();
    let mut runner = TestRunner::new(Config {
        cases: crate::cases(200).count() as u32,
        failure_persistence: None,
        // `PROPTEST_RNG_SEED` chooses another.
        rng_seed: match Config::default().rng_seed {
            RngSeed::Random => RngSeed::Fixed(0),
            chosen => chosen,
        },
        ..Config::default()
    });
    // A race shows only now and then, so shrinking tries each sequence often.
    let tries = Cell::new(1);
    let outcome = runner.run(&steps::sequence(), |steps| {
        let outcome = (0..tries.get())
            .try_for_each(|_| runtime.block_on(run(&steps, &noise)));
        outcome.map_err(|error| {
            tries.set(20);
            TestCaseError::fail(format!("{error:#}"))
        })
    });
    if let Err(TestError::Fail(why, steps)) = &outcome {
        let steps: Vec<_> = steps.iter().map(|s| format!("{s:?}")).collect();
        panic!("{why}, in:\n{}", steps.join("\n"));
    }
    outcome.unwrap();
}

async fn run(steps: &[Step], noise: &[u8]) -> Result<()> {
    let sled = TestSled::new(1).await;
    let id = sled.disk_ids()[0];
    let lease = sled.registry().consumer("model").lease(id)?;
    let control = camino_tempfile::tempdir()?;
    let mut world = World {
        sled: &sled,
        root: lease.disk().dataset(DatasetName::DEBUG)?.root(),
        real: sled.dataset_dir(id, DatasetName::DEBUG),
        control: control.path(),
        pairs: Default::default(),
        has_abandoned_work: false,
    };
    for dir in [&world.real, world.control] {
        fs::write(dir.join(NAMES[0]), "0123456789")?;
    }
    for (n, &step) in steps.iter().enumerate() {
        // Each step writes bytes of its own.
        let outcome = world.step(step, &noise[n * 100..]).await;
        outcome.with_context(|| format!("step {n}, {step:?}"))?;
    }
    for slot in 0..SLOTS {
        world.step(Step::Close(slot, Ending::Drop), noise).await?;
    }
    world.check_from_outside().await.context("at the end")
}

struct World<'a> {
    sled: &'a TestSled,
    root: LeasedPath<'a>,
    /// Where `root` really is.
    real: Utf8PathBuf,
    /// The directory that std works in.
    control: &'a Utf8Path,
    pairs: [Option<Pair>; SLOTS],
    /// Something was dropped or cancelled, so no file's flush covers it.
    has_abandoned_work: bool,
}

impl World<'_> {
    async fn step(&mut self, step: Step, noise: &[u8]) -> Result<()> {
        match step {
            Step::Open(slot, name, how, mode) => {
                self.has_abandoned_work |= self.pairs[slot].take().is_some();
                self.pairs[slot] = self.open(name, how, mode).await?;
            }
            Step::File(slot, step) => {
                if let Some(pair) = &mut self.pairs[slot]
                    && pair.step(step, noise).await?
                {
                    let inode = Some(pair.inode());
                    self.pairs_on(inode).for_each(Pair::require_fresh_bytes);
                }
            }
            Step::SwitchMode(slot) => {
                self.pairs[slot] =
                    self.pairs[slot].take().map(Pair::switch_mode);
            }
            Step::Close(slot, how) => {
                if let Some(pair) = self.pairs[slot].take() {
                    self.has_abandoned_work |= !matches!(how, Ending::Close);
                    pair.end(how).await?;
                }
            }
            Step::Path(name, step, run) => {
                self.path_step(name, step, run, noise).await?;
            }
            Step::Outsider(name, step) => {
                self.check_from_outside().await?;
                self.pairs_at(name).for_each(Pair::allow_stale_bytes);
                agree(
                    act_as_outsider(&self.real, name, step, noise),
                    act_as_outsider(self.control, name, step, noise),
                )?;
            }
        }
        Ok(())
    }

    async fn open(
        &mut self,
        name: Name,
        how: Open,
        mode: Mode,
    ) -> Result<Option<Pair>> {
        macro_rules! open {
            ($path:expr $(, $await:tt)?) => {
                match how {
                    Open::ReadWrite => $path.open_read_write()$(.$await)?,
                    Open::Append => $path.append()$(.$await)?,
                    Open::Create => $path.create()$(.$await)?,
                }
                .and_then(|file| file.into_owned())
            };
        }
        let path = self.root.join(name)?;
        let ours = match mode {
            Mode::Blocking => open!(path.blocking()).map(Handle::Blocking),
            Mode::Async => open!(path, await).map(Handle::Async),
        };
        let theirs = OpenOptions::new()
            .read(true)
            .write(true)
            .create(how != Open::ReadWrite)
            .append(how == Open::Append)
            .truncate(how == Open::Create)
            .open(self.control.join(name));
        if how == Open::Create {
            self.pairs_at(name).for_each(Pair::require_fresh_bytes);
        }
        match (ours, theirs) {
            (Ok(ours), Ok(theirs)) => {
                let on_disk = File::open(self.real.join(name))?;
                Ok(Some(Pair::new(name, ours, on_disk, theirs)))
            }
            (ours, theirs) => {
                agree(ours.map(drop), theirs.map(drop)).map(|_| None)
            }
        }
    }

    async fn path_step(
        &mut self,
        name: Name,
        step: PathStep,
        run: Run,
        noise: &[u8],
    ) -> Result<()> {
        let (ours, to) = (self.root.join(name)?, self.root.join(other(name))?);
        let [theirs, their_to] =
            [name, other(name)].map(|n| self.control.join(n));
        let rewritten = match step {
            PathStep::Write(_) | PathStep::Truncate => Some(name),
            PathStep::Copy if theirs.exists() => Some(other(name)),
            _ => None,
        };
        if let Some(name) = rewritten {
            self.pairs_at(name).for_each(match run {
                Run::Cancelled => Pair::allow_stale_bytes,
                _ => Pair::require_fresh_bytes,
            });
        }
        self.has_abandoned_work |= run == Run::Cancelled;
        // An open file waits for a cancelled write only under the name that it
        // was opened by.
        let misses_renamed_file = run == Run::Cancelled
            && rewritten.is_some_and(|name| {
                self.pairs_at(name).any(|pair| pair.opened_as != name)
            });

        // Runs `$call`, and compares the `$view` of its result with std's.
        macro_rules! compare {
            ($call:ident($($arg:expr)?) $($to:ident)?, $view:expr, $std:expr) => {{
                let got = match run {
                    Run::Async => Some(ours.$call($($arg)? $(&$to)?).await.map($view)),
                    Run::Blocking => Some(
                        ours.blocking().$call($($arg)? $(&$to.blocking())?).map($view),
                    ),
                    Run::Cancelled => poll_once(ours.$call($($arg)? $(&$to)?))
                        .map(|result| result.map($view)),
                };
                let expected = $std;
                got.map(|got| agree(got, expected)).transpose()?;
            }};
        }
        match step {
            PathStep::Read => {
                compare!(read(), Bytes, fs::read(theirs).map(Bytes))
            }
            PathStep::Write(len) => {
                let bytes = &noise[..len];
                compare!(write(bytes), drop, fs::write(theirs, bytes));
            }
            PathStep::Truncate => {
                compare!(create(), drop, File::create(theirs).map(drop));
            }
            PathStep::Replace(len) => {
                let (bytes, new) = (&noise[..len], self.control.join("new"));
                fs::write(&new, bytes)?;
                compare!(replace(bytes), drop, fs::rename(new, theirs));
            }
            PathStep::Metadata => {
                let len = theirs.metadata().map(|found| found.len());
                compare!(metadata(), |found| found.len(), len);
            }
            PathStep::Remove => {
                compare!(remove_file(), drop, fs::remove_file(theirs))
            }
            PathStep::Rename => {
                compare!(rename() to, drop, fs::rename(theirs, their_to))
            }
            PathStep::Copy => {
                compare!(copy() to, |len| len, fs::copy(theirs, their_to))
            }
        }
        if misses_renamed_file {
            self.sled.registry().flush().await;
        }
        Ok(())
    }

    /// Once the files are flushed, another program sees what std's would show.
    async fn check_from_outside(&mut self) -> Result<()> {
        for pair in self.pairs.iter_mut().flatten() {
            pair.flush().await?;
        }
        if std::mem::take(&mut self.has_abandoned_work) {
            self.sled.registry().flush().await;
        }
        for name in NAMES {
            let read = |dir: &Utf8Path| fs::read(dir.join(name)).map(Bytes);
            agree(read(&self.real), read(self.control)).context(name)?;
        }
        Ok(())
    }

    fn pairs_at(&mut self, name: Name) -> impl Iterator<Item = &mut Pair> {
        let found = self.control.join(name).metadata();
        self.pairs_on(found.ok().map(|found| found.ino()))
    }

    fn pairs_on(
        &mut self,
        inode: Option<u64>,
    ) -> impl Iterator<Item = &mut Pair> {
        self.pairs
            .iter_mut()
            .flatten()
            .filter(move |pair| Some(pair.inode()) == inode)
    }
}

fn act_as_outsider(
    dir: &Utf8Path,
    name: Name,
    step: Outsider,
    noise: &[u8],
) -> io::Result<()> {
    let path = dir.join(name);
    let open = |append| File::options().write(true).append(append).open(&path);
    match step {
        Outsider::Append(len) => open(true)?.write_all(&noise[..len]),
        Outsider::SetLen(len) => open(false)?.set_len(len as u64),
        Outsider::Overwrite(len) => open(false)?.write_all(&noise[..len]),
        Outsider::Rewrite(len) => fs::write(&path, &noise[..len]),
        Outsider::Rename => fs::rename(&path, dir.join(other(name))),
    }
}

/// Requires equal values or errors of one kind, and says whether it was values.
fn agree<T: Debug + PartialEq>(
    ours: Result<T, impl Into<io::Error>>,
    theirs: io::Result<T>,
) -> Result<bool> {
    let ours = ours.map_err(|error| error.into().kind());
    let theirs = theirs.map_err(|error| error.kind());
    ensure!(ours == theirs, "we gave {ours:?}, and std {theirs:?}");
    Ok(ours.is_ok())
}

/// Tokio's budget could make the one poll do nothing.
fn poll_once<T>(future: impl Future<Output = T>) -> Option<T> {
    tokio::task::coop::unconstrained(future).now_or_never()
}

/// A file's content, which is too long to print.
#[derive(PartialEq)]
struct Bytes(Vec<u8>);

impl Debug for Bytes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let start = &self.0[..self.0.len().min(8)];
        write!(f, "{} bytes starting {start:02x?}", self.0.len())
    }
}
