//! Reading symlinks, and following them within their dataset (invariant 5).

use camino::{Utf8Path, Utf8PathBuf};
use rustix::fs;
use rustix::io::Errno;

use super::Access;
use super::dir::require_same_mount;
use crate::mounts::Dir;
use crate::names::{ErrorKind, Fault, Location};

/// As on Linux. illumos allows 20.
const MAX_LINKS: usize = 40;

pub(crate) fn read_link(at: &Access) -> Result<Utf8PathBuf, Fault> {
    let (dir, name) = at.parent()?;
    target(&dir, name)
}

pub(crate) fn canonicalize(at: &Access) -> Result<Location, Fault> {
    let reversed = |path: &str| -> Vec<String> {
        path.rsplit('/').map(str::to_owned).collect()
    };
    let root = at.location.dataset_root();
    let (mut reached, mut dir) = (root.clone(), at.walk(&root)?);
    let (mut ahead, mut links) = (reversed(at.location.relative_path()), 0);
    while let Some(name) = ahead.pop() {
        if name == ".." {
            reached = reached.parent().ok_or(ErrorKind::PathEscapes)?;
            dir = at.walk(&reached)?;
            continue;
        } else if name.is_empty() || name == "." {
            continue;
        }
        let entry = reached.join(&name)?;
        if !require_same_mount(dir.stat(&*name)?)?.metadata.is_symlink() {
            if !ahead.is_empty() {
                dir = dir.enter(&*name)?;
            }
            reached = entry;
            continue;
        }
        links += 1;
        if links > MAX_LINKS {
            return Err(Errno::LOOP.into());
        }
        let target = target(&dir, &name)?;
        let mut relative: &Utf8Path = &target;
        if target.is_absolute() {
            let inside = target.strip_prefix(at.disk.mounts.real_path(&root));
            relative = inside.map_err(|_| ErrorKind::PathEscapes)?;
            (reached, dir) = (root.clone(), at.walk(&root)?);
        }
        ahead.extend(reversed(relative.as_str()));
    }
    Ok(reached)
}

fn target(dir: &Dir, name: &str) -> Result<Utf8PathBuf, Fault> {
    let target = fs::readlinkat(&dir.fd, name, Vec::new())?.into_string();
    Ok(target.map_err(|_| ErrorKind::NotUtf8)?.into())
}
