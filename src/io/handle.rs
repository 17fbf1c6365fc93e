//! The caller's end of an open file: its position, and the calls in progress.
//!
//! The `poll_` methods serve blocking callers too: with [`Runner::Caller`]
//! every job is done when it starts.

use std::io::SeekFrom;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use tokio::io::ReadBuf;

use super::open_file::OpenFile;
use super::read_ahead::ReadAhead;
use super::{Disk, Job, Order, Runner};
use crate::count::HolderId;
use crate::names::{Error, Fault, Location, Result};

/// A blocking caller writes for itself until it has shown that it streams in
/// pieces small enough to be worth gathering.
const WRITES_BEFORE_GATHERING: usize = 16;
const UNGATHERED_WRITE: usize = 32 * 1024;

pub(crate) struct FileHandle {
    pub(super) file: Arc<OpenFile>,
    ticket_slot: usize,
    runner: Runner,
    /// Who closes the file if the handle is dropped.
    closer: Runner,
    position: u64,
    /// A seek from the end, which overrides `position` once the end is known.
    from_end: Option<i64>,
    /// An append has left `position` behind. It is the end, once that is
    /// known.
    appended: bool,
    finding_end: Option<Job<u64>>,
    read_ahead: ReadAhead,
    writes: usize,
    unflushed: bool,
    flushing: Option<Job<()>>,
}

impl FileHandle {
    pub(super) fn new(file: Arc<OpenFile>, ticket_slot: usize) -> Self {
        Self {
            file,
            ticket_slot,
            runner: Runner::Pool,
            closer: Runner::Pool,
            position: 0,
            from_end: None,
            appended: false,
            finding_end: None,
            read_ahead: ReadAhead::default(),
            writes: 0,
            unflushed: false,
            flushing: None,
        }
    }

    pub(crate) fn run_by(mut self, runner: Runner) -> Self {
        (self.runner, self.closer) = (runner, runner);
        self.finding_end = None;
        self.unflushed |= self.flushing.take().is_some();
        self.read_ahead.abandon_fetch();
        self
    }

    pub(crate) fn location(&self) -> &Location {
        &self.file.location
    }

    /// Moves the file to a lease of its own. It may then be dropped anywhere.
    #[track_caller]
    pub(crate) fn lend(&mut self) -> Result<(Arc<Disk>, HolderId)> {
        let disk = self.file.disk.clone();
        self.closer = Runner::Pool;
        match disk.gate.lend_to_file(self.ticket_slot, &*self.file) {
            Ok(lease) => Ok((disk, lease)),
            Err(kind) => Err(kind.at("take ownership of", self.location())),
        }
    }

    pub(crate) fn start<T: Send + 'static>(
        &self,
        work: impl FnOnce(&OpenFile) -> Result<T> + Send + 'static,
    ) -> Job<T> {
        let file = self.file.clone();
        let order = Order::default().using(&file);
        Job::start(&self.file.disk, self.runner, order, move || work(&file))
    }

    pub(crate) fn close(self) -> Job<()> {
        self.close_after(Order::default(), OpenFile::flush)
    }

    pub(crate) fn commit(self) -> Job<()> {
        let order = Order::changes(self.location().clone());
        self.close_after(order, OpenFile::commit)
    }

    fn close_after(
        self,
        order: Order,
        last: fn(&OpenFile) -> Result<()>,
    ) -> Job<()> {
        let (disk, runner) = (self.file.disk.clone(), self.runner);
        let order = order.closing(&self.file);
        Job::start(&disk, runner, order, move || {
            let result = last(&self.file);
            self.file.close();
            result
        })
    }

    pub(crate) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<Result<()>> {
        self.file.check("read")?;
        let offset = ready!(self.poll_position(cx))?;
        if out.remaining() > 0 {
            let (file, runner) = (&self.file, self.runner);
            let read = self.read_ahead.poll_read(cx, file, runner, offset, out);
            self.position += ready!(read)? as u64;
        }
        Poll::Ready(Ok(()))
    }

    pub(crate) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<Result<usize>> {
        if bytes.is_empty() {
            return Poll::Ready(self.file.check("write").map(|()| 0));
        }
        if !self.file.appends {
            ready!(self.poll_position(cx))?;
        }
        let len = ready!(self.poll_accept(cx, bytes))?;
        self.read_ahead = ReadAhead::default();
        self.writes = self.writes.saturating_add(1);
        if self.file.appends {
            (self.from_end, self.finding_end) = (Some(0), None);
            self.appended = true;
        } else {
            self.position += len as u64;
        }
        Poll::Ready(Ok(len))
    }

    fn poll_accept(
        &mut self,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<Result<usize>> {
        let (file, offset) = (&self.file, self.position);
        if self.runner == Runner::Caller
            && (self.writes < WRITES_BEFORE_GATHERING
                || bytes.len() >= UNGATHERED_WRITE)
        {
            return Poll::Ready(
                file.write_at(offset, bytes).map(|()| bytes.len()),
            );
        }
        (self.unflushed, self.flushing) = (true, None);
        match file.queue.accept(file, offset, bytes, cx.waker())? {
            0 => Poll::Pending,
            len => Poll::Ready(Ok(len)),
        }
    }

    pub(crate) fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<()>> {
        if std::mem::take(&mut self.unflushed) {
            self.flushing = Some(self.start(OpenFile::flush));
        }
        if let Some(job) = &mut self.flushing {
            let flushed = ready!(Pin::new(job).poll(cx));
            self.flushing = None;
            flushed?;
        }
        Poll::Ready(self.file.check("flush"))
    }

    pub(crate) fn start_seek(&mut self, to: SeekFrom) -> Result<()> {
        self.file.check("seek in")?;
        self.finding_end = None;
        match (to, self.from_end) {
            (SeekFrom::Start(offset), _) => self.move_to(offset, 0)?,
            (SeekFrom::Current(by), None) => self.move_to(self.position, by)?,
            (SeekFrom::Current(by), Some(from_end)) => {
                self.from_end = Some(from_end.saturating_add(by));
            }
            (SeekFrom::End(by), _) => self.from_end = Some(by),
        }
        Ok(())
    }

    pub(crate) fn poll_position(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<u64>> {
        if let Some(by) = self.from_end {
            let mut job = self.finding_end.take().unwrap_or_else(|| {
                self.start(|file| Ok(file.metadata()?.len()))
            });
            let Poll::Ready(end) = Pin::new(&mut job).poll(cx) else {
                self.finding_end = Some(job);
                return Poll::Pending;
            };
            self.from_end = None;
            let end = end?;
            if std::mem::take(&mut self.appended) {
                self.position = end;
            }
            self.move_to(end, by)?;
        }
        Poll::Ready(Ok(self.position))
    }

    fn move_to(&mut self, base: u64, by: i64) -> Result<(), Error> {
        let offset = base.checked_add_signed(by);
        let offset = offset.filter(|&offset| i64::try_from(offset).is_ok());
        let invalid =
            || Fault::from(Errno::INVAL).at("seek in", self.location());
        (self.position, self.from_end) = (offset.ok_or_else(invalid)?, None);
        self.appended = false;
        Ok(())
    }
}

impl Drop for FileHandle {
    fn drop(&mut self) {
        self.file.close_in_turn(self.closer);
    }
}
