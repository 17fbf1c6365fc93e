//! What the kernel says about a path.

use std::time::SystemTime;

/// What a path is.
///
/// ```
/// # use disk_lease::{DatasetName, FileType, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("log")?;
/// path.create_dir().await?;
/// assert_eq!(path.metadata().await?.file_type(), FileType::Directory);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FileType {
    /// A regular file.
    File,
    /// A directory in the same dataset.
    Directory,
    /// A symlink.
    Symlink,
    /// The root of another mount, such as a nested dataset.
    MountPoint,
    /// A named pipe.
    Fifo,
    /// A Unix socket.
    Socket,
    /// A device, or another special file.
    Device,
}

/// Like [`std::fs::Metadata`], for the path itself and never a link's target.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let lease = sled.registry().consumer("example").lease(sled.disk_ids()[0])?;
/// # let path = lease.disk().dataset(DatasetName::DEBUG)?.join("log")?;
/// path.with_mode(0o600).write("key").await?;
/// let metadata = path.metadata().await?;
/// assert_eq!((metadata.len(), metadata.mode()), (3, 0o600));
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metadata {
    pub(crate) file_type: FileType,
    pub(crate) len: u64,
    pub(crate) mode: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) accessed: SystemTime,
    pub(crate) modified: SystemTime,
    pub(crate) changed: SystemTime,
}

#[expect(clippy::len_without_is_empty, reason = "as in std")]
impl Metadata {
    /// What the path is.
    pub fn file_type(&self) -> FileType {
        self.file_type
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.file_type == FileType::File
    }

    /// Whether it is a directory. A mount point is not.
    pub fn is_dir(&self) -> bool {
        self.file_type == FileType::Directory
    }

    /// Whether it is a symlink.
    pub fn is_symlink(&self) -> bool {
        self.file_type == FileType::Symlink
    }

    /// Its size in bytes.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Its permission bits, such as `0o644`, without the bits for its type.
    pub fn mode(&self) -> u32 {
        self.mode
    }

    /// The user that owns it.
    pub fn uid(&self) -> u32 {
        self.uid
    }

    /// The group that owns it.
    pub fn gid(&self) -> u32 {
        self.gid
    }

    /// When it was last read.
    pub fn accessed(&self) -> SystemTime {
        self.accessed
    }

    /// When its content last changed.
    pub fn modified(&self) -> SystemTime {
        self.modified
    }

    /// When its content or metadata last changed.
    pub fn changed(&self) -> SystemTime {
        self.changed
    }
}
