//! Dataset names.

use std::borrow::{Borrow, Cow};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name of a dataset or zvol within its pool, such as `crypt/debug`.
///
/// A name is at most 255 bytes of components separated by `/`. As in ZFS, a
/// component has ASCII letters, digits, spaces and `-_.:` only, and is not `.`
/// or `..`.
///
/// ```
/// use disk_lease::DatasetName;
///
/// let root = DatasetName::ZONE.child("oxz_ntp")?;
/// assert_eq!(root, DatasetName::new("crypt/zone/oxz_ntp")?);
/// assert!(DatasetName::new("../other").is_err());
/// # Ok::<(), disk_lease::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(description = "The name of a dataset within its pool.")]
pub struct DatasetName(pub(super) Cow<'static, str>);

impl DatasetName {
    /// On a U.2: archived logs, cores and support bundles.
    pub const DEBUG: Self = Self::known("crypt/debug");
    /// On a U.2: the parent of zone roots.
    pub const ZONE: Self = Self::known("crypt/zone");
    /// On a U.2: the parent of instances' encrypted zvols.
    pub const LOCAL_STORAGE: Self = Self::known("crypt/local_storage");
    /// On a U.2: the parent of instances' unencrypted zvols.
    pub const LOCAL_STORAGE_UNENCRYPTED: Self =
        Self::known("local_storage_unencrypted");
    /// On an M.2: the zone images of the last recovery install.
    pub const INSTALL: Self = Self::known("install");
    /// On an M.2: process cores.
    pub const CRASH: Self = Self::known("crash");
    /// On an M.2: the parent of filesystems that back system directories.
    pub const BACKING: Self = Self::known("backing");
    /// On an M.2: bootstore and trust quorum state.
    pub const CLUSTER: Self = Self::known("cluster");
    /// On an M.2: ledgers.
    pub const CONFIG: Self = Self::known("config");
    /// On an M.2: zone bundles.
    pub const M2_DEBUG: Self = Self::known("debug");
    /// On an M.2: update artifacts.
    pub const UPDATE: Self = Self::known("update");
    /// On the ramdisk: the parent of zone roots.
    pub const RAMDISK_ZONE: Self = Self::known("zone");
    /// On the ramdisk: the global zone's own files, from the registry's root.
    pub const GLOBAL_ZONE: Self = Self::known("ROOT");

    const fn known(name: &'static str) -> Self {
        Self(Cow::Borrowed(name))
    }

    /// The name, without the pool's.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// This name, then those of the datasets that enclose it, inner to outer.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(self.as_str()), |name| {
            Some(name.rsplit_once('/')?.0)
        })
    }

    /// The datasets that enclose this one, inner to outer.
    pub(crate) fn enclosing(&self) -> impl Iterator<Item = Self> {
        self.lineage().skip(1).map(|name| Self(name.to_owned().into()))
    }

    /// Whether this is `outer` or is nested in it.
    pub(crate) fn is_within(&self, outer: &Self) -> bool {
        self.lineage().any(|name| name == outer.as_str())
    }
}

impl Borrow<str> for DatasetName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for DatasetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
