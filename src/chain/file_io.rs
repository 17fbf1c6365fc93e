//! The I/O that every kind of file has, forwarded to its handle.

use std::fmt;
use std::fs::{File, FileTimes, Permissions};
use std::future::poll_fn;
use std::io::{self, IoSlice, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncSeek, AsyncWrite, ReadBuf};

use super::{
    Async, Blocking, FileAccess, LeasedFile, Mode, OwnedFile, StagedFile,
    Writable,
};
use crate::io::{FileHandle, OpenFile, Use};
use crate::mounts::stat::Stat;
use crate::names::{Location, Metadata, Result};
use crate::tasks::block_on;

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

/// Runs `work` after the file's earlier jobs. A sync changes no content, so its
/// `usage` is that of a read, and nothing else waits for it.
fn run<M: Mode, T: Send + 'static>(
    handle: &FileHandle,
    usage: Use,
    work: impl FnOnce(&OpenFile) -> Result<T> + Send + 'static,
) -> M::Output<'_, T> {
    M::deliver(async move {
        if !M::BLOCKS {
            handle.file.disk.scheduler.until_room().await;
        }
        handle.start(usage, work).await
    })
}

/// Gives a file type, which has a `handle` and ends with a mode parameter, the
/// calls that every file has.
macro_rules! readable {
    ($file:ident<$($param:tt),*> $(where $access:ident)?) => {
        impl<$($access: FileAccess,)? M: Mode> $file<$($param,)* M> {
            /// Where the file was when it was opened.
            pub fn location(&self) -> Location {
                self.handle.location().clone()
            }

            /// The file's metadata, counting the bytes accepted so far.
            pub fn metadata(&self) -> M::Output<'_, Metadata> {
                run::<M, _>(&self.handle, Use::ReadsFile, |file| {
                    file.call("stat", |file| Ok(Stat::of(file)?.metadata))
                })
            }

            /// The same as std's type, for code such as
            /// `tar::Header::set_metadata`. It holds no path or descriptor.
            pub fn std_metadata(&self) -> M::Output<'_, std::fs::Metadata> {
                run::<M, _>(&self.handle, Use::ReadsFile, |file| {
                    file.call("stat", File::metadata)
                })
            }

            /// Writes out what was accepted, and makes the file durable.
            pub fn sync_all(&self) -> M::Output<'_, ()> {
                run::<M, _>(&self.handle, Use::ReadsFile, |file| {
                    file.sync(File::sync_all)
                })
            }

            /// Like [`sync_all`](Self::sync_all), and may leave out its times.
            pub fn sync_data(&self) -> M::Output<'_, ()> {
                run::<M, _>(&self.handle, Use::ReadsFile, |file| {
                    file.sync(File::sync_data)
                })
            }

            /// Sets the file's permission bits, such as `0o600`.
            pub fn set_permissions(&self, mode: u32) -> M::Output<'_, ()> {
                run::<M, _>(&self.handle, Use::ChangesFile, move |file| {
                    file.call("set the permissions of", |file| {
                        file.set_permissions(Permissions::from_mode(mode))
                    })
                })
            }

            /// Sets the file's times, after the bytes accepted so far.
            pub fn set_times(&self, times: FileTimes) -> M::Output<'_, ()> {
                run::<M, _>(&self.handle, Use::ChangesFile, move |file| {
                    file.call("set the times of", |file| file.set_times(times))
                })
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
                cooperatively(cx, |cx| self.handle.poll_read(cx, out))
            }
        }

        impl<$($access: FileAccess)?> AsyncSeek for $file<$($param,)* Async> {
            fn start_seek(mut self: Pin<&mut Self>, to: SeekFrom) -> io::Result<()> {
                Ok(self.handle.start_seek(to)?)
            }

            fn poll_complete(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
            ) -> Poll<io::Result<u64>> {
                cooperatively(cx, |cx| self.handle.poll_position(cx))
            }
        }

        impl<$($access: FileAccess)?> Read for $file<$($param,)* Blocking> {
            fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
                let mut out = ReadBuf::new(out);
                block_on(poll_fn(|cx| self.handle.poll_read(cx, &mut out)))?;
                Ok(out.filled().len())
            }
        }

        impl<$($access: FileAccess)?> Seek for $file<$($param,)* Blocking> {
            fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
                let handle = &mut self.handle;
                // A seek may have been cancelled while the file was async.
                _ = block_on(poll_fn(|cx| handle.poll_position(cx)));
                handle.start_seek(to)?;
                Ok(block_on(poll_fn(|cx| handle.poll_position(cx)))?)
            }
        }
    };
}

/// Like `readable`, for the calls that only a writable file has.
macro_rules! writable {
    ($file:ident<$($param:tt),*>) => {
        impl<M: Mode> $file<$($param,)* M> {
            /// Shortens the file, or extends it with zeros. The position stays.
            pub fn set_len(&self, len: u64) -> M::Output<'_, ()> {
                run::<M, _>(&self.handle, Use::ChangesFile, move |file| {
                    file.set_len(len)
                })
            }
        }

        impl AsyncWrite for $file<$($param,)* Async> {
            fn poll_write(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
            }

            fn poll_write_vectored(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                pieces: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                cooperatively(cx, |cx| self.handle.poll_write(cx, pieces))
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
            ) -> Poll<io::Result<()>> {
                cooperatively(cx, |cx| self.handle.poll_flush(cx))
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
                self.write_vectored(&[IoSlice::new(bytes)])
            }

            fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
                Ok(block_on(poll_fn(|cx| self.handle.poll_write(cx, pieces)))?)
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(block_on(poll_fn(|cx| self.handle.poll_flush(cx)))?)
            }
        }
    };
}

readable!(LeasedFile<'_, A> where A);
writable!(LeasedFile<'_, Writable>);
readable!(OwnedFile<A> where A);
writable!(OwnedFile<Writable>);
readable!(StagedFile<'_>);
writable!(StagedFile<'_>);
