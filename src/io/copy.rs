//! Copying a file, a piece at a time.
//!
//! On one disk that is one job. Between two disks it is a job on each, joined
//! by a channel. Each job touches only its own disk, and gives up waiting for
//! the other when its own is fenced, so a hung disk cannot hold a healthy one
//! (invariant 8).
//!
//! A cancelled copy runs on until it ends or one of its disks is asked for.

use std::io::Write;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use super::content::{Opened, open_copy, open_to_read};
use super::file::{CHUNK, read_chunk};
use super::{Access, CopySlot, Job, Order, Runner, Use};
use crate::count::Gate;
use crate::mounts::stat::Stat;
use crate::names::{DatasetName, ErrorKind, Fault, Result};
use crate::tasks::{block_on, run_until};

/// The channel between two disks holds this many pieces.
const CHANNEL_SIZE: usize = 3;
/// A small file that grows while it is copied is read this much at a time.
const MIN_PIECE: u64 = 16 * 1024;

/// What the jobs of one copy share.
struct Copying {
    /// This is closed once the caller has cancelled the copy.
    caller: watch::Sender<()>,
    /// Where the source and the destination are.
    ends: [(Arc<Gate>, DatasetName); 2],
    _slot: Option<CopySlot>,
}

struct Piece {
    bytes: Vec<u8>,
    is_last: bool,
    source: Stat,
}

/// The file that is being copied. Fields drop in order, so it is closed before
/// its guard goes (invariant 4).
struct Source {
    opened: Option<Opened>,
    offset: u64,
    copy: Arc<Copying>,
    at: Access,
}

/// A copy between disks needs a `slot`.
pub(crate) async fn copy(
    from: Access,
    to: Access,
    slot: Option<CopySlot>,
    runner: Runner,
) -> Result<u64> {
    let (caller, _until_cancelled) = watch::channel(());
    let ends = [&from, &to]
        .map(|at| (at.disk.gate.clone(), at.location.enclosing_dataset()));
    let copy = Arc::new(Copying { caller, ends, _slot: slot });
    let mut source =
        Source { opened: None, offset: 0, copy: copy.clone(), at: from };
    if Arc::ptr_eq(&source.at.disk, &to.disk) {
        let order = Order::new(&to.location, Use::Destroys)
            .and(&source.at.location, Use::CopiesFrom);
        let write = move |to: &Access| {
            write_pieces(to, || to.check_fence().map(|()| source.next()))
        };
        return to.start(runner, order, write).await;
    }

    let (sender, mut pieces) = mpsc::channel(CHANNEL_SIZE);
    let _reading = source.start(runner, sender);
    let order = Order::new(&to.location, Use::CopiesTo);
    let write = move |to: &Access| {
        let next = || {
            let piece = copy.block_unless_stopped(to, pieces.recv())?;
            Ok(piece.expect("a disk's thread panicked"))
        };
        to.disk.scheduler.pool.with_extra_thread(|| write_pieces(to, next))
    };
    to.start(runner, order, write).await
}

impl Copying {
    /// Blocks until `work` is done. It fails instead if `at` is fenced, or if the
    /// copy has been cancelled and either of its ends is asked for.
    fn block_unless_stopped<T>(
        &self,
        at: &Access,
        work: impl Future<Output = T>,
    ) -> Result<T, ErrorKind> {
        let unwanted = async {
            self.caller.closed().await;
            let [from, to] = (self.ends.each_ref())
                .map(|(gate, dataset)| gate.requested(None, Some(dataset)));
            _ = run_until(from, to).await;
            ErrorKind::Releasing
        };
        block_on(run_until(at.guard.fenced(), run_until(unwanted, work)))
            .flatten()
    }
}

impl Source {
    fn next(&mut self) -> Result<Piece> {
        self.at.run(|at| {
            // There is nothing to wait for, but the copy may have to stop here.
            self.copy.block_unless_stopped(at, async {})?;
            let Opened { file, stat, .. } = match &mut self.opened {
                Some(opened) => opened,
                unopened => unopened.insert(open_to_read(at)?),
            };
            // Asking for a byte more than the length lets a short read show EOF,
            // with no second call.
            let len = stat.metadata.len();
            let room = (len + 1).clamp(MIN_PIECE, CHUNK);
            let bytes = read_chunk(file, self.offset, room)?;
            let got = bytes.len() as u64;
            self.offset += got;
            let is_last = got == 0 || (got < room && self.offset == len);
            Ok(Piece { bytes, is_last, source: *stat })
        })
    }

    /// Starts a job on the source's disk that sends every piece, or an error.
    fn start(
        mut self,
        runner: Runner,
        pieces: mpsc::Sender<Result<Piece>>,
    ) -> Option<Job<()>> {
        let scheduler = self.at.disk.scheduler.clone();
        let order = Order::new(&self.at.location, Use::CopiesFrom);
        // The last message has a place reserved, so sending it cannot block, and
        // the source can be closed first.
        let last = pieces.clone().try_reserve_owned().expect("it is empty");
        // A blocking caller reads the first piece itself, so that a small copy
        // needs no other thread.
        if runner == Runner::Caller {
            scheduler.block_until_clear(|| order.clone());
            let first = self.next();
            let has_more = first.as_ref().is_ok_and(|piece| !piece.is_last);
            _ = pieces.try_send(first);
            has_more.then_some(())?;
        }
        Some(Job::start(&scheduler.clone(), Runner::Pool, order, move || {
            last.send(scheduler.pool.with_extra_thread(|| self.send(&pieces)));
            Ok(())
        }))
    }

    /// Sends every piece but the last, which it returns.
    fn send(mut self, pieces: &mpsc::Sender<Result<Piece>>) -> Result<Piece> {
        loop {
            let piece = self.next()?;
            // The channel is closed if the destination has failed.
            if piece.is_last || pieces.is_closed() {
                return Ok(piece);
            }
            let send = pieces.send(Ok(piece));
            _ = self
                .at
                .run(|at| Ok(self.copy.block_unless_stopped(at, send)?))?;
        }
    }
}

/// Replaces the destination's content with the pieces that `next` gives. The
/// inner error of `next` is the source's.
fn write_pieces(
    to: &Access,
    mut next: impl FnMut() -> Result<Result<Piece>, Fault>,
) -> Result<u64, Fault> {
    let begun = to.run(|to| {
        let first = next()?.map_err(Fault::Complete)?;
        Ok((open_copy(to, &first.source)?, first))
    });
    // A copy that never began leaves old content, which a rename must not
    // publish unless the caller has been told (invariant 7).
    let (opened, mut piece) = begun.map_err(|error| {
        _ = to
            .stat()
            .map(|old| to.disk.inodes.get(old.id).note_failure(&error));
        Fault::Complete(error)
    })?;
    opened.rewrite(to, |mut file| {
        let mut copied = 0;
        loop {
            file.write_all(&piece.bytes)?;
            copied += piece.bytes.len() as u64;
            if piece.is_last {
                return Ok(copied);
            }
            piece = next()??;
        }
    })
}
