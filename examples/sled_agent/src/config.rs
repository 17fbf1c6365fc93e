//! The parts of omicron's `OmicronSledConfig` that this agent needs.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use disk_lease::{
    DatasetName, DiskId, DiskIdentity, DiskSpec, Generation, PoolName,
};
use serde::{Deserialize, Serialize};
use serde_with::rust::maps_duplicate_key_is_error as unique_keys;
use uuid::Uuid;

use crate::error::{Error, Result};

const DURABLE_KINDS: [&str; 7] = [
    "clickhouse",
    "clickhouse_keeper",
    "clickhouse_server",
    "cockroachdb",
    "crucible",
    "external_dns",
    "internal_dns",
];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SledConfig {
    pub generation: Generation,
    #[serde(with = "unique_keys")]
    pub disks: BTreeMap<DiskId, DiskConfig>,
    #[serde(with = "unique_keys")]
    datasets: BTreeMap<Uuid, DatasetConfig>,
    #[serde(default, with = "unique_keys")]
    pub zones: BTreeMap<Uuid, ZoneConfig>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DiskConfig {
    pub id: DiskId,
    pub pool_id: Uuid,
    identity: DiskIdentity,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct DatasetConfig {
    id: Uuid,
    name: PoolAndKind,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct PoolAndKind {
    pool_name: Zpool,
    kind: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ZoneConfig {
    id: Uuid,
    filesystem_pool: Option<Zpool>,
    zone_type: ZoneType,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct ZoneType {
    r#type: Service,
    dataset: Option<DurableDataset>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Service {
    BoundaryNtp,
    Clickhouse,
    ClickhouseKeeper,
    ClickhouseServer,
    CockroachDb,
    Crucible,
    CruciblePantry,
    ExternalDns,
    InternalDns,
    InternalNtp,
    Nexus,
    Oximeter,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct DurableDataset {
    pool_name: Zpool,
}

/// A U.2's pool, written `oxp_<uuid>`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Zpool(Uuid);

/// A dataset, and the pool that the control plane put it on.
pub type Placement = (PoolName, DatasetName);

impl SledConfig {
    /// Checks what serde cannot. As in omicron, a dataset or zone may name a
    /// pool that no disk has.
    pub fn validate(&self) -> Result<()> {
        let disks = self.disks.iter().map(|(key, disk)| (key.0, disk.id.0));
        let datasets = self.datasets.iter().map(|(key, set)| (*key, set.id));
        let zones = self.zones.iter().map(|(key, zone)| (*key, zone.id));
        let mut entries = disks.chain(datasets).chain(zones);
        if let Some((key, id)) = entries.find(|(key, id)| key != id) {
            return Err(Error::Invalid(format!("entry {key} has the id {id}")));
        }
        self.require_distinct_disks()?;
        for dataset in self.datasets.values() {
            dataset_name(&dataset.name.kind)?;
        }
        self.zones.values().try_for_each(|zone| zone.placement().map(drop))
    }

    /// Refuses two disks with the same pool or hardware. The registry would use
    /// one and fail the other, but a restart could change which one it uses.
    fn require_distinct_disks(&self) -> Result<()> {
        let (mut pools, mut hardware) = (HashMap::new(), HashMap::new());
        for DiskConfig { id, pool_id, identity } in self.disks.values() {
            let twins = if let Some(twin) = pools.insert(pool_id, id) {
                format!("{twin} and {id} both have the pool {pool_id}")
            } else if let Some(twin) = hardware.insert(identity, id) {
                format!("{twin} and {id} are both {identity:?}")
            } else {
                continue;
            };
            return Err(Error::Invalid(format!("disks {twins}")));
        }
        Ok(())
    }

    pub fn disk_specs(&self) -> impl Iterator<Item = DiskSpec> {
        self.disks.values().map(DiskConfig::spec)
    }

    pub fn disk_on(&self, pool: PoolName) -> Option<DiskSpec> {
        self.disk_specs().find(|disk| disk.pool() == pool)
    }

    pub fn dataset(&self, id: Uuid) -> Option<Placement> {
        let PoolAndKind { pool_name, kind } = &self.datasets.get(&id)?.name;
        Some((pool_name.name(), dataset_name(kind).ok()?))
    }

    /// The datasets that `pool` should have. A parent sorts before its children.
    pub fn datasets_on(&self, pool: PoolName) -> BTreeSet<DatasetName> {
        let all = self.datasets.keys().filter_map(|id| self.dataset(*id));
        let mut names: BTreeSet<_> =
            all.filter(|(on, _)| *on == pool).map(|(_, name)| name).collect();
        // The ledger keeps its spare copies here.
        names.insert(DatasetName::CONFIG);
        if names.iter().any(|name| zone_of(name).is_some()) {
            names.insert(DatasetName::ZONE);
        }
        names
    }
}

impl DiskConfig {
    pub fn spec(&self) -> DiskSpec {
        DiskSpec::u2(self.id, self.pool_id, self.identity.clone())
    }
}

impl ZoneConfig {
    pub fn name(&self) -> String {
        format!("oxz_{}_{}", self.service(), self.id)
    }

    /// The zone's transient root and then its durable dataset, if it has one.
    /// Empty for a zone that has not been given a pool.
    pub fn placement(&self) -> Result<Vec<Placement>> {
        let Some(pool) = self.filesystem_pool else { return Ok(Vec::new()) };
        let mut datasets =
            vec![(pool.name(), DatasetName::ZONE.child(self.name())?)];
        if let Some(DurableDataset { pool_name }) = &self.zone_type.dataset {
            datasets.push((pool_name.name(), dataset_name(self.service())?));
        }
        Ok(datasets)
    }

    /// The service's name, as used in the zone's name and as the kind of its
    /// durable dataset.
    fn service(&self) -> &str {
        match self.zone_type.r#type {
            Service::BoundaryNtp | Service::InternalNtp => "ntp",
            Service::Clickhouse => "clickhouse",
            Service::ClickhouseKeeper => "clickhouse_keeper",
            Service::ClickhouseServer => "clickhouse_server",
            Service::CockroachDb => "cockroachdb",
            Service::Crucible => "crucible",
            Service::CruciblePantry => "crucible_pantry",
            Service::ExternalDns => "external_dns",
            Service::InternalDns => "internal_dns",
            Service::Nexus => "nexus",
            Service::Oximeter => "oximeter",
        }
    }
}

/// Where omicron puts a kind of dataset within its pool.
fn dataset_name(kind: &str) -> Result<DatasetName> {
    Ok(match (kind, kind.strip_prefix("zone/")) {
        ("crucible" | "local_storage_unencrypted", _) => kind.parse()?,
        ("debug" | "zone" | "local_storage", _) => {
            format!("crypt/{kind}").parse()?
        }
        _ if DURABLE_KINDS.contains(&kind) => {
            format!("crypt/{kind}").parse()?
        }
        (_, Some(zone)) if !zone.contains('/') => {
            DatasetName::ZONE.child(zone)?
        }
        _ => {
            return Err(Error::Invalid(format!("no dataset kind is {kind:?}")));
        }
    })
}

/// The zone's name, if the dataset is a zone's root.
pub fn zone_of(name: &DatasetName) -> Option<&str> {
    name.as_str().strip_prefix("crypt/zone/")
}

/// Whether a config could ask for the dataset. The reconciler never destroys a
/// dataset of any other kind.
pub fn is_known_kind(name: &DatasetName) -> bool {
    let kind = name.as_str().strip_prefix("crypt/").unwrap_or(name.as_str());
    dataset_name(kind).is_ok_and(|known| known == *name)
}

/// Whether the dataset is one that a service keeps its data in.
pub fn is_durable(name: &DatasetName) -> bool {
    let kind = name.as_str().strip_prefix("crypt/").unwrap_or(name.as_str());
    DURABLE_KINDS.contains(&kind)
}

impl Zpool {
    fn name(self) -> PoolName {
        PoolName::External(self.0)
    }
}

impl TryFrom<String> for Zpool {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.parse() {
            Ok(PoolName::External(id)) => Ok(Self(id)),
            _ => Err(format!("the pool {name:?} is not `oxp_<uuid>`")),
        }
    }
}

impl From<Zpool> for String {
    fn from(pool: Zpool) -> Self {
        pool.name().to_string()
    }
}
