//! The count: who holds a disk, and whether anyone else may start to.
//!
//! Each adoption of a disk has a [`Gate`]. A *holder* is a lease, or a [`Hold`]
//! for a use that the library cannot cut off. Each operation and open file is
//! counted under its holder. Nothing here touches a filesystem.

mod claim_table;
mod claims;
mod datasets;
mod gate;
mod hold;
mod holder;
mod report;
mod requests;
mod work;

pub(crate) use claim_table::ClaimTable;
pub(crate) use claims::{ClaimHandle, ClaimRecord, Part, Role};
pub(crate) use gate::{Gate, Progress};
pub(crate) use hold::{Admission, Hold};
pub(crate) use holder::{HolderId, Origin, Revoke, Use};
pub(crate) use report::rounded;
pub use report::{Holder, Operation, ProcessUse};
pub(crate) use work::WorkGuard;
