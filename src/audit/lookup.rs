//! The targets that no mount table lists: a pool's zvols, and its directory
//! where datasets are plain directories.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use camino::Utf8Path;
use rustix::fs::{self, FileType};

use super::targets::Target;
use super::{Scope, failed_to, unless_gone};
use crate::names::{DatasetName, PoolName};

/// What has to be looked up about a pool, which may block.
#[derive(Default)]
pub(super) struct PoolLookup {
    /// Where datasets are plain directories: the pool's, as the kernel spells
    /// it, and the device that it is on.
    directory: Option<(PathBuf, u64)>,
    /// By name within the pool.
    volumes: Vec<(PathBuf, Target)>,
}

impl PoolLookup {
    /// `volume_links` are the directories that have a tree of links for each
    /// pool, relative to `/`. All of `scopes` that are in `pool` are served.
    pub(super) fn new(
        root: &Utf8Path,
        are_real: bool,
        volume_links: &[&str],
        pool: PoolName,
        scopes: &[Scope],
    ) -> io::Result<Self> {
        let mut lookup = Self::default();
        if !are_real {
            let resolved = resolve(pool.directory(root).as_std_path());
            let failed = failed_to("resolve the pool's directory");
            lookup.directory = Some(resolved.map_err(failed)?);
        }
        // On illumos a listing reads the pool and sets up each zvol that it
        // meets, so list no more than is needed.
        let mut listings = BTreeSet::new();
        for scope in scopes.iter().filter(|scope| scope.pool == pool) {
            let name =
                Path::new(scope.dataset.as_ref().map_or("", |d| d.as_str()));
            for root in [root.as_std_path(), Path::new("/")] {
                for links in volume_links {
                    let links = root.join(links).join(pool.to_string());
                    let name = match links.join(name).symlink_metadata() {
                        // A zvol's partitions and snapshots are beside it.
                        Ok(link) if !link.is_dir() => {
                            name.parent().unwrap_or(name)
                        }
                        Err(e) if e.kind() == io::ErrorKind::NotADirectory => {
                            continue;
                        }
                        _ => name,
                    };
                    listings.insert((links.join(name), name));
                }
            }
        }
        for (directory, name) in listings {
            let added = lookup.add_volumes(&directory, name);
            added.map_err(failed_to("list the pool's zvols"))?;
        }
        Ok(lookup)
    }

    fn add_volumes(&mut self, directory: &Path, name: &Path) -> io::Result<()> {
        let entries = unless_gone(directory.read_dir().map(Some))?;
        for entry in entries.into_iter().flatten() {
            let entry = entry?;
            let (path, name) = (entry.path(), name.join(entry.file_name()));
            if unless_gone(entry.file_type().map(|t| t.is_dir()))? {
                self.add_volumes(&path, &name)?;
            } else if let Some(stat) = unless_gone(fs::stat(&path).map(Some))? {
                let kind = FileType::from_raw_mode(stat.st_mode);
                let device = Target::device(kind, stat.st_rdev as _);
                self.volumes.extend(device.map(|device| (name, device)));
            }
        }
        Ok(())
    }

    pub(super) fn targets(&self, dataset: &Option<DatasetName>) -> Vec<Target> {
        let outer = dataset.as_ref().map_or("", DatasetName::as_str);
        let mut targets = Vec::new();
        if let Some((directory, device)) = &self.directory {
            let directory = directory.iter().chain(Path::new(outer)).collect();
            targets.push(Target::Directory(directory));
            targets.push(Target::Nameless(*device));
        }
        for (name, device) in &self.volumes {
            if is_volume_within(&name.to_string_lossy(), outer) {
                targets.push(device.clone());
                // A filesystem on the zvol uses it too.
                if let Target::BlockDevice(number) = device {
                    targets.push(Target::Filesystem(*number));
                }
            }
        }
        targets
    }
}

/// A zvol's snapshots have links named `zvol@snapshot`, and on Linux its
/// partitions have `zvol-part1`.
fn is_volume_within(link: &str, outer: &str) -> bool {
    let is_partition = |rest: &str| {
        rest.strip_prefix("-part").is_some_and(|n| n.parse::<u8>().is_ok())
    };
    link.strip_prefix(outer).is_some_and(|rest| {
        outer.is_empty()
            || rest.is_empty()
            || rest.starts_with(['/', '@'])
            || is_partition(rest)
    })
}

/// Canonicalizes as much of `path` as exists, and gives that part's device.
fn resolve(path: &Path) -> io::Result<(PathBuf, u64)> {
    let whole = path.canonicalize().and_then(|path| {
        let device = fs::stat(&path)?.st_dev;
        Ok((path, device as _))
    });
    match (whole, path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name)))
            if error.kind() == io::ErrorKind::NotFound =>
        {
            resolve(parent).map(|(parent, device)| (parent.join(name), device))
        }
        (whole, _) => whole,
    }
}
