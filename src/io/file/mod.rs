//! Open files.

mod batches;
mod chunks;
mod handle;
mod inodes;
mod open_file;
mod read_ahead;
mod write_buffer;

pub(crate) use batches::Batches;
pub(crate) use chunks::{CHUNK, Chunks};
pub(crate) use handle::FileHandle;
pub(super) use inodes::Inodes;
pub(crate) use open_file::{FileJob, OpenFile, Role};
pub(super) use open_file::{read_chunk, read_into};
