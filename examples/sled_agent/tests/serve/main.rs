//! Drives the reference agent's `serve` command over HTTP, as real processes.

// The tests look in `/proc` to see for themselves where the zones are.
#![cfg(target_os = "linux")]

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
mod scenario;
#[path = "../support/sled.rs"]
mod sled;
mod transfers;
mod zones;
