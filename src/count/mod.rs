//! The count: who holds a disk, and whether anyone else may start to.
//!
//! Nothing here touches a filesystem.

mod datasets;
mod gate;
mod holder;
mod report;
mod ticket;

pub(crate) use gate::{Gate, Phase, Progress, Voucher};
pub(crate) use holder::{ClaimTarget, HolderId, Origin};
pub use report::{Holder, Operation, ProcessUse};
pub(crate) use ticket::{Revoke, Ticket};
