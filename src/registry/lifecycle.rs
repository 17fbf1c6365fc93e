//! The life of one adoption of a disk. Every change of state is in
//! [`Lifecycle::after`], which takes no lock and does no I/O.
//!
//! ```text
//! Expected -> Adopted -> Managed -> Releasing -> Relinquished -> Exported
//!                           ^         |  ^
//!                           |         v  |
//!                           +------ Returning
//! ```
//!
//! `Expected` and `Adopted` can also go straight to `Releasing`, and that to
//! `Exported`.

use std::time::SystemTime;

use crate::audit::AuditReport;
use crate::names::ReleaseCause;

#[derive(Clone)]
pub(super) enum Lifecycle {
    /// The disk is not adopted yet, but it is being imported, or recovery has
    /// claimed something on it.
    Expected,
    /// The disk is adopted, and waits for intent or for an earlier adoption to
    /// end.
    Adopted,
    Managed,
    Releasing(Departure),
    /// Lost or failed, and adopted again while still wanted. It keeps its
    /// claims and datasets, and waits for its old leases to end.
    Returning(Departure),
    Relinquished(Departure, SystemTime, AuditReport),
    Exported(Departure, SystemTime),
}

#[derive(Clone)]
pub(super) struct Departure {
    /// The first cause, which later ones do not replace.
    pub(super) cause: ReleaseCause,
    pub(super) since: SystemTime,
    /// Whether the control plane has removed the disk. This is never undone.
    pub(super) removed: bool,
    pub(super) pool: Presence,
}

/// What the owner last said about the pool.
#[derive(Clone, PartialEq)]
pub(super) enum Presence {
    NeverSeen,
    Present,
    Lost,
    Failed(String),
}

#[derive(Clone)]
pub(super) enum Event {
    ImportBegan,
    Adopted,
    Lost,
    Failed(String),
    Removed(ReleaseCause),
    /// Nothing prevents the disk from being managed.
    Cleared,
    /// Nothing holds the disk, and the audit has passed.
    Drained(AuditReport),
    /// A later audit found a process, or the mount table lists a pool that was
    /// exported. The adoption that is over stays so, and this is applied to a
    /// new one that starts as its copy.
    FoundInUse,
    Exported,
}

/// What has to be done about a change of state.
pub(super) enum Step {
    Nothing,
    /// Scans so far may have missed what has just become known (invariant 10).
    Reaudit,
    Open,
    Close(ReleaseCause),
    /// The disk was leaving already, and its holders are told the new reason.
    AskAgain(ReleaseCause),
    Retire,
}

impl Lifecycle {
    pub(super) fn after(self, event: Event, now: SystemTime) -> (Self, Step) {
        use Lifecycle::*;
        let depart = |cause, removed, pool| {
            let departure = Departure { cause, since: now, removed, pool };
            (Releasing(departure), Step::Close(cause))
        };
        match (self, event) {
            (Expected, Event::Adopted) => (Adopted, Step::Reaudit),
            (Adopted | Returning(_), Event::Cleared) => (Managed, Step::Open),
            (Managed, Event::ImportBegan) => (Managed, Step::Nothing),
            (state, Event::ImportBegan) => (state, Step::Reaudit),

            (Expected, Event::Removed(cause)) => {
                depart(cause, true, Presence::NeverSeen)
            }
            (Adopted | Managed, Event::Removed(cause)) => {
                depart(cause, true, Presence::Present)
            }
            (Expected | Adopted | Managed, Event::Lost) => {
                depart(ReleaseCause::Lost, false, Presence::Lost)
            }
            (Expected | Adopted | Managed, Event::Failed(why)) => {
                depart(ReleaseCause::Failed, false, Presence::Failed(why))
            }

            (Releasing(old) | Returning(old), Event::Removed(cause)) => {
                let step = if old.removed {
                    Step::Nothing
                } else {
                    Step::AskAgain(cause)
                };
                (Releasing(Departure { removed: true, ..old }), step)
            }
            (Releasing(old) | Returning(old), Event::Lost) => {
                old.with_pool(Presence::Lost, Releasing)
            }
            (Releasing(old) | Returning(old), Event::Failed(why)) => {
                old.with_pool(Presence::Failed(why), Releasing)
            }
            (Releasing(old), Event::Adopted) => {
                let next = if old.removed { Releasing } else { Returning };
                old.with_pool(Presence::Present, next)
            }
            (Releasing(old), Event::Drained(audit)) => {
                (Relinquished(old, now, audit), Step::Retire)
            }
            (
                Releasing(old) | Returning(old) | Relinquished(old, ..),
                Event::Exported,
            ) => (Exported(old, now), Step::Retire),
            // The pool was adopted while an earlier adoption was being
            // exported. The export has taken it away, so the owner must import
            // it again.
            (Adopted, Event::Exported) => (Expected, Step::Nothing),

            (Relinquished(old, at, audit), Event::Lost) => {
                old.with_pool(Presence::Lost, |d| Relinquished(d, at, audit))
            }
            (Relinquished(old, at, audit), Event::Failed(why)) => {
                let pool = Presence::Failed(why);
                old.with_pool(pool, |d| Relinquished(d, at, audit))
            }
            (Relinquished(old, at, audit), Event::Removed(_)) => {
                let new = Departure { removed: true, ..old };
                (Relinquished(new, at, audit), Step::Nothing)
            }
            (Relinquished(old, ..) | Exported(old, _), Event::FoundInUse) => {
                let cause = old.cause;
                (Releasing(old), Step::Close(cause))
            }
            (Exported(old, at), Event::Removed(_)) => (
                Exported(Departure { removed: true, ..old }, at),
                Step::Nothing,
            ),

            // Any other event changes nothing. The owner repeats its facts on
            // every pass, and an old handle may be used long after its adoption
            // ended.
            (state, _) => (state, Step::Nothing),
        }
    }

    pub(super) fn departure(&self) -> Option<&Departure> {
        match self {
            Self::Expected | Self::Adopted | Self::Managed => None,
            Self::Releasing(departure)
            | Self::Returning(departure)
            | Self::Relinquished(departure, ..)
            | Self::Exported(departure, _) => Some(departure),
        }
    }
}

impl Departure {
    /// Records what the owner now says of the pool. Only a change needs a new scan.
    fn with_pool(
        self,
        pool: Presence,
        state: impl FnOnce(Self) -> Lifecycle,
    ) -> (Lifecycle, Step) {
        let step =
            if pool == self.pool { Step::Nothing } else { Step::Reaudit };
        (state(Self { pool, ..self }), step)
    }
}
