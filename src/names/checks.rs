//! The checks that text from outside must pass to become a name or a location.
//! They keep every path inside its dataset (invariant 5).
//!
//! An error can carry a location, so these are apart from the types themselves.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;

use super::location::Parts;
use super::{
    DatasetName, DiskId, Error, ErrorKind, Location, PoolName, Result,
};

/// ZFS's limit on a name, which there includes the pool's.
const MAX_ZFS_NAME_LEN: usize = 255;
const MAX_PATH_LEN: usize = 4096;
const MAX_NAME_LEN: usize = 255;

impl DatasetName {
    /// Checks `name`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidName`] if it breaks [the rules](Self).
    pub fn new(name: impl Into<String>) -> Result<Self> {
        let name = name.into();
        if name.len() > MAX_ZFS_NAME_LEN || !name.split('/').all(is_component) {
            return Err(
                ErrorKind::InvalidName.error_quoting("name the dataset", &name)
            );
        }
        Ok(Self(Cow::Owned(name)))
    }

    /// Splits a full name, such as `oxp_<id>/crypt/debug`, from its pool's.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotADisk`] for a pool that is not a sled's, and
    /// [`ErrorKind::InvalidName`] unless a dataset's name follows it.
    pub fn parse_zfs_name(zfs_name: &str) -> Result<(PoolName, Self)> {
        let (pool, name) = zfs_name.split_once('/').unwrap_or((zfs_name, ""));
        Ok((pool.parse()?, name.parse()?))
    }

    /// The name of a dataset nested in this one.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new).
    pub fn child(&self, name: impl AsRef<str>) -> Result<Self> {
        Self::new(format!("{self}/{}", name.as_ref()))
    }
}

/// Whether `name` can name a snapshot, or one level of a dataset.
fn is_component(name: &str) -> bool {
    !matches!(name, "" | "." | "..")
        && name.len() <= MAX_ZFS_NAME_LEN
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.: ".contains(c))
}

impl TryFrom<String> for DatasetName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        Self::new(name)
    }
}

impl FromStr for DatasetName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::new(name)
    }
}

impl FromStr for PoolName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name.split_once('_').map(|(kind, id)| (kind, id.parse())) {
            Some(("oxp", Ok(id))) => Ok(Self::External(id)),
            Some(("oxi", Ok(id))) => Ok(Self::Internal(id)),
            _ if name == "rpool" => Ok(Self::Ramdisk),
            _ => Err(ErrorKind::NotADisk.error_quoting("find the pool", name)),
        }
    }
}

impl TryFrom<String> for PoolName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        name.parse()
    }
}

impl Location {
    /// Appends a relative path, ignoring `.` and repeated slashes.
    ///
    /// # Errors
    ///
    /// Refuses `..`, an absolute path, a NUL, `.zfs` at the dataset's top, a
    /// component over 255 bytes and a result over 4,096 bytes, each with its
    /// own [`ErrorKind`].
    pub fn join(&self, path: impl AsRef<str>) -> Result<Self> {
        let path = path.as_ref();
        let joined = self.append(path).map_err(|kind| {
            kind.error_quoting(format!("join to {self} the path"), path)
        })?;
        Ok(self.with_path(joined.into()))
    }

    /// Replaces the last component, as in std.
    ///
    /// # Errors
    ///
    /// As for [`join`](Self::join).
    pub fn with_file_name(&self, name: impl AsRef<str>) -> Result<Self> {
        self.parent().as_ref().unwrap_or(self).join(name)
    }

    /// Replaces the last component's extension, as in std.
    ///
    /// # Errors
    ///
    /// As for [`join`](Self::join), and [`ErrorKind::InvalidName`] for an
    /// extension with a `/`.
    pub fn with_extension(&self, extension: impl AsRef<str>) -> Result<Self> {
        match (self.file_stem(), extension.as_ref()) {
            (_, bad) if bad.contains('/') => {
                Err(ErrorKind::InvalidName
                    .error_quoting("use the extension", bad))
            }
            (None, _) => Ok(self.clone()),
            (Some(stem), "") => self.with_file_name(stem),
            (Some(stem), end) => self.with_file_name(format!("{stem}.{end}")),
        }
    }

    /// The same path in a snapshot of the dataset.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidName`] if no snapshot can have that name.
    pub fn in_snapshot(&self, name: impl AsRef<str>) -> Result<Self> {
        let name = name.as_ref();
        if !is_component(name) {
            return Err(
                ErrorKind::InvalidName.error_quoting("name the snapshot", name)
            );
        }
        let mut location = self.clone();
        Arc::make_mut(&mut location.0).snapshot = Some(name.to_owned());
        Ok(location)
    }

    /// The inverse of [`zfs_name`](Self::zfs_name), given each pool's disk.
    pub(crate) fn from_zfs_name(
        zfs_name: &str,
        disk_of: impl FnOnce(PoolName) -> Option<DiskId>,
    ) -> Result<Self> {
        let (name, snapshot) = zfs_name.split_once('@').unzip();
        let (pool, name) =
            DatasetName::parse_zfs_name(name.unwrap_or(zfs_name))?;
        let disk = disk_of(pool).ok_or_else(|| {
            ErrorKind::UnmanagedDisk
                .error_quoting("locate the dataset", zfs_name)
        })?;
        let root = Self::new(disk, pool, name);
        match snapshot {
            Some(name) => root.in_snapshot(name),
            None => Ok(root),
        }
    }

    fn append(&self, path: &str) -> Result<String, ErrorKind> {
        if path.len() > MAX_PATH_LEN {
            return Err(ErrorKind::PathTooLong);
        } else if path.starts_with('/') {
            return Err(ErrorKind::PathAbsolute);
        } else if path.contains('\0') {
            return Err(ErrorKind::PathHasNul);
        }
        let base = self.relative_path();
        let mut joined = String::with_capacity(base.len() + 1 + path.len());
        joined.push_str(base);
        for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
            if name == ".." {
                return Err(ErrorKind::PathEscapes);
            } else if joined.is_empty() && self.reserves(name) {
                return Err(ErrorKind::PathReserved);
            }
            if !joined.is_empty() {
                joined.push('/');
            }
            joined.push_str(name);
            if name.len() > MAX_NAME_LEN || joined.len() > MAX_PATH_LEN {
                return Err(ErrorKind::PathTooLong);
            }
        }
        Ok(joined)
    }
}

impl TryFrom<Parts> for Location {
    type Error = Error;

    fn try_from(mut parts: Parts) -> Result<Self> {
        let path = std::mem::take(&mut parts.path);
        let snapshot = parts.snapshot.take();
        let live = Self(Arc::new(parts)).join(path)?;
        match snapshot {
            Some(name) => live.in_snapshot(name),
            None => Ok(live),
        }
    }
}
