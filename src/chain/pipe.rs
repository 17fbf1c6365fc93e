//! A child's pipes, as std's types or tokio's.

use std::io;
use std::os::fd::OwnedFd;

/// One end of a child's pipe.
pub trait Pipe: Sized + Send + Sync + Unpin + 'static {
    fn from_fd(fd: OwnedFd) -> io::Result<Self>;
}

macro_rules! pipes {
    ($($pipe:ident),*) => {$(
        impl Pipe for std::process::$pipe {
            fn from_fd(fd: OwnedFd) -> io::Result<Self> {
                Ok(fd.into())
            }
        }

        impl Pipe for tokio::process::$pipe {
            fn from_fd(fd: OwnedFd) -> io::Result<Self> {
                Self::from_std(fd.into())
            }
        }
    )*};
}

pipes!(ChildStdin, ChildStdout, ChildStderr);
