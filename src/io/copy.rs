//! Copying a file. On one disk that is one job. Between two it is a series of
//! jobs that each touch one disk only, so that a hung disk cannot hold the other
//! (invariant 8).
//!
//! A cancelled copy runs on until it ends or one of its disks is asked for.

use std::future::poll_fn;
use std::io::{self, BufWriter, Read, Write};
use std::sync::Arc;

use tokio::sync::{Semaphore, oneshot};

use super::content::{RangeStart, open_copy, open_to_read, start_range};
use super::file::Role;
use super::sched::{Reservation, Scheduler};
use super::{
    Access, CHUNK, Chunks, FileHandle, FileJob, Job, OpenFile, Order, Runner,
    Use,
};
use crate::mounts::stat::Stat;
use crate::names::{Error, ErrorKind, Fault, Result};
use crate::tasks::run_until;
use crate::threads::spawn_detached;

/// How often a copy on one disk looks to see whether it should stop.
const BYTES_PER_CHECK: u64 = 16 * 1024 * 1024;
/// Further copies from one disk to another wait, and take no descriptor. Each
/// pair of disks has its own limit, so a hung disk uses up no other pair's.
const MAX_COPIES: usize = 16;

pub(crate) async fn copy(
    from: Access,
    to: Access,
    runner: Runner,
) -> Result<u64> {
    if Arc::ptr_eq(&from.disk, &to.disk) {
        let order = source_order(&from).and(&to.location, Use::Destroys);
        let (caller, _until_cancelled) = oneshot::channel();
        let copy = move |from: &Access| on_one_disk(from, &to, &caller);
        return from.start(runner, order, copy).await;
    }
    // This stands against the destination from its first byte to its last.
    let unfinished = Fault::from(io::Error::other("the copy stopped partway"))
        .error_at(to.action, &to.location);
    let copied = match runner {
        Runner::Caller => in_steps(from, to, runner, unfinished.clone()).await,
        Runner::Pool => past_cancellation(from, to, unfinished.clone()).await,
    };
    // The caller is about to learn how the copy ended.
    unfinished.received();
    copied
}

fn source_order(from: &Access) -> Order {
    Order::new(&from.location, Use::CopiesFrom)
}

fn on_one_disk(
    from: &Access,
    to: &Access,
    caller: &oneshot::Sender<()>,
) -> Result<u64, Fault> {
    let source = open_to_read(from)?;
    let is_asked_for = |at: &Access| {
        at.disk
            .gate
            .request(None, Some(&at.location.enclosing_dataset()))
            .is_some()
    };
    let fill = |file: &std::fs::File| {
        // std has the kernel copy where it can, and else uses this buffer.
        let size = source.stat.metadata.len().clamp(1, CHUNK);
        let mut file = BufWriter::with_capacity(size as usize, file);
        let mut copied = 0;
        loop {
            let mut part = (&source.file).take(BYTES_PER_CHECK);
            copied += io::copy(&mut part, &mut file)?;
            if part.limit() > 0 {
                return Ok(file.flush().map(|()| copied)?);
            }
            from.proceed().and(to.proceed())?;
            if caller.is_closed() && (is_asked_for(from) || is_asked_for(to)) {
                return Err(ErrorKind::Releasing.into());
            }
        }
    };
    let copied = to.run(|to| open_copy(to, &source.stat)?.rewrite(to, fill));
    copied.map_err(Fault::Complete)
}

/// Dropped if the caller cancels a copy between disks. It then reserves both
/// paths, so that later calls wait for the copy, and tells the copy so.
struct OnCancel {
    ends: [(Arc<Scheduler>, Order); 2],
    copy: Option<oneshot::Sender<[Reservation; 2]>>,
}

impl Drop for OnCancel {
    fn drop(&mut self) {
        if let Some(copy) = self.copy.take_if(|copy| !copy.is_closed()) {
            _ = copy
                .send(self.ends.clone().map(|(on, order)| on.reserve(order)));
        }
    }
}

