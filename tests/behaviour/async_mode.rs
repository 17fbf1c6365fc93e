//! The tests in `either_mode`, on the async chain.

use disk_lease::{Lease, ManagedDisk};
use tokio::io::{
    AsyncReadExt as Read, AsyncSeekExt as Seek, AsyncWriteExt as Write,
};

macro_rules! io {
    ($operation:expr) => {
        $operation.await
    };
}

fn disk(lease: &Lease) -> ManagedDisk<'_> {
    lease.disk()
}

#[path = "either_mode/mod.rs"]
mod tests;
