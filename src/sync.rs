//! Locks and threads: std's, or those of the shuttle model checker when the
//! unit tests are built with `--cfg disk_lease_shuttle`.

#[cfg(not(all(test, disk_lease_shuttle)))]
pub(crate) use std::{sync::*, thread};

#[cfg(all(test, disk_lease_shuttle))]
pub(crate) use shuttle::{sync::*, thread};