/// Runs the steps of a copy apart from the caller, who only awaits the result.
async fn past_cancellation(
    from: Access,
    to: Access,
    unfinished: Error,
) -> Result<u64> {
    let slots =
        (from.disk.copy_slots.lock().unwrap().entry(to.location.pool()))
            .or_insert_with(|| Semaphore::new(MAX_COPIES).into())
            .clone();
    let slot = slots.acquire_owned().await;

    let (sender, mut cancelled) = oneshot::channel();
    let ends = [
        (from.disk.scheduler.clone(), source_order(&from)),
        (to.disk.scheduler.clone(), Order::new(&to.location, Use::Destroys)),
    ];
    let _on_cancel = OnCancel { ends, copy: Some(sender) };
    let [source_wanted, destination_wanted] = [&from, &to].map(|at| {
        let (gate, dataset) =
            (at.disk.gate.clone(), at.location.enclosing_dataset());
        async move { gate.requested(None, Some(&dataset)).await }
    });
    let (reply, result) = Job::awaiting_reply(&to.disk.log);
    spawn_detached(async move {
        let (place, mut reservations) = (to.location.clone(), None);
        let cut_short = async {
            reservations = Some((&mut cancelled).await);
            _ = run_until(source_wanted, destination_wanted).await;
            ErrorKind::Releasing.error_at("finish a cancelled copy to", &place)
        };
        let steps = in_steps(from, to, Runner::Pool, unfinished);
        let copied = run_until(cut_short, steps).await.flatten();
        let copied = copied.map_err(Error::not_yet_received);
        drop((cancelled, slot));
        reply.send(copied);
    });
    result.await
}

async fn in_steps(
    from: Access,
    to: Access,
    runner: Runner,
    unfinished: Error,
) -> Result<u64> {
    // Both ends take their places now, ahead of any call that comes later.
    let order = Order::new(&to.location, Use::Destroys);
    let destination_clear = to.disk.wait_for(runner, order.clone());
    let source_order = source_order(&from);
    let read = |from: &Access| start_range(from, Role::Copied, |len| 0..len);
    let RangeStart { stat, first_chunk: head, rest: source, .. } =
        from.start(runner, source_order, read).await?;
    // The source never goes to the destination's threads, where a hung disk
    // would keep it open.
    let source = source.map(|source| source.run_by(runner));
    destination_clear.await?;

    let (len, more) = (head.len() as u64, source.is_some());
    let marker = more.then(|| unfinished.clone());
    let write = move |to: &Access| write_head(to, &head, &stat, marker);
    let destination = to.start(runner, order.without_waiting(), write).await?;
    let Some((from, to)) = source.zip(destination) else { return Ok(len) };
    let copied = copy_rest(from, to.run_by(runner), runner, len).await?;
    unfinished.received();
    Ok(copied)
}

/// If there is more to come, this records the file as `unfinished`, and gives
/// it.
fn write_head(
    to: &Access,
    head: &[u8],
    source: &Stat,
    unfinished: Option<Error>,
) -> Result<Option<FileHandle>, Fault> {
    let opened = open_copy(to, source)?;
    opened.rewrite(to, |mut file| Ok(file.write_all(head)?))?;
    let Some(unfinished) = unfinished else { return Ok(None) };
    to.disk.inodes.note_failure(opened.stat.id, &unfinished);
    FileHandle::new(to, (opened.file, opened.stat), Role::Copied, None)
        .map(Some)
}

/// Copies everything from `offset` on, and gives the length of the whole.
async fn copy_rest(
    from: FileHandle,
    to: FileHandle,
    runner: Runner,
    offset: u64,
) -> Result<u64> {
    let (mut chunks, mut writing) =
        (Chunks::starting_at(offset), Job::done(Ok(())));
    loop {
        let offset = chunks.offset();
        chunks.read_ahead((&from.file, runner), CHUNK, 3, u64::MAX);
        let chunk = poll_fn(|cx| chunks.poll_next(cx)).await?;
        if chunk.is_empty() {
            break;
        }
        // Queued before the last has ended, so the thread goes straight on.
        let write = move |file: &OpenFile| file.write(offset, &[chunk]);
        std::mem::replace(&mut writing, to.start(FileJob::Change, write))
            .await?;
    }
    let (from, to) = (from.close(), to.close());
    writing.await?;
    // Everything was read, so a fence on the source no longer matters.
    _ = from.await;
    to.await.map(|()| chunks.offset())
}
