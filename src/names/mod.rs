//! Inert values: they name a disk or something on one, and hold nothing.

mod checks;
mod dataset_name;
mod disk;
mod error;
mod location;
mod metadata;
mod request;

pub use dataset_name::DatasetName;
pub use disk::{DiskId, DiskIdentity, DiskRef, DiskSpec, Generation, PoolName};
pub use error::{Error, ErrorKind, Result};
pub(crate) use error::{Fault, MAX_CLOSURES, MAX_ENTRIES};
pub use location::Location;
pub use metadata::{FileType, Metadata};
pub use request::{ReleaseCause, ReleaseRequest};
