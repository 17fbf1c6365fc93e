//! VMs: a zone rooted on one disk, with local storage on any others.

use std::collections::BTreeSet;

use disk_lease::{DatasetName, DiskId};
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use super::{Zones, artifacts};
use crate::error::{Error, Result};

pub const ZONE_PREFIX: &str = "oxz_propolis-server_";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct InstanceSpec {
    /// The disk for the zone's root. By default, any.
    pub root_disk: Option<DiskId>,
    /// The disks on which the VM has a zvol.
    pub local_storage: BTreeSet<DiskId>,
    /// The SHA-256 of an artifact, a tar file, to unpack in the zone's root.
    pub image: Option<String>,
}

pub struct Instances(Zones);

impl Instances {
    pub fn new(zones: Zones) -> Self {
        Self(zones)
    }

    /// Choosing a disk and holding it are one step, so no VM can land on a disk
    /// that is leaving and miss the request to stop.
    pub async fn start(&self, id: Uuid, spec: InstanceSpec) -> Result<()> {
        let (consumer, name) = (self.0.consumer(), zone_name(id));
        let leases = consumer.leases();
        let image = match &spec.image {
            Some(hash) => {
                Some(artifacts::find(&leases, hash).await?.location())
            }
            None => None,
        };

        // An early return drops the claim, which has not begun.
        let mut claim = match spec.root_disk {
            Some(disk) => {
                let roots = leases.disk(disk)?.dataset(DatasetName::ZONE)?;
                roots.nested(&name)?.root().prepare_claim(&name)?
            }
            None => consumer.prepare_zone_claim(&name)?,
        };
        for disk in spec.local_storage {
            let parent =
                leases.disk(disk)?.dataset(DatasetName::LOCAL_STORAGE)?;
            claim = claim
                .with_volume(&parent.nested(id.to_string())?.location())?;
        }
        drop(leases);
        self.0.start(&name, claim, image).await
    }

    pub fn stop(&self, id: Uuid) -> Result<()> {
        let unknown = || Error::NotFound(format!("there is no VM {id}"));
        self.0.stop(&zone_name(id)).then_some(()).ok_or_else(unknown)
    }
}

pub fn zone_name(id: Uuid) -> String {
    format!("{ZONE_PREFIX}{id}")
}
