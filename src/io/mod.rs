//! A disk's I/O: each operation is written once, as blocking code, and runs on
//! the caller's thread or on the disk's.
//!
//! Nothing here knows of lifetimes. Every descriptor and job has a `WorkGuard`,
//! which keeps its disk counted.

pub(crate) mod copy;
mod copy_slots;
mod disk;
mod file;
mod sched;
mod walk;

pub(crate) use copy_slots::CopySlot;
pub(crate) use disk::Disk;
pub(crate) use file::{CHUNK, FileHandle, OpenFile};
pub(crate) use sched::{Job, Order, Reply, Runner, Use};
pub(crate) use walk::{Access, content, entries, links, staging, tree};
