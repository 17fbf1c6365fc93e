//! The error that consumers see.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, io};

use rustix::io::Errno;

use super::Location;

pub(crate) const MAX_ENTRIES: usize = 4_000_000;
pub(crate) const MAX_CLOSURES: usize = 128;

/// The result of a consumer's call.
///
/// ```
/// use disk_lease::{DatasetName, Result};
///
/// fn zone_root(zone: &str) -> Result<DatasetName> {
///     DatasetName::ZONE.child(zone)
/// }
/// assert!(zone_root("..").is_err());
/// ```
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a consumer's call failed.
///
/// ```
/// # use disk_lease::{DatasetName, ErrorKind, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("log")?;
/// let log = match path.read().await {
///     Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
///     read => read?,
/// };
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The dataset is there, and the path is not.
    #[error("no such file or directory")]
    NotFound,
    /// The path exists, and the call needed it not to.
    #[error("it already exists")]
    AlreadyExists,
    /// A system call failed. [`Error::io_kind`] says how.
    #[error("I/O failed")]
    Io,

    /// The registry has no record of the disk or pool.
    #[error("the disk is unknown")]
    UnknownDisk,
    /// The disk is known, and not yet usable.
    #[error("the disk is not usable yet")]
    Pending,
    /// The disk is releasing or relinquished.
    #[error("the disk's release has been requested")]
    Releasing,
    /// The owner cut this holder off with a fence.
    #[error("cut off by a fence")]
    Fenced,
    /// The dataset, or one that encloses it, was withdrawn.
    #[error("the dataset is withdrawn")]
    Withdrawn,
    /// The dataset or snapshot is not mounted.
    #[error("the dataset is not mounted")]
    NotMounted,
    /// The owner has not offered the dataset on this disk, or on any that could
    /// be chosen.
    #[error("the dataset is not offered")]
    NotOffered,
    /// A path or name from outside is on a disk that is not managed.
    #[error("it is on a disk that is not managed")]
    UnmanagedDisk,
    /// A path or name from outside is not on any disk's pool.
    #[error("it is not on a disk")]
    NotADisk,
    /// A location is not on the leased disk.
    #[error("it is not on the leased disk")]
    WrongDisk,
    /// An earlier claim with the same key still stands, and has volumes or is on
    /// another place. See [`Consumer::prepare_claim`](crate::Consumer::prepare_claim).
    #[error(
        "an earlier claim with this key has volumes or is on another place \
         (end its use, and retract it)"
    )]
    KeyInUse,

    /// A path has a `..` component, or a symlink leads out of its dataset.
    #[error("`..` is not allowed, nor a link out of the dataset")]
    PathEscapes,
    /// A path starts with `.zfs`, or with `pool` in the global zone.
    #[error("it leads to snapshots or datasets, which are entered by name")]
    PathReserved,
    /// A path is absolute.
    #[error("it is absolute")]
    PathAbsolute,
    /// A path is over 4,096 bytes, or one of its names is over 255.
    #[error("it is too long (at most 4096 bytes, and 255 in one name)")]
    PathTooLong,
    /// A path contains a NUL.
    #[error("it contains a NUL")]
    PathHasNul,
    /// A dataset or snapshot name breaks [the rules](crate::DatasetName).
    #[error(
        "a name has at most 255 bytes, and its parts have only letters, \
         digits, spaces and `-_.:` and are not empty, `.` or `..`"
    )]
    InvalidName,
    /// A listed name is not UTF-8.
    #[error("the name is not UTF-8")]
    NotUtf8,

    /// The path is or passes through a symlink.
    #[error("a symlink is in the way (`canonicalize` follows it)")]
    Symlink,
    /// A FIFO is where a file should be.
    #[error("it is a FIFO, not a file")]
    Fifo,
    /// A device is where a file should be.
    #[error("it is a device, not a file")]
    Device,
    /// A socket is where a file should be.
    #[error("it is a socket, not a file")]
    Socket,
    /// The path is or passes through a mount point.
    #[error("a mount point is in the way (enter a nested dataset by name)")]
    MountPoint,
    /// The call would remove, rename or replace the dataset's root.
    #[error("it is the root of the dataset")]
    DatasetRoot,
    /// A rename would leave its dataset.
    #[error("a rename cannot leave its dataset (copy instead)")]
    CrossDataset,
    /// A copy's source and destination are one file.
    #[error("the source and destination are the same file")]
    SameFile,
    /// A listing or walk found more entries than it may hold in memory.
    #[error("it has over {MAX_ENTRIES} entries (list a part at a time)")]
    TooManyEntries,
    /// The disk is already running as many closures as it may.
    #[error("the disk is already running {MAX_CLOSURES} closures")]
    TooManyClosures,
}

impl ErrorKind {
    /// "cannot `action` `location`".
    pub(crate) fn error_at(
        self,
        action: &'static str,
        location: &Location,
    ) -> Error {
        Fault::from(self).error_at(action, location)
    }

    /// "cannot `action` `text`".
    pub(crate) fn error_quoting(
        self,
        action: impl fmt::Display,
        text: &str,
    ) -> Error {
        Fault::from(self).error_quoting(action, text)
    }

    /// "cannot `action`".
    pub(crate) fn error(self, action: String) -> Error {
        Fault::from(self).error(action)
    }
}

/// A cause that has not yet been given its operation and place.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Refused(#[from] ErrorKind),
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Another call's failure, to be shown after this one's.
    #[error(transparent)]
    Nested(#[from] Error),
    /// This call's failure, which already names its place.
    #[error(transparent)]
    Complete(Error),
}

impl From<Errno> for Fault {
    fn from(errno: Errno) -> Self {
        Self::Io(errno.into())
    }
}

