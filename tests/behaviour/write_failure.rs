//! Failures that nobody is left to hear.

use disk_lease::Audit;
use disk_lease::testing::TestSled;
use futures::FutureExt;
use slog::Level;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use crate::support::*;

#[tokio::test]
async fn a_dropped_files_failure_is_logged_and_spares_other_files() -> TestResult
{
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let mut file = path(&lease, "file").create().await?;
    let mut healthy = path(&lease, "file").append().await?;
    let place = file.location().to_string();
    file.write_all(b"before").await?;
    file.flush().await?;
    let stall = rig.stall().await;
    file.seek(NO_ROOM).await?;
    file.write_all(b"fails").await?;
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
async fn an_unheard_failure_refuses_the_next_rename_once() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (new, whole) = (path(&lease, "new"), path(&lease, "whole"));
    for round in 0..20 {
        whole.write("whole").await?;
        new.write("half").await?;
        // However many writes failed, one rename is refused.
        for _ in 0..3 {
            let mut file = new.open_read_write().await?;
            file.seek(NO_ROOM).await?;
            file.write_all(b"lost").await?;
        }
        // A rename that is cancelled has told nobody either.
        let stall = rig.stall().await;
        start_and_cancel(new.rename(&whole));
        drop(stall);
        let refused = match round % 2 {
            0 => error(new.rename(&whole).await),
            _ => error(new.blocking().rename(&whole.blocking())),
        };
        assert!(refused.raw_os_error().is_some(), "{refused}");
        assert!(refused.to_string().contains("cannot write"), "{refused}");
        assert_eq!(rig.real("whole"), "whole");
        new.rename(&whole).await?;
        assert_eq!(rig.real("whole"), "half");
    }
    Ok(())
}

#[tokio::test]
async fn a_failure_that_the_next_write_reports_refuses_no_rename() -> TestResult
{
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let mut file = path(&lease, "ours").create().await?;
    file.seek(NO_ROOM).await?;
    file.write_all(b"accepted").await?;
    assert!(error(file.write_all(b"refused").await).raw_os_error().is_some());
    Ok(path(&lease, "ours").rename(&path(&lease, "moved")).await?)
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
async fn a_failure_follows_its_file_and_spares_its_directory() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let at = |name| path(&lease, name);
    at("dir").create_dir().await?;
    let mut file = at("old").create().await?;
    at("old").rename(&at("dir/file")).await?;
    file.seek(NO_ROOM).await?;
    file.write_all(b"lost").await?;
    drop(file);

    at("dir").rename(&at("moved")).await?;
    let refused = error(at("moved/file").rename(&at("published")).await);
    assert!(refused.to_string().contains("] old"), "{refused}");
    Ok(())
}

#[tokio::test]
async fn a_log_drain_that_panics_hides_no_failure() -> TestResult {
    /// As a fused drain does, once its own disk is full.
    struct Panics;

    impl slog::Drain for Panics {
        type Ok = ();
        type Err = slog::Never;

        fn log(
            &self,
            record: &slog::Record,
            _: &slog::OwnedKVList,
        ) -> Result<(), slog::Never> {
            match record.level() {
                Level::Error => std::panic::resume_unwind(Box::new(())),
                _ => Ok(()),
            }
        }
    }

    // The rig sees to it that a write at `NO_ROOM` raises no fatal signal.
    let rig = Rig::new().await;
    std::fs::write(rig.dir.join("control"), "")?;
    let mut read_only = tokio::fs::File::open(rig.dir.join("control")).await?;
    read_only.write_all(b"accepted").await?;
    assert!(read_only.flush().await.is_err());

    let log = slog::Logger::root(Panics, slog::o!());
    let sled = TestSled::with_config(1, &log, |c| c.audit = Audit::Off).await;
    let id = sled.disk_ids()[0];
    let lease = sled.registry().consumer("test").lease(id)?;
    let mut file = path(&lease, "file").create().await?;
    file.seek(NO_ROOM).await?;
    file.write_all(b"accepted").await?;
    assert!(error(soon(file.flush()).await).raw_os_error().is_some());
    drop(file);
    lease.release();
    drop(proof(&sled.expunge(id).await).await);
    Ok(())
}

/// This can fail only where a file has no birth time, as on the portable path.
#[tokio::test]
async fn a_file_that_reuses_an_inode_does_not_inherit_a_failure() -> TestResult
{
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let at = |name: &str| path(&lease, name);
    for round in 0..30 {
        at("dir").create_dir_all().await?;
        at("dir/other").write("").await?;
        let mut file = at("dir/file").create().await?;
        file.seek(NO_ROOM).await?;
        file.write_all(b"lost").await?;
        drop(file);
        match round % 3 {
            0 => at("dir/file").replace("whole").await?,
            1 => at("dir/other").rename(&at("dir/file")).await?,
            _ => at("dir").remove_dir_all().await?,
        }
        for log in ["a.log", "b.log", "c.log"] {
            std::fs::write(rig.dir.join(log), "written by a zone")?;
            at(log).rename(&at(&format!("{log}.{round}"))).await?;
        }
    }
    Ok(())
}
