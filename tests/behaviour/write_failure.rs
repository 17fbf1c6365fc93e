//! Failures that nobody is left to hear.

use std::fs::FileTimes;
use std::time::SystemTime;

use futures::FutureExt;
use slog::Level;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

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

    drop(proof(&rig.expunge().await).await);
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

#[tokio::test]
async fn a_cancelled_copy_or_command_logs_its_failure() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (from, to) = (path(&lease, "from"), path(&lease, "missing/to"));
    from.write("bytes").await?;
    // A copy's caller is also told the path that was not at fault.
    let is_logged = |error: disk_lease::Error| {
        let (log, heard) = (&rig.log, error.to_string());
        move || {
            let logged = log.find("an abandoned operation failed");
            logged.iter().any(|entry| heard.ends_with(&entry.values["error"]))
        }
    };

    let copy_is_logged = is_logged(error(from.copy(&to).await));
    let stall = rig.stall().await;
    start_and_cancel(from.copy(&to));
    drop(stall);
    until(copy_is_logged).await;

    let run = || lease.disk().command("/no/such/program").output();
    let command_is_logged = is_logged(error(run().await));
    // The first poll may already hear the failure.
    while run().now_or_never().is_some() {}
    until(command_is_logged).await;
    Ok(())
}

#[tokio::test]
async fn closing_a_file_does_not_fail_its_earlier_work() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let path = path(&lease, "file");
    path.write(pattern(1 << 20)).await?;
    for _ in 0..30 {
        let mut file = path.open_read_write().await?;
        let stall = rig.stall().await;
        for _ in 0..10 {
            start_and_cancel(file.metadata());
        }
        start_and_cancel(file.read_u8());
        drop((file, stall));
        rig.registry().flush().await;
    }
    let failures = rig.log.find("an abandoned operation failed");
    assert!(failures.is_empty(), "{failures:?}");
    Ok(())
}

#[tokio::test]
async fn a_file_that_failed_unheard_is_not_renamed_into_place() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let at = |name| path(&lease, name);
    at("dir").create_dir().await?;
    at("whole").write("whole").await?;
    let fail_unheard = async || {
        let mut file = at("dir/new").create().await.unwrap();
        file.write_all(b"half").await.unwrap();
        file.seek(NO_ROOM).await.unwrap();
        file.write_all(b"lost").await.unwrap();
    };
    for has_settled in [false, true].repeat(10) {
        fail_unheard().await;
        if has_settled {
            rig.registry().flush().await;
            // A new time is not a new content.
            let times = FileTimes::new().set_modified(SystemTime::UNIX_EPOCH);
            at("dir/new").open().await?.set_times(times).await?;
        }
        for refused in [
            error(at("dir/new").rename(&at("whole")).await),
            error(at("dir/new").blocking().rename(&at("whole").blocking())),
            error(at("dir").rename(&at("published")).await),
        ] {
            assert!(refused.raw_os_error().is_some(), "{refused}");
            assert!(refused.to_string().contains("dir/new"), "{refused}");
        }
        assert_eq!(names_in(&rig.dir), ["dir", "whole"]);
        assert_eq!(rig.real("whole"), "whole");
    }
    Ok(())
}

#[tokio::test]
async fn a_file_that_failed_can_be_written_again_and_renamed() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let [new, source, to] = ["new", "source", "to"].map(|p| path(&lease, p));
    source.write("again").await?;
    for way in 0..5 {
        let mut file = new.create().await?;
        file.seek(NO_ROOM).await?;
        file.write_all(b"lost").await?;
        drop(file);
        match way {
            0 => new.write("again").await?,
            1 => new.replace("again").await?,
            2 => new.create().await?.write_all(b"again").await?,
            3 => _ = source.copy(&new).await?,
            _ => {
                new.remove_file().await?;
                new.append().await?.write_all(b"again").await?;
            }
        }
        new.rename(&to).await?;
        assert_eq!(rig.real("to"), "again");
    }
    Ok(())
}

#[tokio::test]
async fn a_failed_file_stops_the_directory_that_it_is_now_in() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let at = |name| path(&lease, name);
    at("old").create_dir().await?;
    at("new/deep").create_dir_all().await?;
    let mut file = at("old/file").create().await?;
    at("old/file").rename(&at("new/deep/file")).await?;
    file.seek(NO_ROOM).await?;
    file.write_all(b"lost").await?;
    drop(file);

    let refused = error(at("new").rename(&at("published")).await);
    assert!(refused.to_string().contains("old/file"), "{refused}");
    at("old").rename(&at("empty")).await?;
    assert_eq!(names_in(&rig.dir), ["empty", "new"]);
    Ok(())
}
