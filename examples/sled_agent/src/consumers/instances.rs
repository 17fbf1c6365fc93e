//! VMs: a zone rooted on one disk, with local storage on any others.

use std::collections::BTreeSet;

use disk_lease::{DatasetName, DiskId, PendingClaim};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Zones, artifacts};
use crate::error::Result;

pub const ZONE_PREFIX: &str = "oxz_propolis-server_";

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct InstanceSpec {
    /// The disk for the zone's root. If this is absent, the agent chooses one.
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

    /// Starts a VM. Repeating the call with the same `spec` changes nothing.
    pub async fn start(&self, id: Uuid, spec: InstanceSpec) -> Result<()> {
        let image = match &spec.image {
            Some(hash) => {
                let leases = self.0.consumer().leases();
                Some(artifacts::find(&leases, hash).await?.location())
            }
            None => None,
        };
        let request = serde_json::to_string(&spec).expect("it is plain data");
        let claim = || self.claim(id, &spec);
        self.0.start(&zone_name(id), request, image, claim).await
    }

    /// Asks a VM to stop. It is not an error if the VM is gone already.
    pub fn stop(&self, id: Uuid) {
        self.0.stop(&zone_name(id));
    }

    /// Choosing a disk and holding it are one step, so no VM can land on a disk
    /// that is leaving and miss the request to stop. An early return drops the
    /// pending claim, which lets go of every disk.
    fn claim(&self, id: Uuid, spec: &InstanceSpec) -> Result<PendingClaim> {
        let (consumer, name) = (self.0.consumer(), zone_name(id));
        let leases = consumer.leases();
        let mut claim = match spec.root_disk {
            Some(disk) => {
                let roots = leases.disk(disk)?.dataset(DatasetName::ZONE)?;
                roots.nested(&name)?.root().prepare_claim(&name)?
            }
            None => consumer.prepare_zone_claim(&name)?,
        };
        for &disk in &spec.local_storage {
            let zvols =
                leases.disk(disk)?.dataset(DatasetName::LOCAL_STORAGE)?;
            claim =
                claim.with_volume(&zvols.nested(id.to_string())?.location())?;
        }
        Ok(claim)
    }
}

pub fn zone_name(id: Uuid) -> String {
    format!("{ZONE_PREFIX}{id}")
}
