//! Drives `serve --zfs` over HTTP, in a guest that has kernel OpenZFS.

#![cfg(target_os = "linux")]

#[path = "../support/config.rs"]
mod config;
mod crashes;
mod dead_device;
#[path = "../../../../tests/support/guest.rs"]
mod guest;
mod late_imports;
mod life;
#[path = "../../../../tests/support/program.rs"]
mod program;
mod rig;
#[path = "../../../../tests/support/run.rs"]
mod run;
#[path = "../support/sled.rs"]
mod sled;
