//! The library on kernel OpenZFS, with healthy, slow and dead pools.
//!
//! Each test boots a guest of its own; `.ci/zfs-guest` runs them.

#![cfg(target_os = "linux")]

#[path = "../support/guest.rs"]
mod guest;
#[path = "../support/run.rs"]
mod run;

mod rig;
