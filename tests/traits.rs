//! The traits that each public type has and lacks. Compiling is the test.

use std::borrow::Borrow;
use std::ffi::{OsStr, OsString};
use std::fmt::{Debug, Display};
use std::fs::File;
use std::hash::Hash;
use std::io::{self, Read, Seek, Write};
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use camino::{Utf8Path, Utf8PathBuf};
use disk_lease::testing::TestSled;
use disk_lease::*;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use static_assertions::{
    assert_impl_all, assert_not_impl_any, assert_type_eq_all,
};
use tokio::io::{AsyncRead, AsyncSeek, AsyncWrite};

/// Each of the types has all of the traits.
macro_rules! have {
    ([$($ty:ty),+ $(,)?]: $traits:tt) => { $(have!($ty: $traits);)+ };
    ($ty:ty: [$($tr:path),+ $(,)?]) => { assert_impl_all!($ty: $($tr),+); };
}

/// Each of the types has none of the traits.
macro_rules! lack {
    ([$($ty:ty),+ $(,)?]: $traits:tt) => { $(lack!($ty: $traits);)+ };
    ($ty:ty: [$($tr:path),+ $(,)?]) => { assert_not_impl_any!($ty: $($tr),+); };
}

/// A place on a disk can cross threads, and converts to nothing that could be
/// opened or duplicated without a lease.
macro_rules! places {
    ($($ty:ty),+ $(,)?) => {
        have!([$($ty),+]: [Send, Sync, Unpin, Debug]);
        lack!([$($ty),+]: [
            Deref, Default,
            AsRef<Path>, AsRef<Utf8Path>, AsRef<OsStr>, AsRef<str>,
            Borrow<Path>, Borrow<Utf8Path>,
            Into<PathBuf>, Into<Utf8PathBuf>, Into<OsString>, Into<String>,
            From<PathBuf>, From<Utf8PathBuf>,
            AsFd, AsRawFd, IntoRawFd, FromRawFd, AsRef<File>,
            Into<OwnedFd>, Into<File>, Into<tokio::fs::File>, Into<Stdio>,
            From<File>, Into<Command>, Into<Child>,
        ]);
    };
}

places!(Lease, Claim, Location);

/// A place that stands for one open file or process, and so has no copies.
macro_rules! unique_places {
    ($($ty:ty),+ $(,)?) => {
        places!($($ty),+);
        lack!([$($ty),+]: [Clone]);
    };
}

/// What is the same in both modes.
macro_rules! chain {
    ($mode:ty) => {
        places!(
            ManagedDisk<'static, $mode>,
            Dataset<'static, $mode>,
            LeasedPath<'static, $mode>,
            ReadDir<'static, $mode>,
            DirEntry<'static, $mode>,
        );
        unique_places!(
            LeasedFile<'static, ReadOnly, $mode>,
            LeasedFile<'static, Writable, $mode>,
            StagedFile<'static, $mode>,
            OwnedFile<ReadOnly, $mode>,
            OwnedFile<Writable, $mode>,
            LeasedCommand<'static, $mode>,
            LeasedChild<$mode>,
        );
        have!(ManagedDisk<'static, $mode>: [Copy]);
        have!(Dataset<'static, $mode>: [Clone, Display]);
        have!(LeasedPath<'static, $mode>: [Clone, Display, Ord, Hash]);
        have!(ReadDir<'static, $mode>: [ExactSizeIterator]);
        lack!([
            ManagedDisk<'static, $mode>,
            Dataset<'static, $mode>,
            LeasedPath<'static, $mode>,
        ]: [DeserializeOwned, From<Location>]);
    };
}

chain!(Async);
chain!(Blocking);

/// A file has its own mode's I/O traits, and never the other mode's.
macro_rules! files {
    ($mode:ty: $reads:tt, $writes:tt, not $other:tt) => {
        files!(@each [
            LeasedFile<'static, ReadOnly, $mode>,
            OwnedFile<ReadOnly, $mode>,
        ]: have $reads, lack $writes, lack $other);
        files!(@each [
            LeasedFile<'static, Writable, $mode>,
            OwnedFile<Writable, $mode>,
            StagedFile<'static, $mode>,
        ]: have $reads, have $writes, lack $other);
    };
    (@each $types:tt: $($check:ident $traits:tt),+) => {
        $($check!($types: $traits);)+
    };
}

files!(Async: [AsyncRead, AsyncSeek], [AsyncWrite], not [Read, Seek, Write]);
files!(Blocking: [Read, Seek], [Write], not [AsyncRead, AsyncSeek, AsyncWrite]);

// Unless told otherwise, a file is async and cannot be written.
assert_type_eq_all!(LeasedFile<'static>, LeasedFile<'static, ReadOnly, Async>);
assert_type_eq_all!(OwnedFile, OwnedFile<ReadOnly, Async>);
have!([Async, Blocking]: [Mode]);
have!([ReadOnly, Writable]: [FileAccess]);

have!([Op<'static, ()>, BlockingTask<()>]: [Future, Send, Unpin, Debug]);
lack!([Op<'static, ()>, BlockingTask<()>]: [Clone]);

// A holder or a proof comes only from the registry, one at a time.
have!([Relinquished, Withdrawn]: [Send, Sync, Unpin, Debug]);
lack!([Lease, Claim, Relinquished, Withdrawn]: [
    Clone, Default, DeserializeOwned,
    From<DiskId>, From<Location>, From<Release>, From<Withdrawal>,
]);
lack!(Relinquished: [From<Withdrawn>, From<DiskStatus>]);

// Dropping a lease lets go of its disk. Dropping a claim must not.
have!(Lease: [Drop]);
lack!(Claim: [Drop]);

// Handles that hold no disk.
have!([Registry, Consumer, Release, Withdrawal]: [Clone, Send, Sync, Debug]);
have!([DiskWatch, InventoryWatch, TestSled]: [Send, Sync, Debug]);
have!(RegistryConfig: [Clone, Default, Send, Sync, Debug]);
have!([Audit, DiskSpec, Metadata, FileType]: [Clone, Send, Sync, Debug]);

// Names are map keys, and go into logs and JSON.
have!([DiskId, PoolName, Generation]: [Copy]);
have!([DiskId, PoolName, Generation, DatasetName, Location]: [Display]);
have!([DiskId, PoolName, Generation, DatasetName, Location, DiskIdentity]: [
    Clone, Ord, Hash, Send, Sync, Debug, Serialize, DeserializeOwned, JsonSchema,
]);

// Inventory goes into an HTTP API.
have!([
    Inventory, DiskStatus, DiskState, ReleaseCause, Wait, WithdrawalStatus,
    Blockers, Holder, Operation, ProcessUse, AuditReport, UninspectedProcess,
]: [Clone, Eq, Send, Sync, Debug, Serialize, DeserializeOwned, JsonSchema]);
have!([Inventory, DiskStatus, Blockers, Holder]: [Display]);

have!([Error, IntentError, FactError, ReleaseError]: [
    std::error::Error, Clone, Send, Sync, Into<io::Error>,
]);
have!(ErrorKind: [Copy, Eq, Hash, Display]);
