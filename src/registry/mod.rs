//! The owner's side: intent and facts go in, and proofs and inventory come out.

mod adoption;
mod auditing;
mod config;
mod consumer;
mod drain;
mod errors;
mod facts;
mod intent;
mod inventory;
mod owner;
mod release;
mod state;
mod status;
mod table;
mod watch;

use crate::audit::{Audit, AuditReport};
pub use config::RegistryConfig;
pub use consumer::Consumer;
pub use errors::{FactError, IntentError, ReleaseError};
pub use inventory::{
    Blockers, DiskState, DiskStatus, Inventory, ReleaseCause, Wait,
    WithdrawalStatus,
};
pub use owner::Registry;
pub use release::{Release, Relinquished, Withdrawal, Withdrawn};
pub use watch::{DiskWatch, InventoryWatch};
