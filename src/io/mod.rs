//! A disk's I/O: each operation written once, blocking, and the threads that
//! run it for async callers.
//!
//! Nothing here knows of lifetimes. Every descriptor and job has a ticket.

mod access;
pub(crate) mod copy;
mod dir;
mod disk;
mod handle;
mod job;
mod open_file;
mod order;
pub(crate) mod path_ops;
mod pool;
mod read_ahead;
pub(crate) mod staging;
mod stat;
pub(crate) mod tree;
mod write_queue;

pub(crate) use access::Access;
pub(crate) use disk::Disk;
pub(crate) use handle::FileHandle;
pub(crate) use job::{Job, Reply, Runner};
pub(crate) use order::Order;

pub(crate) use crate::names::{FileType, Metadata};
