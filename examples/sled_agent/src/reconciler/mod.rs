//! The config reconciler, which owns the registry.
//!
//! It tells the registry which disks are wanted as soon as a config is in the
//! ledger. It then imports pools, creates datasets and starts zones until the
//! sled matches the config.
//!
//! Any call that touches a sick pool may never return. So each pool, whether it
//! is wanted or leaving, has a task of its own.

mod pass;
mod progress;
mod teardown;

use std::sync::Arc;
use std::time::Duration;

use disk_lease::{Consumer, PoolName, Registry, Release};
use slog::{Logger, info};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

pub use self::progress::Progress;
use self::progress::State;
use crate::config::SledConfig;
use crate::consumers::{Ledger, Services, SpareCopies};
use crate::datasets::Datasets;
use crate::error::Result;
use crate::os::Os;

/// The pause between passes while work remains, which doubles up to a limit.
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(2);
/// The pause between checks of a pool that needs no work.
const RECHECK: Duration = Duration::from_secs(5);

pub struct Reconciler {
    log: Logger,
    registry: Registry,
    consumer: Consumer,
    os: Os,
    /// The registry is told of a config while this is locked, so that the two
    /// always agree.
    ledger: Mutex<Ledger>,
    /// Present if the agent started with only one M.2's ledger.
    spare_copies: Option<SpareCopies>,
    datasets: Datasets,
    services: Services,
    /// Whether pools are exported once they are relinquished.
    exports: bool,
    state: watch::Sender<State>,
}

impl Reconciler {
    /// `unwanted` has the releases that began during recovery.
    pub fn spawn(
        log: &Logger,
        ledger: Ledger,
        datasets: &Datasets,
        services: Services,
        exports: bool,
        unwanted: Vec<Release>,
    ) -> Arc<Self> {
        let config = ledger.config().cloned();
        let this = Arc::new(Self {
            log: log.clone(),
            registry: datasets.registry.clone(),
            consumer: datasets.registry.consumer("reconciler"),
            os: datasets.os.clone(),
            spare_copies: ledger.spare_copies(),
            ledger: Mutex::new(ledger),
            datasets: datasets.clone(),
            services,
            exports,
            state: watch::Sender::default(),
        });
        tokio::spawn(this.clone().watch_health());
        if let Some(config) = config {
            this.apply(config, unwanted);
        }
        this
    }

    pub fn config(&self) -> Option<Arc<SledConfig>> {
        self.state.borrow().config()
    }

    pub fn progress(&self) -> Progress {
        self.state.borrow().progress()
    }

    /// Returns once `condition` is true of the progress. Cancel-safe.
    pub async fn wait_for(&self, condition: impl Fn(&Progress) -> bool) {
        let mut state = self.state.subscribe();
        _ = state.wait_for(|state| condition(&state.progress())).await;
    }

    /// Returns once `config` is ledgered, and the disks that it drops grant no
    /// more leases. It waits for no consumer.
    pub async fn set_config(
        self: &Arc<Self>,
        config: SledConfig,
    ) -> Result<()> {
        config.validate()?;
        let this = self.clone();
        // The task ensures that a config which reaches the ledger is also applied,
        // even if this call is cancelled.
        let set = tokio::spawn(async move {
            let generation = config.generation;
            let disks: Vec<_> = config.disk_specs().collect();
            let mut ledger = this.ledger.lock().await;
            this.registry.check_intent(generation, disks.clone())?;
            ledger.set_config(config.clone()).await?;
            let left = this.registry.use_only_these_disks(generation, disks)?;
            this.apply(config, left);
            Ok(())
        });
        set.await.expect("the task lasts as long as the runtime")
    }

    fn apply(self: &Arc<Self>, config: SledConfig, left: Vec<Release>) {
        self.state.send_modify(|state| {
            for pool in state.set_config(config) {
                tokio::spawn(self.clone().reconcile(pool));
            }
        });
        for release in left.into_iter().filter(|_| self.exports) {
            tokio::spawn(self.clone().tear_down(release));
        }
    }

    /// Makes passes over `pool` for as long as the config wants it.
    async fn reconcile(self: Arc<Self>, pool: PoolName) {
        let mut state = self.state.subscribe();
        let (mut retry, mut logged) = (FIRST_RETRY, Vec::new());
        loop {
            let mut next = None;
            self.state.send_modify(|state| next = state.next_pass(pool));
            let Some((config, disk)) = next else { return };

            let left = self.pass(&config, &disk).await;
            let done = left.is_empty();
            if !done && left != logged {
                info!(self.log, "{pool} does not match the config yet";
                    "left" => ?left);
            }
            logged.clone_from(&left);
            self.state.send_modify(|state| state.passed(pool, &config, left));

            let changed = state.wait_for(|state| !state.is_current(&config));
            let pause = if done { RECHECK } else { retry };
            let timed_out = timeout(pause, changed).await.is_err();
            retry = match timed_out && !done {
                true => LAST_RETRY.min(retry * 2),
                false => FIRST_RETRY,
            };
        }
    }
}
