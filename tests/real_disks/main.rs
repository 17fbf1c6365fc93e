//! The kernel's verdict on the library: ext4 and xfs on loop devices.
//!
//! These tests need root; `.ci/real-disks` runs them. Each has namespaces of
//! its own, so nothing that it mounts or starts outlives it.

#![cfg(target_os = "linux")]

mod namespace;
mod outsiders;
#[path = "../scale/process.rs"]
mod process;
mod rounds;
#[path = "../support/run.rs"]
mod run;
mod sled;
mod volume;
mod workload;

mod confinement;
mod exiting;
mod faults;
mod frozen;
mod full;
mod holders;
mod layout;
mod offers;
mod races;
mod returns;
mod revisits;
mod stuck;
mod unmount;
