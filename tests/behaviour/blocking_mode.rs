//! The tests in `either_mode`, on the blocking chain.

use std::io::{Read, Seek, Write};

use disk_lease::{Blocking, Lease, ManagedDisk};

macro_rules! io {
    ($operation:expr) => {
        $operation
    };
}

fn disk(lease: &Lease) -> ManagedDisk<'_, Blocking> {
    lease.disk().blocking()
}

#[expect(clippy::duplicate_mod, reason = "compiled once for each mode")]
#[path = "either_mode/mod.rs"]
mod tests;
