//! The names that a disk goes by.

use std::fmt;
use std::str::FromStr;

use camino::{Utf8Path, Utf8PathBuf};
use schemars::schema::Schema;
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The control plane's id for a U.2, or the pool's for an M.2, which has none.
///
/// ```
/// use disk_lease::DiskId;
///
/// let id = DiskId(uuid::Uuid::new_v4());
/// assert_eq!(id.to_string().parse(), Ok(id));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct DiskId(pub Uuid);

impl DiskId {
    /// The id of [`DiskSpec::ramdisk`].
    pub const RAMDISK: Self = Self(Uuid::nil());
}

impl From<Uuid> for DiskId {
    fn from(id: Uuid) -> Self {
        Self(id)
    }
}

impl FromStr for DiskId {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

impl fmt::Display for DiskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A ZFS pool. It displays and serializes as ZFS names it.
///
/// ```
/// use disk_lease::PoolName;
///
/// let id = uuid::Uuid::new_v4();
/// assert_eq!(format!("oxp_{id}").parse::<PoolName>()?, PoolName::External(id));
/// # disk_lease::Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum PoolName {
    /// A U.2's pool: `oxp_<id>`, mounted under `pool/ext/<id>`.
    External(Uuid),
    /// An M.2's pool: `oxi_<id>`, mounted under `pool/int/<id>`.
    Internal(Uuid),
    /// The ramdisk's pool: `rpool`, mounted at the root.
    Ramdisk,
}

impl PoolName {
    /// Where the pool's datasets are mounted on a sled rooted at `root`.
    pub(crate) fn directory(self, root: &Utf8Path) -> Utf8PathBuf {
        match self {
            Self::External(id) => root.join(format!("pool/ext/{id}")),
            Self::Internal(id) => root.join(format!("pool/int/{id}")),
            Self::Ramdisk => root.to_owned(),
        }
    }

    /// The pool whose directory holds `path`, which is relative to the root.
    pub(crate) fn containing(path: &Utf8Path) -> Self {
        let mut parts = path.iter();
        match (parts.next(), parts.next(), parts.next().map(str::parse)) {
            (Some("pool"), Some("ext"), Some(Ok(id))) => Self::External(id),
            (Some("pool"), Some("int"), Some(Ok(id))) => Self::Internal(id),
            _ => Self::Ramdisk,
        }
    }
}

impl From<PoolName> for String {
    fn from(pool: PoolName) -> Self {
        pool.to_string()
    }
}

impl JsonSchema for PoolName {
    fn schema_name() -> String {
        "PoolName".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

impl fmt::Display for PoolName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::External(id) => write!(f, "oxp_{id}"),
            Self::Internal(id) => write!(f, "oxi_{id}"),
            Self::Ramdisk => f.write_str("rpool"),
        }
    }
}

/// A way to name a disk. Calls that take one also take a [`DiskId`] or a
/// [`PoolName`].
///
/// ```
/// use disk_lease::{DiskRef, PoolName};
///
/// assert_eq!(DiskRef::from(PoolName::Ramdisk).to_string(), "pool rpool");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskRef {
    /// Its id.
    Id(DiskId),
    /// Its pool.
    Pool(PoolName),
    /// The M.2 that the sled booted from. See [`DiskSpec::boot_m2`].
    Boot,
}

impl DiskRef {
    pub(crate) fn names(self, disk: &DiskSpec) -> bool {
        match self {
            Self::Id(id) => id == disk.id,
            Self::Pool(pool) => pool == disk.pool,
            Self::Boot => disk.is_boot,
        }
    }
}

impl From<DiskId> for DiskRef {
    fn from(id: DiskId) -> Self {
        Self::Id(id)
    }
}

impl From<PoolName> for DiskRef {
    fn from(pool: PoolName) -> Self {
        Self::Pool(pool)
    }
}

impl fmt::Display for DiskRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "disk {id}"),
            Self::Pool(pool) => write!(f, "pool {pool}"),
            Self::Boot => f.write_str("the boot disk"),
        }
    }
}

/// The hardware that a pool lives on.
///
/// ```
/// use disk_lease::{DiskIdentity, DiskSpec};
///
/// let [vendor, model, serial] = ["1b96", "WUS4C6432", "A079DDE7"].map(String::from);
/// let m2 = DiskSpec::m2(uuid::Uuid::new_v4(), DiskIdentity { vendor, model, serial });
/// assert_eq!(m2.identity().unwrap().serial, "A079DDE7");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(description = "The hardware that a pool lives on.")]
pub struct DiskIdentity {
    /// Who made the device.
    pub vendor: String,
    /// Its model.
    pub model: String,
    /// Its serial number.
    pub serial: String,
}

/// A disk as its owner describes it to the [`Registry`](crate::Registry).
///
/// ```
/// # use disk_lease::{DiskId, DiskIdentity, DiskSpec};
/// # use uuid::Uuid;
/// # let hardware = DiskIdentity { vendor: "v".into(), model: "m".into(), serial: "s".into() };
/// let old = DiskSpec::u2(DiskId(Uuid::new_v4()), Uuid::new_v4(), hardware.clone());
/// let reformatted = DiskSpec::u2(DiskId(Uuid::new_v4()), Uuid::new_v4(), hardware);
/// assert!(old.overlaps(&reformatted));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiskSpec {
    id: DiskId,
    pool: PoolName,
    identity: Option<DiskIdentity>,
    is_boot: bool,
}

impl DiskSpec {
    /// A U.2, which can be leased while it is both wanted and adopted.
    pub fn u2(id: DiskId, pool: Uuid, identity: DiskIdentity) -> Self {
        Self {
            id,
            pool: PoolName::External(pool),
            identity: Some(identity),
            is_boot: false,
        }
    }

    /// An M.2, which can be leased once it is adopted.
    pub fn m2(pool: Uuid, identity: DiskIdentity) -> Self {
        let (id, pool) = (DiskId(pool), PoolName::Internal(pool));
        Self { id, pool, identity: Some(identity), is_boot: false }
    }

    /// The M.2 that the sled booted from, which [`DiskRef::Boot`] names.
    pub fn boot_m2(pool: Uuid, identity: DiskIdentity) -> Self {
        Self { is_boot: true, ..Self::m2(pool, identity) }
    }

    /// The ramdisk, which can be leased once it is adopted.
    pub fn ramdisk() -> Self {
        Self {
            id: DiskId::RAMDISK,
            pool: PoolName::Ramdisk,
            identity: None,
            is_boot: false,
        }
    }

    /// The id that consumers lease the disk by.
    pub fn id(&self) -> DiskId {
        self.id
    }

    /// The disk's pool.
    pub fn pool(&self) -> PoolName {
        self.pool
    }

    /// The disk's hardware. The ramdisk has none.
    pub fn identity(&self) -> Option<&DiskIdentity> {
        self.identity.as_ref()
    }

    pub(crate) fn is_u2(&self) -> bool {
        matches!(self.pool, PoolName::External(_))
    }

    /// Whether the two share an id, a pool or hardware, and so cannot be in use
    /// at once.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.id == other.id
            || self.pool == other.pool
            || self.identity == other.identity
    }
}

/// The version of the control plane's intent. Higher is newer.
///
/// ```
/// # use disk_lease::{Generation, testing::TestSled};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let sled = TestSled::new(1).await;
/// # let (registry, id) = (sled.registry(), sled.disk_ids()[0]);
/// registry.use_only_these_disks(Generation(7), [sled.spec(id)])?;
/// assert_eq!(registry.inventory().generation, Some(Generation(7)));
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Generation(pub u64);

impl fmt::Display for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
