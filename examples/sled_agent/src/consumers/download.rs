//! What the consumers that serve files have in common.

use std::ops::Range;

use disk_lease::{FileStream, Metadata};

/// A file's metadata, and the part of it that was asked for.
///
/// The stream has a lease of its own, so it can be a response body. It holds its
/// disk until the client finishes or disconnects, or the disk is fenced.
pub type Download = (Metadata, FileStream);

/// Picks the bytes to send, given the file's length.
pub trait ChooseRange:
    Fn(u64) -> Range<u64> + Clone + Send + Sync + 'static
{
}

impl<F> ChooseRange for F where
    F: Fn(u64) -> Range<u64> + Clone + Send + Sync + 'static
{
}

pub fn whole_file(len: u64) -> Range<u64> {
    0..len
}