impl Fault {
    pub(crate) fn kind(&self) -> ErrorKind {
        match (self.root_cause(), self.io_kind()) {
            (Ok(refusal), _) => refusal,
            (_, io::ErrorKind::NotFound) => ErrorKind::NotFound,
            (_, io::ErrorKind::AlreadyExists) => ErrorKind::AlreadyExists,
            _ => ErrorKind::Io,
        }
    }

    pub(crate) fn io_kind(&self) -> io::ErrorKind {
        use ErrorKind::*;
        match self.root_cause() {
            Err(error) => error.kind(),
            Ok(CrossDataset | MountPoint) => io::ErrorKind::CrossesDevices,
            Ok(NotUtf8) => io::ErrorKind::InvalidData,
            Ok(
                PathEscapes | PathReserved | PathAbsolute | PathTooLong
                | PathHasNul | InvalidName | DatasetRoot | SameFile | WrongDisk,
            ) => io::ErrorKind::InvalidInput,
            Ok(_) => io::ErrorKind::Other,
        }
    }

    /// The error "cannot `action` `location`".
    pub(crate) fn error_at(
        self,
        action: impl Into<Cow<'static, str>>,
        location: &Location,
    ) -> Error {
        self.into_error(action.into(), Some(location.clone()))
    }

    /// The error "cannot `action` `text`", with the caller's text quoted and cut
    /// short.
    pub(crate) fn error_quoting(
        self,
        action: impl fmt::Display,
        text: &str,
    ) -> Error {
        let shown = &text[..text.floor_char_boundary(256)];
        let more = if shown.len() < text.len() { "..." } else { "" };
        self.error(format!("{action} {shown:?}{more}"))
    }

    /// The error "cannot `action`".
    pub(crate) fn error(self, action: impl Into<Cow<'static, str>>) -> Error {
        self.into_error(action.into(), None)
    }

    fn into_error(
        self,
        action: Cow<'static, str>,
        location: Option<Location>,
    ) -> Error {
        let is_received = AtomicBool::new(false);
        match self {
            Self::Complete(error) => error,
            fault => Error(Arc::new(Details {
                action,
                location,
                fault,
                is_received,
            })),
        }
    }

    /// The library's refusal, or else the system's error.
    fn root_cause(&self) -> Result<ErrorKind, &io::Error> {
        match self {
            Self::Refused(kind) => Ok(*kind),
            Self::Io(error) => Err(error),
            Self::Nested(error) | Self::Complete(error) => {
                error.0.fault.root_cause()
            }
        }
    }
}

/// A failed call: what was tried, where, and why it failed.
///
/// It holds no disk, and its message has no path that could be opened. `?`
/// converts it to an [`io::Error`], and [`Error::from_io`] finds it again.
///
/// ```
/// # use disk_lease::{DatasetName, Error, ErrorKind, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let debug = lease.disk().dataset(DatasetName::DEBUG)?;
/// let error = debug.join("missing")?.read().await.unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::NotFound);
///
/// let error = std::io::Error::from(error);
/// assert_eq!(Error::from_io(&error).unwrap().kind(), ErrorKind::NotFound);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

struct Details {
    action: Cow<'static, str>,
    location: Option<Location>,
    fault: Fault,
    /// Whether any caller has been given this error.
    is_received: AtomicBool,
}

impl Error {
    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.fault.kind()
    }

    /// Whether the disk, the dataset or a claim's key cannot be had just now. A
    /// server would report that as 503, unlike a bad request or failed I/O.
    pub fn is_unavailable(&self) -> bool {
        use ErrorKind::*;
        matches!(
            self.kind(),
            UnknownDisk
                | Pending
                | Releasing
                | Fenced
                | Withdrawn
                | NotMounted
                | NotOffered
                | UnmanagedDisk
                | KeyInUse
                | TooManyClosures
        )
    }

    /// The kind of [`io::Error`] that this converts to.
    ///
    /// Only [`ErrorKind::NotFound`] becomes [`io::ErrorKind::NotFound`], so a
    /// missing disk is never mistaken for a missing file.
    pub fn io_kind(&self) -> io::ErrorKind {
        self.0.fault.io_kind()
    }

    /// The system's error number, if a system call failed.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.0.fault.root_cause().err()?.raw_os_error()
    }

    /// Where the call failed, if it was about a place: of two paths the one at
    /// fault, and in a tree the entry.
    pub fn location(&self) -> Option<&Location> {
        match &self.0.fault {
            Fault::Nested(inner) => inner.location(),
            _ => None,
        }
        .or(self.0.location.as_ref())
    }

    /// Notes that this, and so its cause, is being returned to a caller.
    pub(crate) fn received(self) -> Self {
        self.0.is_received.store(true, Ordering::SeqCst);
        if let Fault::Nested(cause) = &self.0.fault {
            cause.clone().received();
        }
        self
    }

    pub(crate) fn was_received(&self) -> bool {
        self.0.is_received.load(Ordering::SeqCst)
    }

    /// The `Error` inside one that came through `Read`, `Write` or `?`.
    pub fn from_io(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { action, location, fault, .. } = &*self.0;
        match location {
            Some(location) => write!(f, "cannot {action} {location}: {fault}"),
            None => write!(f, "cannot {action}: {fault}"),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({self})", self.kind())
    }
}

impl std::error::Error for Error {}

impl slog::Value for Error {
    fn serialize(
        &self,
        _: &slog::Record<'_>,
        key: slog::Key,
        serializer: &mut dyn slog::Serializer,
    ) -> slog::Result {
        serializer.emit_arguments(key, &format_args!("{self}"))
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.io_kind(), error)
    }
}
