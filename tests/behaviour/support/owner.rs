//! A bare registry, for tests that give their own intent and facts.

use std::sync::Mutex;
use std::time::Duration;

use disk_lease::{
    Audit, Claim, Consumer, DatasetName, DiskId, DiskIdentity, DiskSpec,
    DiskStatus, FactError, Generation, PoolName, Recovery, Registry,
    RegistryConfig, Release, ReleaseError, Withdrawn,
};
use uuid::Uuid;

use super::{Ending, Underway, ZONE};

pub fn id(n: u128) -> DiskId {
    DiskId(Uuid::from_u128(n))
}

pub fn pool(n: u128) -> PoolName {
    PoolName::External(Uuid::from_u128(n))
}

fn hardware(n: u128) -> DiskIdentity {
    let serial = n.to_string();
    DiskIdentity { vendor: "vendor".into(), model: "model".into(), serial }
}

pub fn u2(n: u128) -> DiskSpec {
    u2_with(n, n, n)
}

pub fn u2_with(disk: u128, pool: u128, serial: u128) -> DiskSpec {
    DiskSpec::u2(id(disk), Uuid::from_u128(pool), hardware(serial))
}

pub fn m2(n: u128) -> DiskSpec {
    DiskSpec::m2(Uuid::from_u128(n), hardware(n))
}

pub fn start_import(
    registry: &Registry,
    disk: DiskSpec,
) -> Result<Underway, FactError> {
    let registry = registry.clone();
    Underway::start(async move |work| {
        registry.import(disk, || work.run()).await
    })
    .map_err(Result::unwrap_err)
}

/// Starts to destroy a dataset, if it is free now.
pub fn start_destroy(
    registry: &Registry,
    disk: DiskId,
    name: DatasetName,
) -> Result<Underway, ReleaseError> {
    let registry = registry.clone();
    Underway::start(async move |work| {
        let destroy = async |_: &Withdrawn| work.run().await;
        registry.destroy_dataset(disk, name, Duration::ZERO, destroy).await
    })
    .map_err(Result::unwrap_err)
}

/// The audit is off, so each call's effects are complete when it returns.
pub struct Owner {
    pub registry: Registry,
    pub consumer: Consumer,
    recovery: Mutex<Option<Recovery>>,
}

impl Owner {
    /// A registry that has been told nothing.
    pub fn restarted() -> Self {
        let config = RegistryConfig {
            root: env!("CARGO_TARGET_TMPDIR").into(),
            require_mounts: false,
            audit: Audit::Off,
            ..Default::default()
        };
        let log = slog::Logger::root(slog::Discard, slog::o!());
        let (registry, recovery) = Registry::new(&log, config).unwrap();
        let recovery = Mutex::new(Some(recovery));
        Self { consumer: registry.consumer("test"), registry, recovery }
    }

    /// These U.2s are managed at generation 1, and recovery is finished.
    pub fn managing(disks: &[u128]) -> Self {
        let owner = Self::restarted();
        owner.want(1, disks);
        disks.iter().for_each(|&n| owner.registry.adopt(u2(n)).unwrap());
        owner.recovery().finish();
        owner
    }

    /// There is only one to take.
    pub fn recovery(&self) -> Recovery {
        self.recovery.lock().unwrap().take().unwrap()
    }

    pub fn want(&self, generation: u64, disks: &[u128]) -> Vec<Release> {
        let disks = disks.iter().copied().map(u2);
        self.registry
            .use_only_these_disks(Generation(generation), disks)
            .unwrap()
    }

    pub fn import(&self, disk: u128, ending: Ending) -> Result<(), FactError> {
        start_import(&self.registry, u2(disk)).map(|import| import.end(ending))
    }

    /// There is no mount table to wait for.
    pub fn offer(
        &self,
        disk: DiskId,
        name: DatasetName,
    ) -> Result<(), FactError> {
        let offer = self.registry.offer_dataset(disk, name);
        futures::executor::block_on(tokio::task::coop::unconstrained(offer))
    }

    pub fn claim(&self, disk: u128, key: &str) -> disk_lease::Result<Claim> {
        let root = self.consumer.location(id(disk), ZONE)?;
        Ok(self.consumer.prepare_claim(key, &root)?.begin())
    }

    pub fn status(&self, disk: u128) -> DiskStatus {
        self.registry.disk_status(id(disk)).unwrap()
    }

    pub fn state(&self, disk: u128) -> String {
        self.status(disk).state.to_string()
    }

    pub fn exported_through(&self) -> Option<u64> {
        self.registry.inventory().exported_through.map(|g| g.0)
    }

    pub fn through(&self) -> Option<u64> {
        self.registry.inventory().relinquished_through.map(|g| g.0)
    }
}
