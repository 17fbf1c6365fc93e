//! Drives the reference agent's `serve` command over HTTP, as real processes.

// The tests look in `/proc` to see for themselves where the zones are.
#![cfg(target_os = "linux")]

mod config;
mod configs;
mod crashes;
mod expunge;
mod ledger;
#[path = "../../../tests/support/program.rs"]
mod program;
mod scenario;
mod sled;
mod transfers;
mod zones;
