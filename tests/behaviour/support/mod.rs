//! What the topics share.

mod log;
mod owner;
mod rerun;
mod rig;
#[path = "../../support/underway.rs"]
mod underway;

use std::fmt::Debug;
use std::time::{Duration, Instant};
use std::{fs, io};

use camino::Utf8Path;
use disk_lease::{
    DatasetName, Error, ErrorKind, Holder, Lease, LeasedPath, ProcessUse,
    Release, ReleaseError, Relinquished, Wait,
};
use futures::FutureExt;

pub use owner::{
    Owner, id, m2, pool, start_destroy, start_import, u2, u2_with,
};
pub use rerun::{passed_alone, passed_as_nobody};
pub use rig::{NO_ROOM, Rig};
pub use underway::{Ending, Underway};

pub type TestResult = anyhow::Result<()>;

pub const DEBUG: DatasetName = DatasetName::DEBUG;
pub const ZONE: DatasetName = DatasetName::ZONE;

/// Turns a hang into a failure. No passing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A path in the debug dataset.
pub fn path<'l>(lease: &'l Lease, path: &str) -> LeasedPath<'l> {
    lease.disk().dataset(DEBUG).unwrap().join(path).unwrap()
}

/// The library's error, even if it came through `Read` or `Write`.
#[track_caller]
pub fn error<T: Debug>(result: Result<T, impl Into<io::Error>>) -> Error {
    let error = result.map_err(Into::into).unwrap_err();
    Error::from_io(&error).expect("the error is the library's").clone()
}

#[track_caller]
pub fn kind<T: Debug>(result: Result<T, impl Into<io::Error>>) -> ErrorKind {
    error(result).kind()
}

/// Waits for something that another thread or process is about to do.
pub async fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("the future hung")
}

pub async fn proof(release: &Release) -> Relinquished {
    release.relinquished_within(PATIENCE).await.unwrap()
}

/// What a release says now, or `None` if it is still waiting.
pub fn outcome(
    release: &Release,
) -> Option<Result<Relinquished, ReleaseError>> {
    release.relinquished().now_or_never()
}

pub fn is_relinquished(release: &Release) -> bool {
    outcome(release).map(Result::unwrap).is_some()
}

/// Who delays a release, which must indeed be delayed.
#[track_caller]
pub fn held_by(release: &Release) -> Vec<String> {
    assert!(!is_relinquished(release));
    describe(&release.blockers().holders)
}

/// Each holder, without the parts that differ from run to run.
pub fn describe(holders: &[Holder]) -> Vec<String> {
    let describe = |holder: &Holder| match holder {
        Holder::Lease {
            consumer, released, open_files, operations, ..
        } => {
            let state = if *released { "released" } else { "lease" };
            let mut text = format!("{consumer}: {state}");
            for file in open_files {
                text += &format!(", file {}", file.relative_path());
            }
            for operation in operations {
                let path = operation.location.relative_path();
                text += &format!(", {} {path}", operation.action);
            }
            text
        }
        Holder::Claim { consumer, key, .. } => {
            format!("{consumer}: claim {key}")
        }
        Holder::Command { consumer, program, .. } => {
            format!("{consumer}: command {program}")
        }
        other => other.to_string(),
    };
    holders.iter().map(describe).collect()
}

/// The names in a real directory, in order.
pub fn names_in(dir: &Utf8Path) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    let mut names: Vec<_> =
        entries.map(|e| e.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

/// Bytes in which a misplaced piece shows.
pub fn pattern(len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).collect();
    let mut bytes = period.repeat(len / period.len() + 1);
    bytes.truncate(len);
    bytes
}

/// Polls an operation once, and checks that it has to wait.
#[track_caller]
pub fn start(operation: &mut (impl Future + Unpin)) {
    let outcome = tokio::task::coop::unconstrained(operation).now_or_never();
    assert!(outcome.is_none(), "it did not wait");
}

/// Polls an operation once, which starts it, and then drops it.
pub fn start_and_cancel(operation: impl Future) {
    drop(tokio::task::coop::unconstrained(operation).now_or_never());
}

/// Waits until the audit reports exactly these holders.
pub async fn audit_finds(release: &Release, holders: &[Holder]) {
    until(|| {
        assert!(!is_relinquished(release), "the audit missed {holders:?}");
        release.blockers().holders == holders
    })
    .await;
}

/// Waits until the audit fails with this in its message.
pub async fn audit_fails(release: &Release, cause: &str) {
    until(|| {
        assert!(!is_relinquished(release), "a failed audit gave a proof");
        matches!(&release.blockers().waiting_for[..],
            [Wait::AuditFailed { error }] if error.contains(cause))
    })
    .await;
}

pub fn process(pid: u32, command: &str, uses: &[ProcessUse]) -> Holder {
    Holder::Process { pid, command: Some(command.into()), uses: uses.into() }
}
