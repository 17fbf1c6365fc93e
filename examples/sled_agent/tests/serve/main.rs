//! Drives the reference agent's `serve` command over HTTP, as real processes.

// The tests need the audit, and look in `/proc` to see where the zones are.
#![cfg(all(target_os = "linux", not(disk_lease_no_audit)))]

mod archives;
#[path = "../support/config.rs"]
mod config;
mod configs;
mod crashes;
mod export;
mod expunge;
mod ledger;
mod old_root;
#[path = "../../../../tests/support/program.rs"]
mod program;
mod repeats;
mod scenario;
#[path = "../support/sled.rs"]
mod sled;
mod transfers;
mod zones;
