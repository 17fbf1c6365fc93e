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
//! The *owner* of a sled's disks imports their pools, and *offers* each dataset
//! once it is mounted. A *consumer* takes a *lease* on a disk to use those
//! datasets. When the owner wants the disk back, the consumers are asked to let go,
//! and once they all have, the owner gets a proof that allows it to export the pool.
//! The repository's `docs/glossary.md` defines the other terms, and its `examples/`
//! has eight short lessons.
//!
//! # For a consumer
//!
//! Most code needs only these types.
//!
//! | Type | What it is | Holds the disk |
//! |---|---|---|
//! | [`Consumer`] | Your way in, under the name that inventory shows | No |
//! | [`DatasetName`], [`Location`] | Names that you can store, log and serialize | No |
//! | [`Lease`], [`Leases`] | The right to use one disk, or several | Until dropped |
//! | [`ManagedDisk`] → [`Dataset`] → [`LeasedPath`] → [`LeasedFile`] | The *chain* from a lease to an open file. Each link borrows the lease. | Through the lease |
//! | [`OwnedFile`], [`FileStream`] | A file or a response body that has a lease of its own | Until dropped |
//! | [`PendingClaim`] → [`Claim`] | A record that the kernel uses a dataset, as for a zone, a zvol or a dump setting | Once begun, until retracted |
//!
//! Calls fail with an [`Error`]. The chain is async by default, and has the same
//! operations in [`Blocking`] mode. A child process is a [`LeasedCommand`], and code
//! that needs a plain path borrows one from [`LeasedPath::with_real_path`].
//!
//! # For the owner
//!
//! | Type | What it is |
//! |---|---|
//! | [`Registry`] | The record of which disks may be used, and who is using them |
//! | [`DiskSpec`], [`Generation`] | A disk, and the version of the list that wants it |
//! | [`Recovery`] | The chance, at start-up, to claim what outlived the last process |
//! | [`Release`] → [`Relinquished`] | A disk that is leaving, and the proof that it has been let go |
//! | [`Withdrawal`] | A dataset that is being taken out of use |
//! | [`Withdrawn`] | The proof that [`Registry::destroy_dataset`] lends to its closure |
//!
//! A holder that will not let go can be cut off by a [fence](Release::fence). Before
//! each proof, an [`Audit`] looks for processes that use the pool with no lease.
//!
//! # For whoever reads inventory
//!
//! [`Inventory`] has a [`DiskStatus`] for each disk, which gives its [`DiskState`],
//! each [`Holder`], and each other [`Wait`]. The control plane asks
//! [`Inventory::progress`] whether a disk that it removed has been let go.
//!
//! # Invariants
//!
//! The source refers to these by number.
//!
//! 1. A lease is counted in the same step that finds its disk managed. Once
//!    release is requested, the registry grants no new one.
//! 2. While a disk is releasing, those who hold it can still use it and lend it.
//! 3. Where `lease.release()` compiles, all that can remain of that lease is work
//!    in flight, lent leases, claims, commands and leaked values. Each of those is
//!    counted under a name.
//! 4. Each descriptor and operation is counted until it is closed or done,
//!    cleanup included. No descriptor is kept for a disk or dataset that is idle.
//! 5. No operation leaves its dataset, whether by `..`, a symlink, a mount
//!    point, a missing mount or another dataset mounted in its place.
//! 6. The chain and its errors display the pool, dataset and relative path, and
//!    never a path that could be opened.
//! 7. Bytes that a write has accepted are written before any later call that
//!    could tell, and before the runtime ends. A write error that no caller
//!    receives is logged, and refuses the next rename of its file.
//! 8. Async calls and drops never block their thread on a disk. A hung disk takes
//!    a bounded number of threads and descriptors, and delays only its own users.
//! 9. A release and its proofs belong to one *adoption*, which is one stay of a
//!    disk on the sled. A pool or its hardware is not managed again until that
//!    adoption is relinquished and its proofs are dropped. The exception is a lost
//!    or failed disk that is still wanted, which returns with its claims.
//! 10. In any doubt, a disk is not relinquished. Each proof rests on an audit that
//!     began after the last change to its pool or dataset that the registry knows
//!     of. If a later audit finds a process, the disk is releasing again.
//! 11. A plain call behaves as `std::fs` does, or as `tokio::fs` with a
//!     `BufReader`, apart from the refusals of invariant 5. An async file has at
//!     most one accepted write outstanding, unless it is staged or temporary, so
//!     that nobody else can see it. Speed comes from calls that do a whole job.
//! 12. Dropping a future stops only the waiting. An import, an export, a destroy,
//!     a command or a real path is counted for as long as its work lasts.
//! 13. What the library has seen beats what it was told. A pool that is seen
//!     mounted is not exported. A first offer, a `locate`, an audit and an export
//!     fail if they cannot read the mount table, and never trust an old one.
//! 14. Asking is an act, because a holder that is asked to let go may halt a VM.
//!     Only a call that means to evict a holder asks it, and the holder learns why.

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
