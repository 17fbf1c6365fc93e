//! The inventory as text.

use std::fmt;
use std::time::SystemTime;

use super::{Blockers, DiskState, DiskStatus, Inventory, Wait};
use crate::count::{Holder, rounded};
use crate::names::Generation;

/// A leak can make any number of holders. The serialized form has them all.
const MAX_HOLDERS_SHOWN: usize = 20;

impl fmt::Display for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |generation: Option<Generation>| {
            generation.map_or("none".into(), |g| g.to_string())
        };
        writeln!(
            f,
            "generation {}, relinquished through {}, exported through {}, recovery {}",
            show(self.generation),
            show(self.relinquished_through),
            show(self.exported_through),
            if self.recovery_finished { "finished" } else { "not finished" },
        )?;
        write!(f, "{:36}  {:40}  STATE", "DISK", "POOL")?;
        self.disks.iter().try_for_each(|disk| write!(f, "\n{disk}"))
    }
}

impl fmt::Display for DiskStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}  {:40}  {}", self.id, self.pool.to_string(), self.state)?;
        match &self.state {
            DiskState::Pending | DiskState::Importing | DiskState::Managed => {}
            DiskState::Failed { reason } => write!(f, ": {reason:?}")?,
            DiskState::Stuck { cause, since } => {
                let age = age(since);
                write!(f, ", releasing for {age} ({cause})")?;
            }
            DiskState::Exported { cause, since } => {
                write!(f, " {} ago ({cause})", age(since))?;
            }
            DiskState::Releasing { cause, since, fenced } => {
                let fenced = if *fenced { ", fenced" } else { "" };
                write!(f, " for {} ({cause}{fenced})", age(since))?;
            }
            DiskState::Relinquished { cause, since, audit } => {
                write!(f, " {} ago ({cause}, audit {audit})", age(since))?;
            }
        }
        for line in lines(&self.holders, &self.waiting_for) {
            write!(f, "\n    {line}")?;
        }
        for withdrawal in &self.withdrawals {
            let (name, age) = (&withdrawal.dataset, age(&withdrawal.since));
            write!(f, "\n    dataset {name}, withdrawn {age} ago")?;
            f.write_str(if withdrawal.drained { ", drained" } else { ":" })?;
            for line in withdrawal.blockers.lines() {
                write!(f, "\n        {line}")?;
            }
        }
        Ok(())
    }
}

fn age(since: &SystemTime) -> impl fmt::Display {
    // The sled's clock steps when it first synchronizes.
    rounded(since.elapsed().unwrap_or_default())
}

fn lines(holders: &[Holder], waits: &[Wait]) -> Vec<String> {
    let shown = holders.iter().take(MAX_HOLDERS_SHOWN);
    let mut lines: Vec<_> = shown.map(|h| format!("held by {h}")).collect();
    if let hidden @ 1.. = holders.len() - lines.len() {
        lines.push(format!("held by {hidden} more"));
    }
    lines.extend(waits.iter().map(|wait| format!("waiting for {wait}")));
    lines
}

impl Blockers {
    pub(super) fn lines(&self) -> Vec<String> {
        lines(&self.holders, &self.waiting_for)
    }
}

impl fmt::Display for Blockers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.lines().join("\n"))
    }
}

/// The state's name alone, as in its serialized form.
impl fmt::Display for DiskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pending => "pending",
            Self::Importing => "importing",
            Self::Managed => "managed",
            Self::Failed { .. } => "failed",
            Self::Stuck { .. } => "stuck",
            Self::Exported { .. } => "exported",
            Self::Releasing { .. } => "releasing",
            Self::Relinquished { .. } => "relinquished",
        })
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Intent => f.write_str("the control plane's first intent"),
            Self::Adoption => f.write_str("the owner to adopt it"),
            Self::Import => f.write_str("the owner to finish importing it"),
            Self::Destroy { dataset } => {
                write!(f, "the owner to finish destroying {dataset}")
            }
            Self::Recovery => f.write_str("the owner to finish recovery"),
            Self::EarlierAdoption { disk, pool } => {
                write!(f, "its adoption as {disk} ({pool}) to be let go")
            }
            Self::Proof { disk, pool } => {
                write!(f, "the proofs for {disk} ({pool}) to be dropped")
            }
            Self::Audit => f.write_str("the audit to find no process"),
            Self::Unanswered { from } => {
                write!(f, "the audit, which had no answer from {from}")
            }
            Self::AuditFailed { error } => {
                write!(f, "the audit, which failed: {error:?}")
            }
        }
    }
}
