//! Filesystem access that carries its lease, so that a sled can tell when it
//! has stopped using a disk.
//!
//! ```
//! use disk_lease::{DatasetName, testing::TestSled};
//! # #[tokio::main] async fn main() -> std::io::Result<()> {
//!
//! let sled = TestSled::new(2).await;
//! let id = sled.disk_ids()[0];
//!
//! let lease = sled.registry().consumer("support-bundles").lease(id)?;
//! let bundle = lease.disk().dataset(DatasetName::DEBUG)?.join("bundle.zip")?;
//! bundle.write(b"bytes").await?;
//!
//! let release = sled.expunge(id).await;
//! lease.release_requested().await;
//! lease.release(); // From here, any use of `bundle` is a compile error.
//! let proof = release.relinquished().await?;
//! # Ok(()) }
//! ```
//!
//! # Map
//!
//! The owner of the disks has a [`Registry`], and at start-up a [`Recovery`]. It
//! gets a [`Release`] for each disk that leaves, and from that a
//! [`Relinquished`] proof to spend on the pool's export; [`Inventory`] says what
//! is in the way. Everyone else has a [`Consumer`], and refers to a disk through
//! one of four kinds of value:
//!
//! | Kind | Types | Holds the disk | For |
//! |---|---|---|---|
//! | Borrowed | [`ManagedDisk`] → [`Dataset`] → [`LeasedPath`] → [`LeasedFile`] | through its lease | ordinary code |
//! | Owned | [`Lease`], [`Leases`], [`OwnedFile`], [`FileStream`], [`LeasedChild`] | until dropped, or its processes end | tasks, fields, HTTP bodies |
//! | Inert | [`Location`] | no | map keys, logs, JSON |
//! | Claim | [`PendingClaim`] → [`Claim`] | once begun, until retracted, even if dropped | zone roots, zvols, dump settings |
//!
//! Unported code borrows a plain path from [`LeasedPath::with_real_path`].
//!
//! The chain is async by default, and has the same operations in [`Blocking`]
//! mode.
//!
//! # Invariants
//!
//! The source refers to these by number.
//!
//! 1. A lease is counted in the same step that finds its disk managed. Once
//!    release is requested, none is granted.
//! 2. While a disk drains, those who hold it can still use it and lend it.
//! 3. Where `lease.release()` compiles, only work in flight, lent leases,
//!    claims, commands and leaked values remain of that lease, and each is
//!    counted under a name.
//! 4. Each descriptor and operation is counted until it is closed or done,
//!    cleanup included. No descriptor is kept for a disk or dataset that is
//!    idle.
//! 5. No operation leaves its dataset, whether by `..`, a symlink, a mount
//!    point, a missing mount or another dataset mounted in its place.
//! 6. The chain and its errors display the pool, dataset and relative path, and
//!    never a path that could be opened.
//! 7. Accepted bytes are written, before any later call that could tell and
//!    before the runtime ends. A write error that no caller receives is logged,
//!    and refuses the next rename of its file.
//! 8. Async calls and drops never wait for a disk. A hung disk takes a bounded
//!    number of threads and descriptors, and delays only its own users.
//! 9. A release and its proofs belong to one adoption. A pool or its hardware
//!    is not managed again until that adoption is relinquished and its proofs
//!    are dropped, except that a pulled disk that is still wanted returns with
//!    its claims.
//! 10. In any doubt, a disk is not relinquished. Each proof rests on an audit
//!     that began after the last fact about its pool or dataset.
//!     If a later one finds a process, the pool is shown as releasing again.
//! 11. A plain call behaves as `std::fs` does, or `tokio::fs` with a
//!     `BufReader`, apart from the refusals of invariant 5. An async file has at
//!     most one accepted write outstanding, unless it is staged or temporary.
//!     Speed comes from calls that do a whole job.

// Each layer depends only on those above it in this list.
mod sync;

mod tasks;

mod threads;

mod names;

mod count;

mod mounts;

mod audit;

mod io;

mod chain;

mod registry;

#[cfg(feature = "testing")]
pub mod testing;

#[cfg(all(test, disk_lease_shuttle))]
mod interleavings;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("../docs/migrating.md")]
mod migrating {}

pub use audit::{Audit, AuditReport, Unanswered, UninspectedProcess};
pub use chain::{
    Async, Blocking, BlockingTask, Claim, Dataset, DatasetLease, DirEntry,
    FileAccess, FileStream, Lease, LeasedChild, LeasedCommand, LeasedFile,
    LeasedPath, ManagedDisk, Mode, Op, OwnedFile, PendingClaim, ReadDir,
    ReadOnly, StagedFile, Writable,
};
pub use count::{Holder, Operation, ProcessUse};
pub use names::{
    DatasetName, DiskId, DiskIdentity, DiskRef, DiskSpec, Error, ErrorKind,
    FileType, Generation, Location, Metadata, PoolName, ReleaseCause,
    ReleaseRequest, Result,
};
pub use registry::{
    Blockers, Consumer, DiskState, DiskStatus, DiskWatch, FactError,
    IntentError, Inventory, InventoryWatch, Leases, Recovery, Registry,
    RegistryConfig, Release, ReleaseError, Relinquished, Removal, Wait,
    Withdrawal, WithdrawalStatus, Withdrawn,
};
