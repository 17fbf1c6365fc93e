//! The ledger: the agent's intent, on both M.2s. It never records that a disk
//! was relinquished, which each process has to prove for itself.

use std::collections::VecDeque;

use disk_lease::{Consumer, Dataset, DatasetName, DiskSpec, ErrorKind};
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use slog::{Logger, warn};

use crate::config::{DiskConfig, SledConfig};
use crate::error::{Error, Result};
use crate::json;

const FILE: &str = "ledger.json";
const VERSION: u64 = 1;
const MAX_RETIRED: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    version: u64,
    /// Orders the copies that have one generation.
    sequence: u64,
    config: SledConfig,
    /// The disks that an earlier config had and this one does not, oldest
    /// first.
    retired: VecDeque<DiskConfig>,
}

/// Between writes it holds no disk, and no path to go stale.
pub struct Ledger {
    log: Logger,
    consumer: Consumer,
    stored: Option<Stored>,
}

impl Ledger {
    /// Takes the newest readable copy, and writes it to both M.2s.
    ///
    /// The ledger is empty only if each M.2 is known to have no copy, so
    /// `failures` says why any M.2 is missing. To mistake an unreadable copy for
    /// none would let an expunged disk be used again.
    pub async fn load(
        log: &Logger,
        consumer: Consumer,
        mut failures: Vec<String>,
    ) -> Result<Self> {
        let mut copies = Vec::new();
        for m2 in consumer.lease_each(DatasetName::CONFIG) {
            match read(&m2.dataset()).await {
                Ok(copy) => copies.extend(copy),
                Err(error) => failures.push(error.to_string()),
            }
        }
        let newest = copies
            .into_iter()
            .max_by_key(|c| (c.config.generation, c.sequence));
        if newest.is_none() && !failures.is_empty() {
            let causes = failures.join("; ");
            let message =
                format!("no copy of the ledger is readable: {causes}");
            return Err(Error::Failed(message));
        }
        failures.iter().for_each(|failure| warn!(log, "{failure}"));

        let ledger = Self { log: log.clone(), consumer, stored: newest };
        if let Some(newest) = &ledger.stored {
            // Failures are logged, and what was read still stands.
            _ = ledger.write(newest).await;
        }
        Ok(ledger)
    }

    pub fn config(&self) -> Option<&SledConfig> {
        self.stored.as_ref().map(|stored| &stored.config)
    }

    pub fn retired(&self) -> impl Iterator<Item = DiskSpec> {
        self.stored.iter().flat_map(|s| &s.retired).map(DiskConfig::spec)
    }

    /// Whether `disk` has the id, pool or hardware of a retired disk.
    pub fn replaces_retired(&self, disk: &DiskSpec) -> bool {
        self.retired().any(|retired| retired.overlaps(disk))
    }

    /// Stores `config`, which must not be older, and retires the disks it
    /// drops.
    pub async fn set_config(&mut self, config: SledConfig) -> Result<()> {
        let (mut retired, mut sequence) = (VecDeque::new(), 0);
        if let Some(old) = self.stored.clone() {
            if old.config.generation == config.generation
                && old.config != config
            {
                return Err(Error::Invalid(format!(
                    "generation {} was already given, with other content",
                    config.generation
                )));
            }
            (retired, sequence) = (old.retired, old.sequence);
            retired.extend(old.config.disks.into_values());
            retired.retain(|disk| config.disks.get(&disk.id) != Some(disk));
            retired.drain(..retired.len().saturating_sub(MAX_RETIRED));
        }
        self.commit(Stored { version: VERSION, sequence, config, retired })
            .await
    }

    pub async fn forget_replaced_by(&mut self, disk: &DiskSpec) -> Result<()> {
        let stored =
            self.stored.as_ref().filter(|_| self.replaces_retired(disk));
        let Some(mut next) = stored.cloned() else { return Ok(()) };
        next.retired.retain(|retired| !retired.spec().overlaps(disk));
        self.commit(next).await
    }

    async fn commit(&mut self, mut next: Stored) -> Result<()> {
        next.sequence = next.sequence.saturating_add(1);
        self.write(&next).await?;
        self.stored = Some(next);
        Ok(())
    }

    /// One copy is enough.
    async fn write(&self, stored: &Stored) -> Result<()> {
        let json = serde_json::to_vec_pretty(stored).expect("it is plain data");
        let leases = self.consumer.leases();
        let m2s = leases.datasets(DatasetName::CONFIG);
        let writes = m2s.iter().map(async |m2| {
            // A write to an M.2 that has died would never return.
            let (path, lease) = (m2.join(FILE)?, m2.disk().lease());
            lease.run_until_release_requested(path.replace(&json)).await?
        });
        let mut result = Err(Error::Unavailable("there is no M.2".into()));
        for written in join_all(writes).await {
            result = result.or(written.map_err(|error| {
                warn!(self.log, "{error}");
                Error::Failed(format!("no M.2 could store the ledger: {error}"))
            }));
        }
        result
    }
}

async fn read(m2: &Dataset<'_>) -> Result<Option<Stored>> {
    // Whatever it cannot remove is only clutter.
    _ = m2.root().sweep_staged().await;
    let path = m2.join(FILE)?;
    match path.read().await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => match decode(&bytes?) {
            Ok(stored) => Ok(Some(stored)),
            Err(cause) => Err(Error::Failed(format!("{path}: {cause}"))),
        },
    }
}

fn decode(bytes: &[u8]) -> Result<Stored, String> {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
    }
    let Header { version } = json::parse(bytes)?;
    if version != VERSION {
        return Err(format!(
            "it is version {version}; this agent reads {VERSION}"
        ));
    }
    let stored: Stored = json::parse(bytes)?;
    stored.config.validate().map_err(|error| error.to_string())?;
    Ok(stored)
}
