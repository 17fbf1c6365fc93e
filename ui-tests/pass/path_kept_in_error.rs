//! An error outlives the lease, so it names a location.

use std::error::Error;
use std::fmt::{Debug, Display};

use disk_lease::LeasedPath;

#[derive(Debug, thiserror::Error)]
#[error("{0} is corrupt")]
struct Corrupt<P: Debug + Display>(P);

fn corrupt(path: LeasedPath<'_>) -> Box<dyn Error> {
    Box::new(Corrupt(path.location()))
}

fn main() {}
