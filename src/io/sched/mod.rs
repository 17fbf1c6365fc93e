//! When and where a disk's jobs run.

mod job;
mod order;
mod turns;

pub(crate) use job::{Job, Reply, Runner};
pub(crate) use order::Order;
pub(super) use order::{Key, Lineage};
pub(super) use turns::{Turn, Turns};
