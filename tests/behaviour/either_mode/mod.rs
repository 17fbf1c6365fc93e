//! Tests that are compiled once for each mode. The parent module supplies
//! `io!`, which finishes an operation, `disk`, and the I/O traits.

use super::{Read, Seek, Write, disk};

/// A rig, and the root of its first disk's debug dataset.
macro_rules! set_up {
    ($rig:ident, $root:ident) => {
        let $rig = crate::support::Rig::new().await;
        let lease = $rig.lease("test");
        let $root = super::disk(&lease).dataset(crate::support::DEBUG)?.root();
    };
}

mod attributes;
mod bad_input;
mod files;
mod freshness;
mod links;
mod paths;
mod revisits;
mod staging;
mod trees;
