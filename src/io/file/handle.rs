//! The caller's end of an open file: its position, and the calls in progress.
//!
//! The `poll_` methods serve blocking callers too. With [`Runner::Caller`]
//! nothing is buffered, and every job is done when it starts.

use std::fs::File;
use std::io::{self, IoSlice, Seek, SeekFrom};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use rustix::io::{Errno, pread, retry_on_intr};
use tokio::io::ReadBuf;

use super::read_ahead::ReadAhead;
use super::write_buffer::WriteBuffer;
use super::{OpenFile, Role};
use crate::io::{Job, Runner, Use};
use crate::names::{Error, Fault, Location, Result};
use crate::sync::thread;

pub(crate) struct FileHandle {
    pub(crate) file: Arc<OpenFile>,
    runner: Runner,
    closer: Closer,
    position: u64,
    /// The position is really the end of the last append, which only the
    /// descriptor knows.
    has_appended: bool,
    seeking: Option<Job<u64>>,
    read_ahead: ReadAhead,
    /// Locked only by calls such as `sync_all`, which take `&self`.
    writes: Mutex<WriteBuffer>,
}

/// Who closes the file if its handle is dropped.
#[derive(Clone, Copy, PartialEq)]
enum Closer {
    /// The handle has not reached its caller. If it never does, the job that
    /// opened the file closes it, so whatever waits for that job waits for the
    /// close too.
    Opener(thread::ThreadId),
    Runner(Runner),
    /// A job that closes it has already started.
    Job,
}

impl FileHandle {
    pub(in crate::io) fn new(file: Arc<OpenFile>) -> Self {
        Self {
            file,
            runner: Runner::Pool,
            closer: Closer::Opener(thread::current().id()),
            position: 0,
            has_appended: false,
            seeking: None,
            read_ahead: ReadAhead::default(),
            writes: Mutex::default(),
        }
    }

    /// Hands the file to a caller, or changes its mode.
    pub(crate) fn with_runner(mut self, runner: Runner) -> Self {
        self.send_gathered();
        (self.runner, self.closer) = (runner, Closer::Runner(runner));
        self.read_ahead = ReadAhead::default();
        self
    }

    /// For a file that may be dropped anywhere, a runtime's thread included.
    pub(crate) fn closed_by_pool(mut self) -> Self {
        self.closer = Closer::Runner(Runner::Pool);
        self
    }

    pub(crate) fn location(&self) -> &Location {
        &self.file.location
    }

