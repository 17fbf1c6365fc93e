//! The types that consumers hold: a lease, and everything that borrows it.
//!
//! A method that makes the next link lives in that link's file, so
//! `Lease::disk` is in `disk`, and no two files import each other.

mod batches;
mod blocking_task;
mod child;
mod claim;
mod command;
mod dataset;
mod dataset_lease;
mod disk;
mod file;
mod file_io;
mod launch;
mod lease;
mod listing;
mod mode;
mod path;
mod path_io;
mod pipe;
mod process_group;
mod process_table;
mod real_path;
mod staged;
mod stream;
mod write_stream;

pub use blocking_task::BlockingTask;
pub use child::LeasedChild;
pub use claim::{Claim, PendingClaim};
pub use command::LeasedCommand;
pub use dataset::Dataset;
pub use dataset_lease::DatasetLease;
pub use disk::ManagedDisk;
pub use file::{FileAccess, LeasedFile, OwnedFile, ReadOnly, Writable};
pub use lease::Lease;
pub use listing::{DirEntry, ReadDir};
pub use mode::{Async, Blocking, Mode, Op};
pub use path::LeasedPath;
pub use staged::StagedFile;
pub use stream::FileStream;

mod sealed {
    pub trait Sealed {}
}
