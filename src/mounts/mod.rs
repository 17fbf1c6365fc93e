//! Where datasets are mounted.

pub(crate) mod stat;