    /// Runs `work` after everything that this handle has accepted.
    pub(crate) fn start<T: Send + 'static>(
        &self,
        how: Use,
        work: impl FnOnce(&OpenFile) -> Result<T> + Send + 'static,
    ) -> Job<T> {
        self.send_gathered();
        let job = self.file.start(self.runner, how, work);
        if how == Use::ChangesFile {
            self.file.inode.note_change();
        }
        job
    }

    pub(crate) fn close(self) -> Job<()> {
        self.close_after(Use::Closes, |file| file.check("close"))
    }

    pub(crate) fn commit(self) -> Job<()> {
        self.close_after(Use::Destroys, OpenFile::commit)
    }

    fn close_after(
        mut self,
        how: Use,
        last: fn(&OpenFile) -> Result<()>,
    ) -> Job<()> {
        self.closer = Closer::Job;
        self.start(how, move |file| {
            let result = last(file);
            file.close();
            result
        })
    }

    pub(crate) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<Result<()>> {
        ready!(self.poll_ready(cx, "read"))?;
        if out.remaining() == 0 {
            return Poll::Ready(Ok(()));
        }
        if self.has_appended {
            self.start_seek(SeekFrom::Current(0))?;
            ready!(self.poll_position(cx))?;
        }
        let (file, offset) = (&self.file, self.position);
        _ = self.writes.get_mut().unwrap().send_gathered(file);
        let len = match self.runner {
            Runner::Pool => {
                ready!(self.read_ahead.poll_read(cx, file, offset, out))
            }
            Runner::Caller => {
                self.block_until_clear(Use::ReadsFile);
                let room = out.initialize_unfilled();
                let read = |file: &_| {
                    Ok(retry_on_intr(|| pread(file, &mut *room, offset))?)
                };
                file.call("read", read).inspect(|&len| out.advance(len))
            }
        };
        self.position += len.map_err(Error::received)? as u64;
        Poll::Ready(Ok(()))
    }

    pub(crate) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        ready!(self.poll_ready(cx, "write"))?;
        let lens = pieces.iter().map(|piece| piece.len());
        let len = match (lens.fold(0, usize::saturating_add), self.runner) {
            (0, _) => return Poll::Ready(Ok(0)),
            (len, Runner::Caller) => self.write_here(pieces).map(|()| len),
            (len, Runner::Pool) => {
                let writes = self.writes.get_mut().unwrap();
                ready!(writes.poll_accept(
                    cx,
                    &self.file,
                    self.position,
                    pieces,
                    len
                ))
            }
        };
        let len = len.map_err(Error::received)?;
        self.read_ahead = ReadAhead::default();
        self.position += len as u64;
        self.has_appended = self.file.role == Role::Appended;
        Poll::Ready(Ok(len))
    }

    fn write_here(&self, pieces: &[IoSlice<'_>]) -> Result<()> {
        self.block_until_clear(Use::ChangesFile);
        if pieces.len() == 1 {
            return self.file.write(self.position, pieces);
        }
        // A system call takes only so many pieces, and an append must be whole.
        let pieces: Vec<&[u8]> = pieces.iter().map(|piece| &**piece).collect();
        self.file.write(self.position, &[pieces.concat()])
    }

    pub(crate) fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<()>> {
        let writes = self.writes.get_mut().unwrap();
        _ = writes.send_gathered(&self.file);
        ready!(writes.poll_written(cx));
        Poll::Ready(self.check("flush"))
    }

    pub(crate) fn start_seek(&mut self, to: SeekFrom) -> Result<()> {
        self.check("seek in")?;
        self.read_ahead = ReadAhead::default();
        let seek =
            |fault: Fault| fault.error_at("seek in", &self.file.location);
        self.position = match to {
            SeekFrom::Current(_) if self.seeking.is_some() => {
                let unfinished = io::Error::other("another seek is unfinished");
                return Err(seek(unfinished.into()));
            }
            SeekFrom::Start(offset) => moved(offset, 0).map_err(seek)?,
            SeekFrom::Current(by) if !self.has_appended => {
                moved(self.position, by).map_err(seek)?
            }
            _ => {
                let ask = move |mut file: &File| file.seek(to);
                let job =
                    self.start(Use::ReadsFile, move |f| f.call("seek in", ask));
                self.seeking = Some(job);
                return Ok(());
            }
        };
        (self.seeking, self.has_appended) = (None, false);
        Ok(())
    }

    pub(crate) fn poll_position(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<u64>> {
        if let Some(job) = &mut self.seeking {
            let position = ready!(Pin::new(job).poll(cx));
            self.seeking = None;
            (self.position, self.has_appended) = (position?, false);
        }
        Poll::Ready(Ok(self.position))
    }

    fn poll_ready(
        &mut self,
        cx: &mut Context<'_>,
        action: &'static str,
    ) -> Poll<Result<()>> {
        // A seek that was cancelled, and then failed, leaves the position.
        _ = ready!(self.poll_position(cx));
        Poll::Ready(self.check(action))
    }

    fn check(&self, action: &'static str) -> Result<()> {
        self.file.check(action).map_err(Error::received)
    }

    /// If this fails, so does the file's next call, which then tells the caller.
    fn send_gathered(&self) {
        _ = self.writes.lock().unwrap().send_gathered(&self.file);
    }

    fn block_until_clear(&self, how: Use) {
        self.file.disk.scheduler.block_until_clear(|| self.file.order(how));
    }
}

fn moved(base: u64, by: i64) -> Result<u64, Fault> {
    let offset = base.checked_add_signed(by);
    let offset = offset.filter(|&offset| i64::try_from(offset).is_ok());
    offset.ok_or(Errno::INVAL.into())
}

impl Drop for FileHandle {
    fn drop(&mut self) {
        match self.closer {
            Closer::Job => {}
            Closer::Opener(id) if id == thread::current().id() => {
                self.file.close();
            }
            Closer::Runner(Runner::Caller) => {
                self.block_until_clear(Use::Closes);
                self.file.close();
            }
            _ => self.file.close_later(),
        }
    }
}
