//! The owner's side: intent and facts go in, and proofs and inventory come out.
//!
//! An *adoption* is one stay of one disk on the sled. A *drain* is the wait for
//! a disk or a dataset to lose its users and then pass the audit. Each drain is
//! behind one public `Release` or `Withdrawal`.
//!
//! Start at `lifecycle`, which has every change of an adoption's state. `wanted`,
//! `facts` and `offers` turn the owner's calls into events, `state` applies them,
//! `scans` decides when there is a proof, and `status` builds the inventory. All
//! of those run under the one lock in `shared`. The rest are public handles.

mod adoption;
mod claims;
mod config;
mod consumer;
mod datasets;
mod drain;
mod errors;
mod facts;
mod fence;
mod import;
mod intent;
mod inventory;
mod leases;
mod lifecycle;
mod log;
mod offers;
mod owner;
mod proof;
mod recovery;
mod release;
mod scans;
#[cfg(test)]
mod scans_by_hand;
mod settings;
mod shared;
mod state;
mod status;
mod table;
mod wanted;
mod watch;
mod withdrawal;

pub use config::RegistryConfig;
pub use consumer::Consumer;
pub use errors::{FactError, IntentError, ReleaseError};
pub use inventory::{
    Blockers, DiskState, DiskStatus, Inventory, Removal, Wait, WithdrawalStatus,
};
pub use leases::Leases;
pub use owner::Registry;
pub use recovery::Recovery;
pub use release::{Release, Relinquished};
pub use watch::{DiskWatch, InventoryWatch};
pub use withdrawal::{Withdrawal, Withdrawn};
