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

use tokio::sync::{Semaphore, mpsc, watch};

use super::content::{Opened, open_copy, open_to_read};
use super::file::{CHUNK, read_chunk};
use super::{Access, Job, Order, Runner, Use};
use crate::mounts::stat::Stat;
use crate::names::{ErrorKind, Fault, Result};
use crate::tasks::{block_on, run_until};

/// Further copies from one disk to another wait, and take no thread or
/// descriptor. Each pair of disks has its own limit, so a hung disk uses up no
/// other pair's.
const MAX_COPIES: usize = 16;
/// The channel between two disks holds this many pieces.
const CHANNEL_SIZE: usize = 3;
/// A small file that grows while it is copied is read this much at a time.
const MIN_PIECE: u64 = 16 * 1024;

/// This is closed once the caller has cancelled the copy.
type Caller = watch::Sender<()>;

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
    caller: Caller,
    at: Access,
}

pub(crate) async fn copy(
    from: Access,
    to: Access,
    runner: Runner,
) -> Result<u64> {
    let (caller, _until_cancelled) = watch::channel(());
    let order = Order::new(&to.location, Use::Destroys);
    let mut source =
        Source { opened: None, offset: 0, caller: caller.clone(), at: from };
    let from = source.at.disk.clone();
    if Arc::ptr_eq(&from, &to.disk) {
        let order = order.and(&source.at.location, Use::CopiesFrom);
        let copy = move |to: &Access| {
            write_pieces(to, || wait_for(to, &caller, async { source.next() }))
        };
        return to.start(runner, order, copy).await;
    }

    let slots = (from.copy_slots.lock().unwrap().entry(to.location.pool()))
        .or_insert_with(|| Semaphore::new(MAX_COPIES).into())
        .clone();
    let slot = Arc::new(slots.acquire_owned().await);
    let (sender, mut pieces) = mpsc::channel(CHANNEL_SIZE);
    let _reading = source.start(runner, sender, slot.clone());
    let write = move |to: &Access| {
        let _slot = slot;
        let next = || {
            let piece = wait_for(to, &caller, pieces.recv())?;
            Ok(piece.expect("a disk's thread panicked"))
        };
        to.disk.scheduler.pool.beyond_limit(|| write_pieces(to, next))
    };
    to.start(runner, order, write).await
}

impl Source {
    fn next(&mut self) -> Result<Piece> {
        self.at.run(|at| {
            wait_for(at, &self.caller, async {})?;
            let Opened { file, stat, .. } = match &mut self.opened {
                Some(opened) => opened,
                unopened => unopened.insert(open_to_read(at)?),
            };
            // With room to spare, the read that reaches the file's length also
            // shows that it ends there.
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
        slot: Arc<impl Send + Sync + 'static>,
    ) -> Option<Job<()>> {
        let scheduler = self.at.disk.scheduler.clone();
        let order = Order::new(&self.at.location, Use::CopiesFrom);
        // With a place kept for the last piece or the error, the source can be
        // closed before that is sent, and sending it never waits.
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
            last.send(scheduler.pool.beyond_limit(|| self.send_to(&pieces)));
            drop(slot);
            Ok(())
        }))
    }

    /// Sends every piece but the last, which it returns.
    fn send_to(
        mut self,
        pieces: &mpsc::Sender<Result<Piece>>,
    ) -> Result<Piece> {
        loop {
            let piece = self.next()?;
            // The channel is closed if the destination has failed.
            if piece.is_last || pieces.is_closed() {
                return Ok(piece);
            }
            let send = pieces.send(Ok(piece));
            _ = self.at.run(|at| Ok(wait_for(at, &self.caller, send)?))?;
        }
    }
}

/// Replaces the destination's content with the pieces that `next` gives, and
/// leaves it as it was unless there is a first one. The inner error of `next`
/// is the source's.
fn write_pieces(
    to: &Access,
    mut next: impl FnMut() -> Result<Result<Piece>, ErrorKind>,
) -> Result<u64, Fault> {
    let (mut piece, mut copied) = (next()?.map_err(Fault::Complete)?, 0);
    open_copy(to, &piece.source)?.rewrite(to, |mut file| {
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

/// Blocks until `work` is done. It fails instead if `at` is fenced, or if its
/// dataset is asked for and the copy has been cancelled.
fn wait_for<T>(
    at: &Access,
    caller: &Caller,
    work: impl Future<Output = T>,
) -> Result<T, ErrorKind> {
    let unwanted = async {
        caller.closed().await;
        let dataset = at.location.enclosing_dataset();
        at.disk.gate.requested(None, Some(&dataset)).await;
        ErrorKind::Releasing
    };
    block_on(run_until(at.guard.fenced(), run_until(unwanted, work))).flatten()
}
