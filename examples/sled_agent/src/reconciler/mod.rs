//! The config reconciler, which owns the registry: it gives intent as soon as a
//! config is ledgered, and facts as it makes the sled match.
//!
//! Whatever touches a sick pool may never return. So each wanted pool has a
//! task of its own, and so has each one that is leaving.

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
use crate::consumers::{Ledger, Services};
use crate::datasets::Datasets;
use crate::error::Result;
use crate::os::Os;

/// Between passes while something is left to do, doubling each time.
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(2);
/// Between passes once nothing is.
const RECHECK: Duration = Duration::from_secs(5);

pub struct Reconciler {
    log: Logger,
    registry: Registry,
    consumer: Consumer,
    os: Os,
    /// Intent is given with this locked, so the two always agree.
    ledger: Mutex<Ledger>,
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

    /// Returns once the progress is as `condition` wants it. Cancel-safe.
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
        // In a task, so that a config which is ledgered is also applied.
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
                tokio::spawn(self.clone().keep(pool));
            }
        });
        for release in left.into_iter().filter(|_| self.exports) {
            tokio::spawn(self.clone().tear_down(release));
        }
    }

    /// Makes passes over `pool` for as long as the config wants it.
    async fn keep(self: Arc<Self>, pool: PoolName) {
        let mut state = self.state.subscribe();
        let mut retry = FIRST_RETRY;
        loop {
            let mut next = None;
            self.state.send_modify(|state| next = state.next_pass(pool));
            let Some((config, disk)) = next else { return };

            let left = self.pass(&config, &disk).await;
            let done = left.is_empty();
            if retry == FIRST_RETRY && !done {
                info!(self.log, "{pool} does not match the config yet";
                    "left" => ?left);
            }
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
