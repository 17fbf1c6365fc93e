//! The threads that block on disks, and their ties to the caller's runtime.
//!
//! They are not tokio's, since one hung disk would fill its shared pool.

mod clock;
mod exit;
mod late_exit;
mod pool;
pub(crate) mod timer;

pub(crate) use clock::ClockHold;
pub(crate) use exit::{ExitDelay, delaying_exit};
pub(crate) use late_exit::LateExitDelay;
pub(crate) use pool::{Pool, Task};
