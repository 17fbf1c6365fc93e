//! The way from a location to a directory, and the operations at its end.

mod access;
pub(crate) mod content;
mod dir;
pub(crate) mod entries;
pub(crate) mod links;
pub(crate) mod staging;
pub(crate) mod tree;

pub(crate) use access::Access;
