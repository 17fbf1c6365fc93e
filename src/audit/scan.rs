//! One pass over every process, which serves any number of scopes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::errors::{failed_to, unless_gone};
use super::files::Files;
use super::inspection::{Inspection, System, Uses};
use super::report::{Findings, Unanswered, UninspectedProcess};
use super::scopes::{Scope, ScopeIndex};
use super::targets::{MountView, PoolDirectory, Targets};
use super::workers::{Progress, Question, Workers};
use super::zvols::ZvolFinder;
use crate::count::{Holder, ProcessUse};
use crate::names::PoolName;

/// How many times a scan lists the processes, to find those that started
/// during it, before it gives up.
const MAX_LISTINGS: usize = 64;

type Inspect = fn(&dyn System, u32, &mut Inspection<'_>) -> io::Result<()>;

pub(super) struct Scanner {
    system: Arc<dyn System>,
    zvols: Arc<ZvolFinder>,
    pub(super) workers: Workers,
}

/// What a scan has learnt so far.
#[derive(Default)]
struct Survey {
    /// The uses of each scope, by the scope's index and then by pid.
    holders: BTreeMap<usize, BTreeMap<u32, BTreeSet<ProcessUse>>>,
    /// The users of each device that may be a zvol.
    devices: BTreeMap<u64, BTreeSet<(u32, ProcessUse)>>,
    uninspected: BTreeSet<u32>,
    unanswered: BTreeSet<u32>,
    /// Whether a device may be a zvol of any pool, for all that is known.
    are_zvols_unanswered: bool,
}

impl Scanner {
    /// `patience` is how long the kernel may go without answering.
    pub(super) fn new(
        system: impl System + 'static,
        files: Arc<dyn Files>,
        patience: Duration,
    ) -> Self {
        Self {
            system: Arc::new(system),
            zvols: Arc::new(ZvolFinder::new(files)),
            workers: Workers::new(patience),
        }
    }

    /// Returns the findings for each scope, in order.
    pub(super) fn scan(
        &self,
        view: MountView,
        scopes: &[Scope],
    ) -> Vec<Findings> {
        let mut directories = BTreeMap::new();
        let targets = Arc::new(if view.are_real {
            Targets::of_mounts(&view, scopes)
        } else {
            directories = self.resolve_directories(&view, scopes);
            Targets::of_directories(&view, scopes, &directories)
        });
        let mut survey = Survey::default();
        let inspected = self.inspect_all(&targets, scopes.len(), &mut survey);
        let identified = self.identify_zvols(&view, scopes, &mut survey);
        let scan_error = inspected.and(identified).err();

        let commands = self.commands(&survey);
        let command = |pid| commands.get(&pid).cloned().flatten();
        let findings = scopes.iter().enumerate().map(|(index, scope)| {
            let mut found = Findings::default();
            for (&pid, uses) in survey.holders.get(&index).into_iter().flatten()
            {
                let (command, uses) =
                    (command(pid), uses.iter().copied().collect());
                found.holders.push(Holder::Process { pid, command, uses });
            }
            for &pid in &survey.uninspected {
                let command = command(pid);
                found.uninspected.push(UninspectedProcess { pid, command });
            }
            for &pid in &survey.unanswered {
                let command = command(pid);
                found.unanswered.push(Unanswered::Process { pid, command });
            }
            if survey.are_zvols_unanswered {
                found.unanswered.push(Unanswered::Volumes { pool: scope.pool });
            }
            let mut error =
                directories.get(&scope.pool).and_then(|d| d.as_ref().err());
            match &view.error {
                Some(error) if error.kind() == io::ErrorKind::TimedOut => {
                    found.unanswered.push(Unanswered::MountTable);
                }
                table_error => error = table_error.as_ref().or(error),
            }
            // A named holder is more use to an operator than the scan's error.
            if found.holders.is_empty() {
                error = error.or(scan_error.as_ref());
            }
            found.error = error.map(io::Error::to_string);
            found
        });
        findings.collect()
    }

    fn resolve_directories(
        &self,
        view: &MountView,
        scopes: &[Scope],
    ) -> BTreeMap<PoolName, io::Result<PoolDirectory>> {
        let root = view.root.clone();
        let resolve = move |pool: PoolName, _: &Progress| {
            PoolDirectory::resolve(pool.directory(&root).as_std_path())
        };
        let pools: BTreeSet<_> = scopes.iter().map(|s| s.pool).collect();
        let mut answers =
            self.workers.ask_each(pools.clone(), Question::Directory, resolve);
        let results = pools.into_iter().map(|pool| {
            let result = answers.take(pool).flatten();
            (pool, result.map_err(failed_to("resolve the pool's directory")))
        });
        results.collect()
    }

    /// Inspects every process, including those that start meanwhile. Otherwise
    /// a holder could pass its descriptor to a child and exit unseen.
    fn inspect_all(
        &self,
        targets: &Arc<Targets>,
        scopes: usize,
        survey: &mut Survey,
    ) -> io::Result<()> {
        let mut listed = BTreeSet::new();
        for _ in 0..MAX_LISTINGS {
            let mut pids =
                self.system.processes().map_err(failed_to("list processes"))?;
            pids.retain(|pid| listed.insert(*pid));
            if !listed.contains(&std::process::id()) {
                let error = "this process is not in the process list";
                return Err(io::Error::other(error));
            } else if pids.is_empty() {
                return Ok(());
            }
            // In this order, a file that is mapped and then closed is seen.
            let files: Inspect = |system, pid, seen| system.files(pid, seen);
            self.inspect(&pids, Question::Files, files, targets, survey)?;
            pids.retain(|pid| !survey.unanswered.contains(pid));
            let maps: Inspect = |system, pid, seen| system.mappings(pid, seen);
            self.inspect(&pids, Question::Mappings, maps, targets, survey)?;
            // There is no need to go on once no scope can pass.
            if survey.holders.len() == scopes || !survey.unanswered.is_empty() {
                return Ok(());
            }
        }
        Err(io::Error::other(
            "processes start faster than they can be inspected",
        ))
    }

    fn inspect(
        &self,
        pids: &[u32],
        question: fn(u32) -> Question,
        inspect: Inspect,
        targets: &Arc<Targets>,
        survey: &mut Survey,
    ) -> io::Result<()> {
        let (system, wanted) = (self.system.clone(), targets.clone());
        let ask = move |pid, progress: &Progress| {
            let uses = Uses::default();
            let mut seen = Inspection { targets: &wanted, progress, uses };
            let outcome = unless_gone(inspect(&*system, pid, &mut seen));
            (seen.uses, outcome)
        };
        let answers =
            self.workers.ask_each(pids.iter().copied(), question, ask);
        survey.unanswered.extend(answers.stuck);
        let mut error = answers.error.map(failed_to("inspect every process"));
        for (pid, (uses, outcome)) in answers.answered {
            for (target, how) in uses.targets {
                for scope in targets.scopes_of(&target) {
                    survey.add_holder(scope, pid, how);
                }
            }
            for (device, how) in uses.devices {
                survey.devices.entry(device).or_default().insert((pid, how));
            }
            if uses.is_incomplete || outcome.as_ref().is_err_and(is_hidden) {
                survey.uninspected.insert(pid);
            }
            if let Some(why) = outcome.err().filter(|why| !is_hidden(why)) {
                error = Some(failed_to(&format!("inspect process {pid}"))(why));
            }
        }
        error.map_or(Ok(()), Err)
    }

    /// Adds the users of each scope's zvols to its holders.
    fn identify_zvols(
        &self,
        view: &MountView,
        scopes: &[Scope],
        survey: &mut Survey,
    ) -> io::Result<()> {
        if survey.devices.is_empty() {
            return Ok(());
        }
        let roots = [view.root.as_std_path(), Path::new("/")];
        let directories =
            roots.map(|root| root.join(self.system.zvol_directory())).into();
        let devices = survey.devices.keys().copied().collect();
        let finder = self.zvols.clone();
        let find = move |(), _: &Progress| finder.find(&directories, &devices);
        let mut answers =
            self.workers.ask_each([()], |()| Question::Zvols, find);
        if !answers.stuck.is_empty() {
            survey.are_zvols_unanswered = true;
            return Ok(());
        }
        let zvols =
            answers.take(()).flatten().map_err(failed_to("list zvols"))?;

        let scope_index = ScopeIndex::new(scopes);
        let users = std::mem::take(&mut survey.devices);
        let mut unnamed = users.clone();
        for zvol in zvols {
            unnamed.remove(&zvol.device);
            for scope in scope_index.covering_zvol(&zvol.name.to_string_lossy())
            {
                for &(pid, how) in users.get(&zvol.device).into_iter().flatten()
                {
                    survey.add_holder(scope, pid, how);
                }
            }
        }
        // A sick pool hides its links without any error, so a zvol is known to
        // be outside a scope only if its link was found somewhere else.
        if self.system.reports_only_zvols() && !unnamed.is_empty() {
            survey.are_zvols_unanswered = true;
            let users = unnamed.into_values().flatten();
            survey.unanswered.extend(users.map(|(pid, _)| pid));
        }
        Ok(())
    }

    /// Reads the command name of each process that the findings will mention.
    fn commands(&self, survey: &Survey) -> BTreeMap<u32, Option<String>> {
        let holders = survey.holders.values().flat_map(BTreeMap::keys);
        let pids = holders.chain(&survey.uninspected).chain(&survey.unanswered);
        let system = self.system.clone();
        let ask = move |pid, _: &Progress| system.command(pid);
        self.workers.ask_each(pids.copied(), Question::Command, ask).answered
    }
}

impl Survey {
    fn add_holder(&mut self, scope: usize, pid: u32, how: ProcessUse) {
        let holders = self.holders.entry(scope).or_default();
        holders.entry(pid).or_default().insert(how);
    }
}

/// Whether the error means that the kernel will never show us this: we lack
/// permission, or a path is too long for it to give.
fn is_hidden(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidFilename, PermissionDenied};
    matches!(error.kind(), PermissionDenied | InvalidFilename)
}
