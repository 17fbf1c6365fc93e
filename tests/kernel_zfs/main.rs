//! The library on kernel OpenZFS, with healthy, slow and dead pools.
//!
//! Each test boots a guest of its own; `.ci/zfs-guest` runs them.

#![cfg(target_os = "linux")]

#[path = "../support/guest.rs"]
mod guest;
mod pool;
#[expect(dead_code, reason = "the guest takes the place of `rerun`")]
#[path = "../scale/process.rs"]
mod process;
#[path = "../real_disks/rounds.rs"]
mod rounds;
#[path = "../support/run.rs"]
mod run;
mod sled;
#[path = "../real_disks/workload.rs"]
mod workload;

mod busy;
mod dead_pool;
mod deadlines;
mod export;
mod holders;
mod layout;
mod rig;
mod sick_neighbour;
mod snapshots;
