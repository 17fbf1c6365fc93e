//! Open files.

mod handle;
mod inodes;
mod open_file;
mod read_ahead;
mod write_buffer;

pub(crate) use handle::FileHandle;
pub(super) use inodes::Inodes;
pub(crate) use open_file::{CHUNK, OpenFile, Role, read_chunk};
