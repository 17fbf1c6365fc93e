//! Opening the root of a dataset or snapshot, and never what lies beneath it or
//! is mounted in its place (invariant 5).

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use camino::{Utf8Path, Utf8PathBuf};
use rustix::fs::{self, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::stat::{FileId, SEARCH, Stat, listed_mount_id};
use super::table::Mount;
use super::{Mounts, Reading, Source, path_from};
use crate::names::{ErrorKind, Fault, Location};

/// How long a snapshot's expired mount is given to go.
const EXPIRY_WAIT: Duration = Duration::from_secs(10);
const EXPIRY_POLL: Duration = Duration::from_millis(2);

/// An open directory of a dataset or snapshot. The `io` layer walks on from it.
pub(crate) struct Dir {
    pub(crate) fd: OwnedFd,
    pub(crate) stat: Stat,
    pub(crate) boundaries: Boundaries,
}

/// Directories that count as mount points, if the table is simulated.
pub(crate) type Boundaries = Option<Arc<BTreeSet<FileId>>>;

impl Mounts {
    /// Opens the root of the location's dataset or snapshot. Blocks.
    ///
    /// No descriptor is kept, so an idle dataset can be unmounted (invariant
    /// 4).
    pub(crate) fn open(&self, location: &Location) -> Result<Dir, Fault> {
        let (mut root, _) = self.open_dataset(location)?;
        if let Some(name) = location.snapshot() {
            root = self.open_snapshot(&root, name, location)?;
        }
        Ok(Dir { boundaries: self.boundaries(), ..root })
    }

    pub(super) fn boundaries(&self) -> Boundaries {
        match &self.source {
            #[cfg(feature = "testing")]
            Source::Simulated(simulated) => Some(simulated.boundaries()),
            _ => None,
        }
    }

    /// Like `real_path`, through the mount that an operation would use. Another
    /// may be covered, or may have gone since the table was read. Blocks.
    pub(crate) fn checked_path(
        &self,
        location: &Location,
    ) -> Result<Utf8PathBuf, Fault> {
        let (_, directory) = self.open_dataset(location)?;
        Ok(path_from(directory.to_path_buf(), location))
    }

    /// Gives the root and its path.
    fn open_dataset(
        &self,
        location: &Location,
    ) -> Result<(Dir, Arc<Utf8Path>), Fault> {
        if location.is_in_global_zone() {
            let path = self.root.as_path();
            return Ok((open_root(CWD, path.as_str())?, path.into()));
        }
        let (disk, pool) = (location.disk(), location.pool());
        let key = Location::new(disk, pool, location.dataset().clone());
        if let Some(known) = self.reopen(&key) {
            return Ok(known);
        }

        let (root, path, is_confirmed) = match self.source {
            Source::Directories => {
                let root = self.find_directory(location)?;
                (root, self.usual_place(location), true)
            }
            _ => self.find_mount(location)?,
        };
        if is_confirmed {
            self.add_shortcut(&key, &path, &root);
        }
        Ok((root, path.into()))
    }

    fn find_directory(&self, location: &Location) -> Result<Dir, Fault> {
        // The pool's directory is the owner's, and may be a symlink.
        let pool = location.pool().directory(&self.root).join(".");
        let mut root = open_root(CWD, pool.as_str())?;
        for name in location.dataset().as_str().split('/') {
            root = open_root(&root.fd, name)?;
        }
        Ok(root)
    }

    /// Gives the root, its path, and whether a fresh table confirmed it. While
    /// a sick pool blocks the table, the open directory's mount is checked
    /// against the last one, so that healthy disks keep working (invariant 8).
    ///
    /// The table is read while the directory is open, since until then its
    /// device and mount numbers could pass to another filesystem.
    fn find_mount(
        &self,
        location: &Location,
    ) -> Result<(Dir, Utf8PathBuf, bool), Fault> {
        let usual = self.usual_place(location);
        let mut path = self.dataset_directory(location);
        let mut tried = Vec::new();
        loop {
            let opened = open_root(CWD, path.as_str());
            let Reading { table, error } = self.read_blocking();
            let places: Vec<_> = table.places(location, &usual).collect();
            let mut fault = Fault::from(ErrorKind::NotMounted);
            match opened {
                _ if !places.contains(&path.as_path()) => {}
                Err(why) => fault = why,
                Ok(root) => {
                    let mut mounts = table.mounts.iter();
                    let mount = mounts.rfind(|m| self.is_at(m, &path, &root));
                    if let Some(mount) = mount
                        && table.roots_of(location).contains(&mount)
                    {
                        let is_fresh = error.is_none();
                        if is_fresh && !mount.is_named() && mount.is_whole() {
                            self.remember(mount);
                        }
                        return Ok((root, path, is_fresh));
                    }
                }
            }
            tried.push(path);
            let is_untried = |p: &&Utf8Path| tried.iter().all(|t| t != p);
            match places.into_iter().find(is_untried) {
                Some(place) => path = place.to_owned(),
                None => return Err(error.map_or(fault, Fault::from)),
            }
        }
    }

    /// Whether `mount` is the one that was entered by opening `path`.
    fn is_at(&self, mount: &Mount, path: &Utf8Path, root: &Dir) -> bool {
        mount.point == path
            && match self.are_real().then(|| listed_mount_id(&root.fd)) {
                None => true,
                Some(None) => mount.device == root.stat.id.device,
                Some(Some(id)) => mount.id == id,
            }
    }

    fn open_snapshot(
        &self,
        dataset: &Dir,
        name: &str,
        location: &Location,
    ) -> Result<Dir, Fault> {
        let control = open_root(&dataset.fd, ".zfs")?;
        let snapshots = open_root(&control.fd, "snapshot")?;
        let root = mount_snapshot(&snapshots, name)?;
        if self.are_real() {
            // If the mount fails, Linux opens the empty directory beneath.
            if root.stat.id.device == dataset.stat.id.device {
                return Err(ErrorKind::NotMounted.into());
            }
            let id = listed_mount_id(&root.fd).unwrap_or(0);
            self.remember(&Mount::unlisted(location, id, root.stat.id.device));
        }
        Ok(root)
    }

    fn remember(&self, mount: &Mount) {
        if let Source::Kernel(reader) = &self.source
            && reader.remember(mount)
        {
            // A read that is under way may list an earlier filesystem with this
            // device number, and overwrite the record. A new read corrects that.
            self.refresh();
        }
    }
}

/// Looking a snapshot up mounts it. On Linux that gives ELOOP while its last
/// mount is expiring, and for good once it has been destroyed.
fn mount_snapshot(snapshots: &Dir, name: &str) -> Result<Dir, Fault> {
    let start = Instant::now();
    loop {
        let is_loop = |error| Errno::from_io_error(error) == Some(Errno::LOOP);
        let opened = open_root(&snapshots.fd, name);
        if !matches!(&opened, Err(Fault::Io(error)) if is_loop(error)) {
            return opened;
        }
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let listing = fs::openat(&snapshots.fd, ".", flags, Mode::empty())?;
        let mut entries = fs::Dir::new(listing)?.map_while(Result::ok);
        if !entries.any(|entry| entry.file_name().to_bytes() == name.as_bytes())
        {
            return Err(ErrorKind::NotMounted.into());
        } else if start.elapsed() >= EXPIRY_WAIT {
            return opened;
        }
        std::thread::sleep(EXPIRY_POLL);
    }
}

fn open_root(parent: impl AsFd, path: &str) -> Result<Dir, Fault> {
    let is_symlink =
        || Stat::at(&parent, path).is_ok_and(|s| s.metadata.is_symlink());
    match fs::openat(&parent, path, SEARCH, Mode::empty()) {
        Ok(fd) => Ok(Dir { stat: Stat::of(&fd)?, fd, boundaries: None }),
        // Systems differ in which they give for a symlink not followed.
        Err(Errno::LOOP | Errno::NOTDIR) if is_symlink() => {
            Err(ErrorKind::Symlink.into())
        }
        Err(Errno::NOENT | Errno::NOTDIR) => Err(ErrorKind::NotMounted.into()),
        Err(errno) => Err(errno.into()),
    }
}
