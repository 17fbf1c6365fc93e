//! Disks for tests, behind the `testing` feature. They need no root.
//!
//! | The test's subject | Use |
//! |---|---|
//! | A consumer | [`TestSled`], which is the owner too |
//! | An owner, or a restart | [`TestPools`], and give intent and facts yourself |
//! | Code that only names places | [`Location::new`](crate::Location::new) |
//!
//! A simulator that outlives one process, or that makes its own directories,
//! needs none of these. It gives [`Registry::new`](crate::Registry::new) a root
//! of its own, with [`require_mounts`](crate::RegistryConfig::require_mounts)
//! off, and keeps each dataset at `<root>/pool/ext/<pool's id>/<dataset>`.

mod pools;
mod sled;

pub use pools::TestPools;
pub use sled::TestSled;
