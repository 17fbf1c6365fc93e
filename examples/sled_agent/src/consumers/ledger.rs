//! The ledger, which stores the config on both M.2s.
//!
//! It never records that a disk was relinquished. Each process has to prove that
//! for itself.
//!
//! A sled must work with one M.2, so one of them can miss the write that
//! expunges a disk. A restart without the other would then use that disk again.
//! To prevent this, a write that an M.2 misses also goes to every U.2, including
//! those that it expunges, as a *spare copy*. A start that cannot read both M.2s
//! looks for spare copies before it lets anything else use a U.2, and the
//! reconciler looks on any U.2 that turns up later.

use std::collections::VecDeque;

use disk_lease::{
    Consumer, Dataset, DatasetName, DiskSpec, ErrorKind, Generation, PoolName,
};
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use slog::{Logger, warn};
use uuid::Uuid;

use crate::config::{DiskConfig, SledConfig};
use crate::deadline::with_deadline;
use crate::error::{Error, Result};
use crate::json;

const FILE: &str = "ledger.json";
const VERSION: u64 = 1;
const MAX_RETIRED: usize = 256;
const M2_COUNT: usize = 2;

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    version: u64,
    /// Tells this ledger's spare copies from those that a U.2 has kept from
    /// another sled, or from before the sled was reset.
    #[serde(default)]
    id: Uuid,
    /// Counts writes, to order the copies that have the same generation.
    sequence: u64,
    config: SledConfig,
    /// The disks that an earlier config had and this one does not, oldest
    /// first.
    retired: VecDeque<DiskConfig>,
}

impl Stored {
    /// A newer copy has a greater value.
    fn recency(&self) -> (Generation, u64) {
        (self.config.generation, self.sequence)
    }
}

/// The ledger holds no disk between writes, and keeps no path that could go
/// stale.
pub struct Ledger {
    log: Logger,
    consumer: Consumer,
    stored: Option<Stored>,
    /// Whether `load` read fewer than two copies.
    may_be_stale: bool,
}

/// Reads the spare copies of one ledger.
#[derive(Clone, Copy)]
pub struct SpareCopies {
    ledger_id: Uuid,
}

impl SpareCopies {
    /// The config in a U.2's `CONFIG` dataset, if it has a spare copy.
    pub async fn config(self, u2: &Dataset<'_>) -> Result<Option<SledConfig>> {
        Ok(self.read(u2).await?.map(|copy| copy.config))
    }

    async fn read(self, u2: &Dataset<'_>) -> Result<Option<Stored>> {
        Ok(read(u2).await?.filter(|copy| copy.id == self.ledger_id))
    }
}

impl Ledger {
    /// Reads the newest copy on the M.2s. `failures` has the reason for each M.2
    /// that could not be adopted.
    ///
    /// The ledger is empty only if both M.2s are known to have no copy. Treating
    /// an unreadable copy as none would let an expunged disk be used again.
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
        let may_be_stale = copies.len() < M2_COUNT;
        let newest = copies.into_iter().max_by_key(Stored::recency);
        if newest.is_none() && !failures.is_empty() {
            let causes = failures.join("; ");
            let message =
                format!("no copy of the ledger is readable: {causes}");
            return Err(Error::Failed(message));
        }
        failures.iter().for_each(|failure| warn!(log, "{failure}"));

