//! One pass over every process, for any number of scopes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::inspection::Inspection;
use super::lookup::PoolLookup;
use super::targets::{MountView, Targets};
use super::workers::{Progress, Question, Workers};
use super::{Findings, Scope, Unanswered, UninspectedProcess};
use super::{failed_to, unless_gone};
use crate::count::{Holder, ProcessUse};
use crate::names::PoolName;

/// How often to list processes again for those born during a scan.
const MAX_LISTINGS: usize = 64;

/// How one system shows its processes. `processes` must never block.
pub(super) trait System: Send + Sync {
    /// The directories, relative to `/`, with a tree of links for each pool.
    fn volume_links(&self) -> &'static [&'static str];
    fn processes(&self) -> io::Result<Vec<u32>>;
    fn command(&self, pid: u32) -> Option<String>;
    /// Looks at a process's descriptors, directories and program.
    fn files(&self, pid: u32, look: &mut Inspection<'_>) -> io::Result<()>;
    /// Apart from `files`, since one stuck page fault is enough to block it.
    fn mappings(&self, pid: u32, look: &mut Inspection<'_>) -> io::Result<()>;
}

type Inspect = fn(&dyn System, u32, &mut Inspection<'_>) -> io::Result<()>;

pub(super) struct Scanner {
    pub(super) system: Arc<dyn System>,
    pub(super) workers: Workers,
}

/// What the processes showed.
#[derive(Default)]
struct Survey {
    /// By the scope's index, then by pid.
    holders: BTreeMap<usize, BTreeMap<u32, BTreeSet<ProcessUse>>>,
    uninspected: BTreeSet<u32>,
    stuck: BTreeSet<u32>,
}

impl Scanner {
    pub(super) fn new(
        system: impl System + 'static,
        patience: Duration,
    ) -> Self {
        Self { system: Arc::new(system), workers: Workers::new(patience) }
    }

    /// Gives findings for each scope, in order.
    pub(super) fn scan(
        &self,
        view: MountView,
        scopes: &[Scope],
    ) -> Vec<Findings> {
        let (pools, troubles) = self.look_up_pools(&view, scopes);
        let targets = Arc::new(Targets::new(&view, scopes, &pools));
        let mut survey = Survey::default();
        let error = self.visit_all(&targets, scopes.len(), &mut survey).err();

        let holders = survey.holders.values().flat_map(BTreeMap::keys);
        let pids = holders.chain(&survey.uninspected).chain(&survey.stuck);
        let system = self.system.clone();
        let ask = move |pid, _: &Progress| system.command(pid);
        let commands =
            self.workers.ask_each(pids.copied(), Question::Command, ask);
        let command = |pid| commands.answered.get(&pid).cloned().flatten();

        let findings = scopes.iter().enumerate().map(|(index, scope)| {
            let mut found =
                troubles.get(&scope.pool).cloned().unwrap_or_default();
            for (pid, uses) in survey.holders.remove(&index).unwrap_or_default()
            {
                let (command, uses) =
                    (command(pid), uses.into_iter().collect());
                found.holders.push(Holder::Process { pid, command, uses });
            }
            for &pid in &survey.uninspected {
                let command = command(pid);
                found.uninspected.push(UninspectedProcess { pid, command });
            }
            for &pid in &survey.stuck {
                let command = command(pid);
                found.unanswered.push(Unanswered::Process { pid, command });
            }
            match &view.error {
                Some(error) if error.kind() == io::ErrorKind::TimedOut => {
                    found.unanswered.push(Unanswered::MountTable);
                }
                Some(error) => found.error = Some(error.to_string()),
                None => {}
            }
            if found.holders.is_empty() && found.error.is_none() {
                found.error = error.as_ref().map(io::Error::to_string);
            }
            found
        });
        findings.collect()
    }

    /// Gives what was learnt of each pool, or what went wrong with it.
    fn look_up_pools(
        &self,
        view: &MountView,
        scopes: &[Scope],
    ) -> (BTreeMap<PoolName, PoolLookup>, BTreeMap<PoolName, Findings>) {
        let (root, are_real) = (view.root.clone(), view.are_real);
        let links = self.system.volume_links();
        let all = scopes.to_vec();
        let ask = move |pool, _: &Progress| {
            PoolLookup::new(&root, are_real, links, pool, &all)
        };
        let names: BTreeSet<_> = scopes.iter().map(|s| s.pool).collect();
        let mut answers =
            self.workers.ask_each(names.clone(), Question::Pool, ask);
        let (mut pools, mut troubles) = (BTreeMap::new(), BTreeMap::new());
        for pool in names {
            let mut trouble = Findings::default();
            match (answers.answered.remove(&pool), &answers.error) {
                (Some(Ok(lookup)), _) => _ = pools.insert(pool, lookup),
                (Some(Err(error)), _) => {
                    trouble.error = Some(error.to_string())
                }
                (None, Some(error)) if !answers.stuck.contains(&pool) => {
                    trouble.error = Some(format!("cannot start: {error}"));
                }
                (None, _) => {
                    trouble.unanswered.push(Unanswered::Volumes { pool })
                }
            }
            troubles.insert(pool, trouble);
        }
        (pools, troubles)
    }

    /// Inspects every process, including those that start meanwhile: a holder
    /// could otherwise pass its descriptor to a child and exit unseen.
    fn visit_all(
        &self,
        targets: &Arc<Targets>,
        scopes: usize,
        survey: &mut Survey,
    ) -> io::Result<()> {
        let mut seen = BTreeSet::new();
        for _ in 0..MAX_LISTINGS {
            let mut pids =
                self.system.processes().map_err(failed_to("list processes"))?;
            pids.retain(|pid| seen.insert(*pid));
            if !seen.contains(&std::process::id()) {
                let error = "this process is not in the process list";
                return Err(io::Error::other(error));
            } else if pids.is_empty() {
                return Ok(());
            }
            // In this order, a file that is mapped and then closed is seen.
            let files: Inspect = |system, pid, look| system.files(pid, look);
            self.visit(&pids, Question::Files, files, targets, survey)?;
            pids.retain(|pid| !survey.stuck.contains(pid));
            let maps: Inspect = |system, pid, look| system.mappings(pid, look);
            self.visit(&pids, Question::Mappings, maps, targets, survey)?;
            if survey.holders.len() == scopes || !survey.stuck.is_empty() {
                return Ok(());
            }
        }
        Err(io::Error::other(
            "processes start faster than they can be inspected",
        ))
    }

    fn visit(
        &self,
        pids: &[u32],
        question: fn(u32) -> Question,
        inspect: Inspect,
        targets: &Arc<Targets>,
        survey: &mut Survey,
    ) -> io::Result<()> {
        let (system, wanted) = (self.system.clone(), targets.clone());
        let ask = move |pid, progress: &Progress| {
            let found = BTreeSet::new();
            let mut look = Inspection { targets: &wanted, progress, found };
            let outcome = unless_gone(inspect(&*system, pid, &mut look));
            (look.found, outcome)
        };
        let answers =
            self.workers.ask_each(pids.iter().copied(), question, ask);
        survey.stuck.extend(answers.stuck);
        let mut error = answers.error.map(failed_to("inspect every process"));
        for (pid, (found, outcome)) in answers.answered {
            for (target, how) in found {
                for &scope in targets.scopes_of(&target) {
                    let holders = survey.holders.entry(scope).or_default();
                    holders.entry(pid).or_default().insert(how);
                }
            }
            match outcome {
                Ok(()) => {}
                Err(why) if is_hidden(&why) => {
                    _ = survey.uninspected.insert(pid)
                }
                Err(why) => {
                    error =
                        Some(failed_to(&format!("inspect process {pid}"))(why));
                }
            }
        }
        error.map_or(Ok(()), Err)
    }
}

/// Whether the kernel will never show this of the process: it is not ours to
/// see, or is a path that is too long to give.
fn is_hidden(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidFilename, PermissionDenied};
    matches!(error.kind(), PermissionDenied | InvalidFilename)
}
