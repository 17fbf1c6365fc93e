//! The threads that block on disks, and their ties to the caller's runtime.
//!
//! They are not tokio's, since one hung disk would fill its shared pool.

mod clock;
mod exit;
mod pool;
mod task;
pub(crate) mod timer;

pub(crate) use clock::ClockHold;
pub(crate) use exit::delaying_exit;
pub(crate) use pool::Pool;
pub(crate) use task::{Task, run_contained};
