//! What the library does, seen through its public API. Nothing here needs root.

mod appends;
mod async_mode;
mod audit;
mod background;
mod blocking_code;
mod blocking_mode;
mod cancellation;
mod claim_requests;
mod claims;
mod commands;
mod copies;
mod copies_between_disks;
#[cfg(target_os = "linux")]
mod descriptors;
mod fence;
mod imports;
mod intent;
mod inventory;
mod isolation;
mod layout;
mod leases;
mod messages;
mod names;
#[cfg(target_os = "linux")]
mod no_threads;
mod ordering;
mod owner_steps;
#[cfg(target_os = "linux")]
mod process_groups;
#[cfg(not(any(target_os = "macos", disk_lease_no_audit)))]
mod proofs;
mod readoption;
mod real_paths;
mod recovery;
mod reused_names;
mod runtime;
mod settings;
mod several_disks;
mod streams;
mod sudden_exit;
// Some of the helpers serve only the tests that these builds leave out.
#[cfg_attr(
    any(not(target_os = "linux"), disk_lease_no_audit),
    allow(dead_code, unused_imports)
)]
mod support;
mod teardown;
mod test_sled;
#[cfg(target_os = "linux")]
mod unreadable;
mod withdrawal;
mod write_failure;
