//! Failures that nobody is left to hear.

use slog::Level;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};

use crate::support::*;

#[tokio::test]
async fn a_dropped_files_failure_is_logged_and_ends_its_writes() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let mut file = path(&lease, "file").create().await?;
    let mut healthy = path(&lease, "file").append().await?;
    let place = file.location().to_string();
    let stall = rig.stall().await;
    file.write_all(b"before").await?;
    file.seek(NO_ROOM).await?;
    file.write_all(b"fails").await?;
    file.rewind().await?;
    file.write_all(b"AFTER").await?;
    healthy.write_all(b"!").await?;
    drop((file, stall));
    healthy.close().await?;
    lease.release();

    proof(&rig.expunge().await).await;
    assert_eq!(rig.real("file"), "before!");
    let mut logged = rig.log.find("accepted bytes were not written");
    logged.retain(|entry| entry.values["error"].contains(&place));
    let [entry] = &logged[..] else { panic!("{logged:?}") };
    assert_eq!(entry.level, Level::Error);
    assert_eq!(entry.values["disk"], rig.id.to_string());
    Ok(())
}

#[tokio::test]
async fn only_an_abandoned_operations_failure_is_logged() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let file = path(&lease, "missing/file");
    let heard = error(file.write("x").await);
    let stall = rig.stall().await;
    start_and_cancel(file.write("x"));
    drop(stall);
    rig.registry().flush().await;

    let logged = rig.log.find("an abandoned operation failed");
    let [entry] = &logged[..] else { panic!("{logged:?}") };
    assert_eq!(entry.level, Level::Warning);
    assert_eq!(entry.values["error"], heard.to_string());
    Ok(())
}
