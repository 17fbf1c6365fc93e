//! When and where a disk's jobs run.

mod job;
mod order;
mod scheduler;

pub(crate) use job::{Job, Reply, Runner};
pub(crate) use order::{Order, Use};
pub(super) use scheduler::Scheduler;
