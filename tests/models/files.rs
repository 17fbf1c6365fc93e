//! Several handles on one file, in both modes, against `std::fs::File`.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};

use camino::Utf8Path;
use disk_lease::testing::TestSled;
use disk_lease::{Blocking, DatasetName, LeasedFile, LeasedPath, Writable};
use rand::RngCore;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use crate::{Case, cases};

const KIB: usize = 1024;

enum Handle<'l> {
    Async(LeasedFile<'l, Writable>),
    Blocking(LeasedFile<'l, Writable, Blocking>),
}

/// Makes one call on a handle of either mode.
macro_rules! call {
    ($handle:expr, $($call:tt)+) => {
        match $handle {
            Handle::Async(file) => file.$($call)+.await,
            Handle::Blocking(file) => file.$($call)+,
        }
    };
}

/// A handle, and its twin on the control file.
struct Pair<'l> {
    ours: Handle<'l>,
    theirs: File,
    appends: bool,
}

/// Small, or close to the size of one of the library's buffers.
fn any_len(case: &mut Case) -> usize {
    match case.below(10) {
        0..5 => case.below(100),
        5..7 => case.below(5 * KIB),
        _ => case.pick(&[16, 16, 32, 64, 384, 768]) * KIB + case.below(3) - 1,
    }
}

fn any_bytes<'a>(case: &mut Case, noise: &'a [u8]) -> &'a [u8] {
    &noise[case.below(KIB)..][..any_len(case)]
}

#[tokio::test]
async fn open_files_agree_with_std() -> io::Result<()> {
    let sled = TestSled::new(1).await;
    let id = sled.disk_ids()[0];
    let lease = sled.registry().consumer("model").lease(id)?;
    let path = lease.disk().dataset(DatasetName::DEBUG)?.join("file")?;
    let real = sled.dataset_dir(id, DatasetName::DEBUG).join("file");
    let (control, mut noise) =
        (sled.root().join("control"), vec![0; 800 * KIB]);
    cases(1).next().unwrap().rng.fill_bytes(&mut noise);

    for mut case in cases(60) {
        let case = &mut case;
        for file in [&real, &control] {
            File::create(file)?;
        }
        let mut pairs = Vec::new();
        for _ in 0..80 {
            match (case.below(20), case.index(&pairs)) {
                (0..2, _) | (_, None) => {
                    pairs.push(open(case, &path, &control).await?);
                }
                (2, Some(index)) => {
                    let pair: Pair = pairs.remove(index);
                    let closes = case.one_in(2);
                    case.note(("remove", index, closes));
                    if closes {
                        call!(pair.ours, close())?;
                    }
                }
                (3, _) => {
                    let bytes = any_bytes(case, &noise);
                    case.note(("write the path", bytes.len()));
                    path.write(bytes).await?;
                    fs::write(&control, bytes)?;
                }
                (4, _) => {
                    case.note("read the path");
                    assert!(path.read().await? == fs::read(&control)?);
                }
                (_, Some(index)) => {
                    case.note(("handle", index));
                    pairs[index].step(case, &noise).await?;
                }
            }
        }
        drop(pairs);
        sled.registry().flush().await;
        assert!(fs::read(&real)? == fs::read(&control)?);
    }
    Ok(())
}

async fn open<'l>(
    case: &mut Case,
    path: &LeasedPath<'l>,
    control: &Utf8Path,
) -> io::Result<Pair<'l>> {
    let (how, blocks) = (case.below(6), case.one_in(2));
    let (appends, truncates) = (how < 2, how == 2);
    case.note((
        "open (appends, truncates, blocks)",
        appends,
        truncates,
        blocks,
    ));
    let ours = match (blocks, appends, truncates) {
        (false, true, _) => Handle::Async(path.append().await?),
        (false, _, true) => Handle::Async(path.create().await?),
        (false, ..) => Handle::Async(path.open_read_write().await?),
        (true, true, _) => Handle::Blocking(path.blocking().append()?),
        (true, _, true) => Handle::Blocking(path.blocking().create()?),
        (true, ..) => Handle::Blocking(path.blocking().open_read_write()?),
    };
    let mut options = OpenOptions::new();
    options.read(true).write(true).append(appends).truncate(truncates);
    Ok(Pair { ours, theirs: options.open(control)?, appends })
}

impl Pair<'_> {
    async fn step(&mut self, case: &mut Case, noise: &[u8]) -> io::Result<()> {
        let Self { ours, theirs, appends } = self;
        // Buffering starts only after a run of small calls.
        let repeats = |len| if len < 5 * KIB { len % 40 + 1 } else { 1 };
        match case.below(10) {
            0..3 => {
                let bytes = any_bytes(case, noise);
                case.note(("write", bytes.len()));
                for _ in 0..repeats(bytes.len()) {
                    call!(ours, write_all(bytes))?;
                    theirs.write_all(bytes)?;
                }
                // Left open, an append's position follows other writers.
                if *appends {
                    let position = call!(ours, stream_position())?;
                    assert_eq!(position, theirs.stream_position()?);
                }
            }
            3..6 => {
                let len = any_len(case);
                case.note(("read", len));
                let (mut got, mut expected) = (vec![0; len], vec![0; len]);
                for _ in 0..repeats(len) {
                    let (end, mut filled) = (theirs.read(&mut expected)?, 0);
                    while let more @ 1.. =
                        call!(ours, read(&mut got[filled..]))?
                    {
                        filled += more;
                    }
                    assert_eq!(filled, end);
                    assert!(got == expected);
                }
            }
            6..9 => {
                let by = any_len(case) as i64;
                let to = case.pick(&[
                    SeekFrom::Start(0),
                    SeekFrom::Start(by as u64),
                    SeekFrom::Current(by),
                    SeekFrom::Current(-by),
                    SeekFrom::End(by % 100),
                    SeekFrom::End(-by),
                ]);
                case.note(to);
                let moved = call!(ours, seek(to)).map_err(|e| e.kind());
                assert_eq!(moved, theirs.seek(to).map_err(|e| e.kind()));
            }
            _ if case.one_in(2) => {
                case.note("flush");
                call!(ours, flush())?;
            }
            _ => {
                case.note("metadata");
                let len = call!(ours, metadata())?.len();
                assert_eq!(len, theirs.metadata()?.len());
            }
        }
        Ok(())
    }
}
