//! Locks and threads: std's, or the model checker's in this crate's unit tests.

#[cfg(test)]
pub(crate) use shuttle::{sync::*, thread};
#[cfg(not(test))]
pub(crate) use std::{sync::*, thread};
