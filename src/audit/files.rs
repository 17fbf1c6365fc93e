//! The calls that the audit makes on `/dev`, and on illumos's `/proc`. They are
//! behind a trait so that tests can simulate a sick illumos.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

#[cfg_attr(all(target_os = "linux", not(test)), expect(dead_code))]
pub(super) trait Files: Send + Sync {
    fn list(&self, directory: &Path) -> io::Result<Vec<String>>;
    /// Reads a whole file in one system call, and without a `stat`.
    ///
    /// illumos builds a `/proc` file afresh for each read, so pieces might not
    /// fit together. A `stat` of `/proc/<pid>/map` can also block the process.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    fn read_link(&self, path: &Path) -> io::Result<PathBuf>;
    /// Follows symlinks, and an entry of `/proc` to the file that it stands for.
    fn stat(&self, path: &Path) -> io::Result<FileInfo>;
}

/// The parts of a `stat` that the audit uses.
#[derive(Clone, Copy, Default)]
#[cfg_attr(all(target_os = "linux", not(test)), expect(dead_code))]
pub(super) struct FileInfo {
    /// The device number of the filesystem that the file is on.
    pub(super) filesystem: u64,
    /// The file's own device number, if it is a block or character device.
    pub(super) device: Option<u64>,
    pub(super) is_directory: bool,
    pub(super) hard_links: u64,
}

pub(super) struct RealFiles;

impl Files for RealFiles {
    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let entries = directory.read_dir()?;
        entries.map(|e| Ok(e?.file_name().to_string_lossy().into())).collect()
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let (file, mut bytes) = (File::open(path)?, vec![0; 32 * 1024]);
        loop {
            let len = file.read_at(&mut bytes, 0)?;
            if len < bytes.len() {
                bytes.truncate(len);
                return Ok(bytes);
            }
            bytes.resize(len * 4, 0);
        }
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        path.read_link()
    }

    fn stat(&self, path: &Path) -> io::Result<FileInfo> {
        let metadata = path.metadata()?;
        let kind = metadata.file_type();
        let is_device = kind.is_block_device() || kind.is_char_device();
        Ok(FileInfo {
            filesystem: metadata.dev(),
            device: is_device.then(|| metadata.rdev()),
            is_directory: kind.is_dir(),
            hard_links: metadata.nlink(),
        })
    }
}