        Ok(Self { log: log.clone(), consumer, stored: newest, may_be_stale })
    }

    /// Returns `None` if both M.2s were read, since no spare copy can then be
    /// newer.
    pub fn spare_copies(&self) -> Option<SpareCopies> {
        let stored = self.stored.as_ref().filter(|_| self.may_be_stale)?;
        Some(SpareCopies { ledger_id: stored.id })
    }

    /// Takes the newest spare copy that is offered. Returns false if none is
    /// newer than what has been read already.
    pub async fn catch_up(&mut self, spares: SpareCopies) -> bool {
        let leases = self.consumer.leases();
        let mut u2s = leases.datasets(DatasetName::CONFIG);
        u2s.retain(|dataset| !is_on_m2(dataset));
        let recency =
            |copy: &Option<Stored>| copy.as_ref().map(Stored::recency);
        let mut found_newer = false;
        for copy in join_all(u2s.iter().map(|u2| spares.read(u2))).await {
            match copy {
                Ok(copy) if recency(&copy) > recency(&self.stored) => {
                    warn!(self.log, "a U.2 has a newer ledger than the M.2");
                    (self.stored, found_newer) = (copy, true);
                }
                Ok(_) => {}
                Err(error) => warn!(self.log, "{error}"),
            }
        }
        found_newer
    }

    /// Writes the ledger again, to mend a stale or damaged copy. Failures are only
    /// logged.
    pub async fn repair(&self) {
        if let Some(stored) = &self.stored {
            _ = self.write(stored).await;
        }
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

    /// Stores `config`, which must not be older, and retires the disks that it
    /// drops. A config that drops a disk is refused unless two devices store it.
    pub async fn set_config(&mut self, config: SledConfig) -> Result<()> {
        let mut next = self.stored.clone().unwrap_or_else(|| Stored {
            version: VERSION,
            id: Uuid::new_v4(),
            sequence: 0,
            config: config.clone(),
            retired: VecDeque::new(),
        });
        let old = std::mem::replace(&mut next.config, config);
        if old.generation == next.config.generation && old != next.config {
            return Err(Error::Invalid(format!(
                "generation {} was already given, with other content",
                old.generation
            )));
        }
        let is_dropped =
            |disk: &DiskConfig| next.config.disks.get(&disk.id) != Some(disk);
        let copies = if old.disks.values().any(is_dropped) { 2 } else { 1 };
        next.retired.extend(old.disks.into_values());
        next.retired.retain(is_dropped);
        next.retired.drain(..next.retired.len().saturating_sub(MAX_RETIRED));
        self.commit(next, copies).await
    }

    /// Forgets each retired disk that has the id, pool or hardware of `disk`.
    pub async fn forget_replaced_by(&mut self, disk: &DiskSpec) -> Result<()> {
        let stored =
            self.stored.as_ref().filter(|_| self.replaces_retired(disk));
        let Some(mut next) = stored.cloned() else { return Ok(()) };
        next.retired.retain(|retired| !retired.spec().overlaps(disk));
        self.commit(next, 1).await
    }

    async fn commit(
        &mut self,
        mut next: Stored,
        min_copies: usize,
    ) -> Result<()> {
        next.sequence = next.sequence.saturating_add(1);
        if self.write(&next).await? < min_copies {
            // Put the old ledger back, or a restart would apply the new one.
            self.repair().await;
            let message = "only one M.2 and no U.2 could store the ledger, so \
                           a restart could undo the removal of a disk";
            return Err(Error::Unavailable(message.into()));
        }
        self.stored = Some(next);
        Ok(())
    }

    /// Writes to the M.2s, and to the U.2s as well if an M.2 misses the write.
    /// Returns the number of copies, at least one of which is on an M.2.
    async fn write(&self, stored: &Stored) -> Result<usize> {
        let json = serde_json::to_vec_pretty(stored).expect("it is plain data");
        let mut results = self.write_each(&json, is_on_m2).await;
        let successes =
            |results: &[Result<()>]| results.iter().flatten().count();
        if successes(&results) == 0 {
            let cause = results.pop().and_then(Result::err);
            let cause = cause.map_or("there is none".into(), |e| e.to_string());
            return Err(Error::Failed(format!(
                "no M.2 could store the ledger: {cause}"
            )));
        } else if successes(&results) < M2_COUNT {
            results.extend(self.write_each(&json, |d| !is_on_m2(d)).await);
        }
        Ok(successes(&results))
    }

    /// Writes to the chosen `CONFIG` datasets at once, and logs any failures.
    async fn write_each(
        &self,
        json: &[u8],
        choose: fn(&Dataset<'_>) -> bool,
    ) -> Vec<Result<()>> {
        let leases = self.consumer.lease_each(DatasetName::CONFIG);
        let chosen =
            Vec::from_iter(leases.filter(|lease| choose(&lease.dataset())));
        // Each write owns its lease, so one that hangs holds no other disk.
        let writes = chosen.into_iter().map(|lease| async move {
            let path = lease.dataset().join(FILE)?;
            let write = lease.run_until_release_requested(path.replace(json));
            Ok::<_, Error>(with_deadline(write).await??)
        });
        let results = join_all(writes).await;
        for error in results.iter().filter_map(|result| result.as_ref().err()) {
            warn!(self.log, "cannot store the ledger: {error}");
        }
        results
    }
}

fn is_on_m2(dataset: &Dataset<'_>) -> bool {
    matches!(dataset.disk().pool(), PoolName::Internal(_))
}

async fn read(dataset: &Dataset<'_>) -> Result<Option<Stored>> {
    let path = dataset.join(FILE)?;
    with_deadline(async {
        // A staged file that cannot be removed only wastes space.
        _ = dataset.root().sweep_staged().await;
        match path.read().await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => match decode(&bytes?) {
                Ok(stored) => Ok(Some(stored)),
                Err(cause) => Err(Error::Failed(format!("{path}: {cause}"))),
            },
        }
    })
    .await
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
