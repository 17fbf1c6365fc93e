//! The traits that each public type has and lacks.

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
use std::sync::Arc;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use disk_lease::testing::{TestPools, TestSled};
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

places!(Location);

/// A place that stands for one hold, file or process, and so has no copies.
macro_rules! unique_places {
    ($($ty:ty),+ $(,)?) => {
        places!($($ty),+);
        lack!([$($ty),+]: [Clone]);
    };
}

unique_places!(Lease, Leases, PendingClaim);
places!(Claim);

// A dataset's lease is a lease, and leads nowhere that a lease does not.
have!(DatasetLease: [Send, Sync, Debug, Deref<Target = Lease>, Into<Lease>]);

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
unique_places!(FileStream);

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

// A child's pipes block only in blocking mode.
assert_type_eq_all!(<Async as Mode>::Stdin, tokio::process::ChildStdin);
assert_type_eq_all!(<Async as Mode>::Stdout, tokio::process::ChildStdout);
assert_type_eq_all!(<Async as Mode>::Stderr, tokio::process::ChildStderr);
assert_type_eq_all!(<Blocking as Mode>::Stdin, std::process::ChildStdin);
assert_type_eq_all!(<Blocking as Mode>::Stdout, std::process::ChildStdout);
assert_type_eq_all!(<Blocking as Mode>::Stderr, std::process::ChildStderr);

have!([Op<'static, ()>, BlockingTask<()>]: [Future, Send, Unpin, Debug]);
lack!([Op<'static, ()>, BlockingTask<()>]: [Clone]);

// A holder, proof or privilege comes only from the registry, one at a time.
have!([Relinquished, Withdrawn, Recovery]: [Send, Sync, Unpin, Debug]);
lack!([
    Lease, Leases, DatasetLease, PendingClaim, Relinquished, Withdrawn, Recovery,
]: [Clone]);
lack!([
    Lease, Leases, DatasetLease, PendingClaim, Claim, Relinquished, Withdrawn,
    Recovery,
]: [
    Default, DeserializeOwned,
    From<DiskId>, From<Location>, From<Release>, From<Withdrawal>,
]);
lack!(Relinquished: [From<Withdrawn>, From<DiskStatus>]);
lack!(Recovery: [From<Registry>, From<Consumer>]);

// Only `begin` makes a claim. Each clone is a counted handle to it.
lack!(Claim: [From<PendingClaim>]);
have!(Claim: [Clone, Eq]);

// Dropping a lease ends it. Dropping a claim must not.
have!(Lease: [Drop]);
lack!(Claim: [Drop]);

// Handles that hold no disk.
have!([Registry, Consumer, Release, Withdrawal]: [Clone, Send, Sync, Debug]);
have!([DiskWatch, InventoryWatch, TestSled, TestPools]: [Send, Sync, Debug]);
have!(RegistryConfig: [Clone, Default, Send, Sync, Debug]);
have!([Audit, DiskSpec, Metadata, FileType]: [Clone, Send, Sync, Debug]);

have!(ReleaseRequest: [Clone, Eq, Send, Sync, Debug, Display]);
have!(DiskRef: [Copy, Eq, Debug, Display, From<DiskId>, From<PoolName>]);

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
    Unanswered, Removal,
]: [Clone, Eq, Send, Sync, Debug, Serialize, DeserializeOwned, JsonSchema]);
have!([Inventory, DiskStatus, Blockers, Holder, Unanswered]: [Display]);

/// schemars copies a type's docs, unless the type names its own description.
#[test]
fn no_schema_has_a_rust_example() {
    let schema = schemars::schema_for!((Inventory, Removal, DiskIdentity));
    let schema = serde_json::to_string_pretty(&schema).unwrap();
    assert_eq!(schema.lines().find(|line| line.contains("```")), None);
}

have!([Error, IntentError, FactError, ReleaseError]: [
    std::error::Error, Clone, Send, Sync, Into<io::Error>,
]);
have!(Error: [slog::Value]);
have!(ErrorKind: [Copy, Eq, Hash, Display]);

/// The bounds of what these calls return, for which there is no type to name.
#[expect(dead_code, reason = "compiling is the test")]
fn unnamed(
    consumer: &Consumer,
    leases: &Leases,
    (pending, claim): (&PendingClaim, &Claim),
    (registry, release, proof): (Registry, Release, Relinquished),
) {
    fn sent(_: impl Send) {}
    fn spawned(_: impl Send + 'static) {}

    sent(consumer.locate("/"));
    sent(leases.locate("/"));
    sent(leases.release_requested());
    sent(claim.path());
    sent(consumer.next_request());
    sent(
        consumer.reconcile_claims(async |c| run(c.key()).await.map(|()| true)),
    );
    spawned(consumer.replace_setting("key", None, async |path| {
        run(path.map_or("", |path| path.as_str())).await
    }));
    spawned(consumer.lease_each(DatasetName::DEBUG));
    spawned(pending.release_requested());
    spawned(claim.release_requested());
    spawned(async move {
        let (id, name) = (release.disk_id(), DatasetName::DEBUG);
        _ = registry.import(DiskSpec::ramdisk(), async || run("").await).await;
        _ = registry.offer_dataset(id, name.clone()).await;
        _ = registry
            .destroy_dataset(id, name, Duration::ZERO, async |p| {
                run(&p.zfs_name()).await
            })
            .await;
        _ = proof.export(async |p| run(&p.pool().to_string()).await).await;
        _ = release.export_unaudited(async |p| run(&p.to_string()).await).await;
    });

    // The compiler cannot show by itself that a future is `Send` when its closure
    // captures a reference or a trait object, so these calls declare it.
    async fn with_captures(
        registry: Registry,
        release: Release,
        zfs: &Arc<String>,
    ) {
        let (shared, name): (Arc<dyn Send + Sync>, &'static str) =
            (Arc::new(()), "zfs");
        let exists = async |_: &Claim| run(zfs).await.map(|()| true);
        _ = registry.consumer("zones").reconcile_claims(exists).await;
        let work =
            async move || run(name).await.map(|()| _ = Arc::clone(&shared));
        let (id, [a, b, c, d]) =
            (release.disk_id(), [(); 4].map(|()| work.clone()));
        _ = registry.import(DiskSpec::ramdisk(), a).await;
        _ = registry
            .destroy_dataset(
                id,
                DatasetName::DEBUG,
                Duration::ZERO,
                async move |_| b().await,
            )
            .await;
        _ = release.export_unaudited(async move |_| c().await).await;
        _ = release
            .relinquished()
            .await
            .unwrap()
            .export(async move |_| d().await)
            .await;
    }
    fn spawn_with_captures(
        registry: Registry,
        release: Release,
        zfs: Arc<String>,
    ) {
        spawned(async move { with_captures(registry, release, &zfs).await });
    }

    async fn run(_: &str) -> io::Result<()> {
        Ok(())
    }
}
