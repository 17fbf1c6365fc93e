//! Generated configs with every field of omicron's `OmicronSledConfig`.

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Disk {
    pub slot: usize,
    pub id: Uuid,
    pub pool: Uuid,
}

/// An id that looks random, and is the same for the same name.
pub fn uuid(name: impl AsRef<[u8]>) -> Uuid {
    let bytes = Sha256::digest(name)[..16].try_into().unwrap();
    uuid::Builder::from_random_bytes(bytes).into_uuid()
}

pub fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

pub fn disks<const N: usize>() -> [Disk; N] {
    std::array::from_fn(|slot| Disk {
        slot,
        id: uuid(format!("disk {slot}")),
        pool: uuid(format!("pool {slot}")),
    })
}

impl Disk {
    pub fn serial(self) -> String {
        format!("SN{:06}", self.slot)
    }

    pub fn dataset_id(self, kind: &str) -> String {
        uuid(format!("{} {kind}", self.pool)).to_string()
    }

    pub fn zone_id(self) -> String {
        self.dataset_id("its zone")
    }

    pub fn zone_name(self) -> String {
        format!("oxz_crucible_{}", self.zone_id())
    }

    /// The path of a support bundle in the API.
    pub fn bundle(self, name: &str) -> String {
        let (dataset, id) = (self.dataset_id("debug"), uuid(name));
        format!("/support-bundles/{}/{dataset}/{id}", self.pool)
    }
}

/// Six datasets and a Crucible zone on each disk.
pub fn config(generation: u64, wanted: &[Disk]) -> Value {
    let (mut disks, mut datasets, mut zones) =
        (Map::new(), Map::new(), Map::new());
    let artifact = json!({ "type": "artifact", "hash": sha256(b"an image") });
    for disk in wanted {
        let Disk { slot, id, pool } = *disk;
        let pool_name = format!("oxp_{pool}");
        let serial = disk.serial();
        let identity =
            json!({ "vendor": "1b96", "model": "U2-3200", "serial": serial });
        let entry = json!({ "identity": identity, "id": id, "pool_id": pool });
        disks.insert(id.to_string(), entry);

        let zone_root = format!("zone/{}", disk.zone_name());
        let storage = ["local_storage", "local_storage_unencrypted"];
        for kind in
            ["debug", "zone", "crucible", &zone_root].into_iter().chain(storage)
        {
            let (compression, quota) = match kind {
                "debug" => (
                    json!({ "type": "gzip_n", "level": 9 }),
                    Some(100u64 << 30),
                ),
                _ => (json!({ "type": "off" }), None),
            };
            let entry = json!({
                "id": disk.dataset_id(kind),
                "name": { "pool_name": pool_name, "kind": kind },
                "compression": compression,
                "quota": quota,
                "reservation": null,
            });
            datasets.insert(disk.dataset_id(kind), entry);
        }

        let entry = json!({
            "id": disk.zone_id(),
            "filesystem_pool": pool_name,
            "zone_type": {
                "type": "crucible",
                "address": format!("[fd00:1122:3344:101::{:x}]:32345", slot + 5),
                "dataset": { "pool_name": pool_name },
            },
            "image_source": artifact,
        });
        zones.insert(disk.zone_id(), entry);
    }
    json!({
        "generation": generation,
        "disks": disks,
        "datasets": datasets,
        "zones": zones,
        "remove_mupdate_override": null,
        "host_phase_2": { "slot_a": artifact, "slot_b": { "type": "current_contents" } },
        "measurements": [],
    })
}

/// Takes an entry out of one of a config's maps.
pub fn without(mut config: Value, map: &str, key: &str) -> Value {
    config[map].as_object_mut().unwrap().remove(key).unwrap();
    config
}
