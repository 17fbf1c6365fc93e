//! The registry against its documented rules. Half of the cases have so few
//! ids, pools and serial numbers that they are reused all the time.

mod checks;
mod steps;

use std::collections::BTreeSet;

use camino::Utf8Path;
use disk_lease::{
    Audit, Consumer, DatasetName, DiskId, DiskIdentity, DiskSpec, DiskState,
    PoolName, Recovery, Registry, RegistryConfig, Release, Relinquished,
};
use uuid::Uuid;

use crate::cases;
use crate::handles::Handle;
use crate::naive_registry::{Model, Spec};
use crate::underway::Underway;

const NAMES: u8 = 4;
const ZONE: DatasetName = DatasetName::ZONE;

fn disk_id(id: u8) -> DiskId {
    DiskId(Uuid::from_u128(id.into()))
}

fn real(spec: Spec) -> DiskSpec {
    let [vendor, model] = ["v", "m"].map(String::from);
    let serial = spec.hardware.to_string();
    let identity = DiskIdentity { vendor, model, serial };
    match spec.is_m2 {
        true => DiskSpec::m2(disk_id(spec.id).0, identity),
        false => DiskSpec::u2(disk_id(spec.id), disk_id(spec.pool).0, identity),
    }
}

/// A disk with this id and pool, on hardware that no other has.
fn named(id: DiskId, pool: PoolName) -> Spec {
    let (PoolName::External(uuid) | PoolName::Internal(uuid)) = pool else {
        unreachable!("the model has no ramdisk")
    };
    let [id, number] = [id.0, uuid].map(|uuid| uuid.as_u128() as u8);
    let is_m2 = matches!(pool, PoolName::Internal(_));
    Spec { id, pool: number, hardware: u8::MAX - id, is_m2 }
}

#[track_caller]
fn check_bounds(is: bool, may: bool, must: bool) {
    assert!(may || !is, "it is so, and may not be");
    assert!(is || !must, "it is not so, and must be");
}

enum Proof {
    Held(Relinquished),
    /// The owner's closure has it.
    Exporting(Underway),
}

/// `handles` and `proofs` are in the order of the model's.
struct World {
    registry: Registry,
    recovery: Option<Recovery>,
    consumer: Consumer,
    model: Model,
    handles: Vec<Handle>,
    proofs: Vec<Proof>,
    /// The keys of the claims whose current request the consumer has been given.
    delivered: BTreeSet<String>,
    releases: Vec<Release>,
}

#[test]
fn the_registry_keeps_its_documented_rules() {
    let dir = camino_tempfile::tempdir().unwrap();
    for (kind, id) in (0..NAMES).flat_map(|id| [("ext", id), ("int", id)]) {
        let dataset = format!("pool/{kind}/{}/{ZONE}", disk_id(id));
        std::fs::create_dir_all(dir.path().join(dataset)).unwrap();
    }
    let (mut states, mut survivors) = (BTreeSet::new(), BTreeSet::new());
    for mut case in cases(400) {
        let mut world = World::new(dir.path(), case.one_in(2));
        for _ in 0..120 {
            world.step(&mut case);
            world.check_disks();
            world.check_proofs();
            world.check_requests();
            for disk in world.registry.inventory().disks {
                states.insert(disk.state.to_string());
                if matches!(
                    disk.state,
                    DiskState::Releasing { fenced: true, .. }
                ) {
                    let holders = serde_json::to_value(disk.holders).unwrap();
                    let holders = holders.as_array().unwrap().iter();
                    survivors.extend(holders.map(|h| h["kind"].to_string()));
                }
            }
        }
    }
    assert_eq!(states.len(), 7, "too few states: {states:?}");
    assert_eq!(survivors.len(), 3, "too few outlast a fence: {survivors:?}");
}

impl World {
    fn new(root: &Utf8Path, reuses_names: bool) -> Self {
        let config = RegistryConfig {
            root: root.to_owned(),
            require_mounts: false,
            audit: Audit::Off,
            ..Default::default()
        };
        let log = slog::Logger::root(slog::Discard, slog::o!());
        let (registry, recovery) = Registry::new(&log, config).unwrap();
        Self {
            consumer: registry.consumer("model"),
            registry,
            recovery: Some(recovery),
            model: Model { reuses_names, ..Model::default() },
            handles: Vec::new(),
            proofs: Vec::new(),
            delivered: BTreeSet::new(),
            releases: Vec::new(),
        }
    }

    fn managed(&self, id: u8) -> Option<Spec> {
        let status = self.registry.disk_status(disk_id(id))?;
        let adopted = self.model.adopted.iter().find(|spec| spec.id == id);
        (status.state == DiskState::Managed)
            .then(|| *adopted.expect("it is adopted"))
    }
}

/// Ends the processes and threads, even after a failure.
impl Drop for World {
    fn drop(&mut self) {
        self.handles.drain(..).for_each(Handle::end);
    }
}
