//! The config, and how far each pool's task has come towards it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use disk_lease::{DiskSpec, Generation, PoolName};

use crate::config::SledConfig;

const MAX_LOST_LOGS: usize = 256;

/// How far the sled is from its config.
#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct Progress {
    /// The newest config for which every pool has had a pass.
    pub last_reconciled_generation: Option<Generation>,
    /// What those passes left to do, and which pools are still in one.
    pub unreconciled: Vec<String>,
    /// Why each relinquished pool that should be exported is not.
    pub export_failures: BTreeMap<String, String>,
    /// The latest zone roots that were destroyed before all their logs could be
    /// archived, each with the cause.
    pub lost_logs: VecDeque<String>,
}

#[derive(Default)]
pub(super) struct State {
    config: Option<Arc<SledConfig>>,
    /// Each pool that has a task, and its last pass.
    passes: BTreeMap<PoolName, Option<Pass>>,
    last_reconciled: Option<Generation>,
    pub(super) export_failures: BTreeMap<String, String>,
    lost_logs: VecDeque<String>,
}

struct Pass {
    generation: Generation,
    /// The work that the pass could not do.
    left: Vec<String>,
}

impl State {
    pub(super) fn config(&self) -> Option<Arc<SledConfig>> {
        self.config.clone()
    }

    pub(super) fn is_current(&self, config: &SledConfig) -> bool {
        self.config.as_ref().is_some_and(|c| c.generation == config.generation)
    }

    /// Stores the config, and returns the pools that now need a task.
    pub(super) fn set_config(&mut self, config: SledConfig) -> Vec<PoolName> {
        let mut pools: Vec<_> = config.disk_specs().map(|d| d.pool()).collect();
        pools.retain(|pool| !self.passes.contains_key(pool));
        self.passes.extend(pools.iter().map(|pool| (*pool, None)));
        self.config = Some(Arc::new(config));
        self.advance();
        pools
    }

    /// Returns what the pool's task should work towards, or `None` if the pool is
    /// no longer wanted and the task must end.
    pub(super) fn next_pass(
        &mut self,
        pool: PoolName,
    ) -> Option<(Arc<SledConfig>, DiskSpec)> {
        let config = self.config()?;
        let disk = config.disk_on(pool);
        if disk.is_none() {
            self.passes.remove(&pool);
        }
        Some((config, disk?))
    }

    pub(super) fn passed(
        &mut self,
        pool: PoolName,
        config: &SledConfig,
        left: Vec<String>,
    ) {
        let generation = config.generation;
        self.passes.insert(pool, Some(Pass { generation, left }));
        self.advance();
    }

    pub(super) fn record_lost_logs(&mut self, loss: String) {
        if self.lost_logs.len() == MAX_LOST_LOGS {
            self.lost_logs.pop_front();
        }
        self.lost_logs.push_back(loss);
    }

    pub(super) fn progress(&self) -> Progress {
        let mut unreconciled = Vec::new();
        for (pool, pass) in self.current_passes() {
            let busy = ["its pass has not finished".to_owned()];
            let left = pass.map_or(&busy[..], |pass| &pass.left);
            unreconciled.extend(left.iter().map(|l| format!("{pool}: {l}")));
        }
        Progress {
            last_reconciled_generation: self.last_reconciled,
            unreconciled,
            export_failures: self.export_failures.clone(),
            lost_logs: self.lost_logs.clone(),
        }
    }

    fn advance(&mut self) {
        if self.current_passes().all(|(_, pass)| pass.is_some()) {
            self.last_reconciled = self.config.as_ref().map(|c| c.generation);
        }
    }

    /// Each wanted pool, with its last pass if that was for this config.
    fn current_passes(
        &self,
    ) -> impl Iterator<Item = (PoolName, Option<&Pass>)> {
        self.config.iter().flat_map(move |config| {
            config.disk_specs().map(move |disk| {
                let pass = self.passes[&disk.pool()].as_ref();
                (
                    disk.pool(),
                    pass.filter(|p| p.generation == config.generation),
                )
            })
        })
    }
}
