//! Inert values: they name a disk or something on one, and hold nothing.

mod dataset_name;
mod disk;
mod error;
mod location;

pub use dataset_name::DatasetName;
pub use disk::{DiskId, DiskIdentity, DiskSpec, Generation, PoolName};
pub(crate) use error::Fault;
pub use error::{Error, ErrorKind, Result};
pub use location::Location;
