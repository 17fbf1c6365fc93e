//! The I/O that every kind of file has, forwarded to its handle.

use std::fmt;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncSeek, AsyncWrite, ReadBuf};

use super::mode::block_on;
use super::{
    Async, Blocking, FileAccess, LeasedFile, Mode, OwnedFile, StagedFile,
    Writable,
};
use crate::io::Metadata;
use crate::names::{Location, Result};

/// Buffered calls are always ready, so they must count against the task's
/// budget, or a busy stream would never yield to the runtime.
fn cooperatively<T>(
    cx: &mut Context<'_>,
    poll: impl FnOnce(&mut Context<'_>) -> Poll<Result<T>>,
) -> Poll<io::Result<T>> {
    let budget = ready!(tokio::task::coop::poll_proceed(cx));
    let result = ready!(poll(cx));
    budget.made_progress();
    Poll::Ready(result.map_err(Into::into))
}

/// `$file<$($param,)* M>` is readable, and has its handle at `$handle`.
macro_rules! readable {
    ($file:ident<$($param:tt),*> $(where $access:ident)?, $($handle:ident).+) => {
        impl<$($access: FileAccess,)? M: Mode> $file<$($param,)* M> {
            /// Where the file was when it was opened.
            pub fn location(&self) -> Location {
                self.$($handle).+.location().clone()
            }

            /// The file's metadata, counting the bytes accepted so far.
            pub fn metadata(&self) -> M::Output<'_, Metadata> {
                let handle = &self.$($handle).+;
                M::deliver(async { handle.start(|file| file.metadata()).await })
            }
        }

        impl<$($access: FileAccess,)? M: Mode> fmt::Debug for $file<$($param,)* M> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({})", stringify!($file), self.location())
            }
        }

        impl<$($access: FileAccess)?> AsyncRead for $file<$($param,)* Async> {
            fn poll_read(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                out: &mut ReadBuf<'_>,
            ) -> Poll<io::Result<()>> {
                cooperatively(cx, |cx| self.$($handle).+.poll_read(cx, out))
            }
        }

        impl<$($access: FileAccess)?> AsyncSeek for $file<$($param,)* Async> {
            fn start_seek(mut self: Pin<&mut Self>, to: SeekFrom) -> io::Result<()> {
                Ok(self.$($handle).+.start_seek(to)?)
            }

            fn poll_complete(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
            ) -> Poll<io::Result<u64>> {
                cooperatively(cx, |cx| self.$($handle).+.poll_position(cx))
            }
        }

        impl<$($access: FileAccess)?> Read for $file<$($param,)* Blocking> {
            fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
                let mut out = ReadBuf::new(out);
                block_on(|cx| self.$($handle).+.poll_read(cx, &mut out))?;
                Ok(out.filled().len())
            }
        }

        impl<$($access: FileAccess)?> Seek for $file<$($param,)* Blocking> {
            fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
                self.$($handle).+.start_seek(to)?;
                Ok(block_on(|cx| self.$($handle).+.poll_position(cx))?)
            }
        }
    };
}

/// `$file<$($param,)* M>` is writable, and has its handle at `$handle`.
macro_rules! writable {
    ($file:ident<$($param:tt),*>, $($handle:ident).+) => {
        impl<M: Mode> $file<$($param,)* M> {
            /// Writes out what was accepted, and makes it durable.
            pub fn sync_all(&self) -> M::Output<'_, ()> {
                let handle = &self.$($handle).+;
                M::deliver(async { handle.start(|file| file.sync()).await })
            }
        }

        impl AsyncWrite for $file<$($param,)* Async> {
            fn poll_write(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                cooperatively(cx, |cx| self.$($handle).+.poll_write(cx, bytes))
            }

            fn poll_flush(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
            ) -> Poll<io::Result<()>> {
                cooperatively(cx, |cx| self.$($handle).+.poll_flush(cx))
            }

            fn poll_shutdown(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
            ) -> Poll<io::Result<()>> {
                self.poll_flush(cx)
            }
        }

        impl Write for $file<$($param,)* Blocking> {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                Ok(block_on(|cx| self.$($handle).+.poll_write(cx, bytes))?)
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(block_on(|cx| self.$($handle).+.poll_flush(cx))?)
            }
        }
    };
}

readable!(LeasedFile<'_, A> where A, handle);
writable!(LeasedFile<'_, Writable>, handle);
readable!(OwnedFile<A> where A, handle);
writable!(OwnedFile<Writable>, handle);
readable!(StagedFile<'_>, file.handle);
writable!(StagedFile<'_>, file.handle);
