//! An operation that is cancelled still runs, ahead of later ones. One that is refused
//! changes nothing.

use disk_lease::ErrorKind;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use crate::support::*;

#[tokio::test]
async fn cancelled_operations_run_in_order() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let at = |name| path(&lease, name);
    let (large, renamed) = (pattern(1 << 20), at("new/b"));
    for round in 0..20 {
        let stall = rig.stall().await;
        start_and_cancel(at("old").create_dir());
        start_and_cancel(at("old/a").write(&large));
        start_and_cancel(at("old/a").write("overtaken"));
        start_and_cancel(at("old/a").replace("last"));
        start_and_cancel(at("old/a").rename(&at("old/b")));
        start_and_cancel(at("old").rename(&at("new")));
        drop(stall);
        let content = match round % 2 {
            0 => renamed.read().await?,
            _ => renamed.blocking().read()?,
        };
        assert_eq!(content, b"last");

        start_and_cancel(renamed.write(&large));
        renamed.blocking().write("after")?;
        rig.registry().flush().await;
        assert_eq!(rig.real("new/b"), "after");
        start_and_cancel(at("new/c").write(&large));
        at("new").remove_dir_all().await?;
        assert!(names_in(&rig.dir).is_empty());
    }
    assert!(rig.log.find("an abandoned operation failed").is_empty());
    Ok(())
}

#[tokio::test]
async fn no_cancelled_write_lands_after_the_proof() -> TestResult {
    let rig = Rig::new().await;
    for round in 0..300 {
        let (lease, text) = (rig.lease("test"), round.to_string());
        start_and_cancel(path(&lease, "file").write(&text));
        lease.release();
        drop(proof(&rig.expunge().await).await);
        assert_eq!(rig.real("file"), text);
        rig.sled.restore(rig.id).await;
    }
    Ok(())
}

#[tokio::test]
async fn a_cancelled_read_loses_nothing_and_misses_no_write() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let path = path(&lease, "file");
    path.write("old").await?;
    let (mut reader, mut text) = (path.open().await?, String::new());
    let stall = rig.stall().await;
    start_and_cancel(reader.read_u8());
    drop(stall);
    rig.registry().flush().await;

    path.write("new").await?;
    reader.read_to_string(&mut text).await?;
    assert_eq!(text, "new");
    Ok(())
}

#[tokio::test]
async fn a_files_write_lands_after_a_cancelled_one_on_its_path() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let path = path(&lease, "file");
    for _ in 0..50 {
        let mut file = path.create().await?;
        start_and_cancel(path.write("early"));
        file.write_all(b"LATER").await?;
        file.sync_all().await?;
        rig.registry().flush().await;
        assert_eq!(rig.real("file"), "LATER");

        let mut file = path.blocking().create()?;
        start_and_cancel(path.write("early"));
        std::io::Write::write_all(&mut file, b"LATER")?;
        rig.registry().flush().await;
        assert_eq!(rig.real("file"), "LATER");
    }
    Ok(())
}

#[tokio::test]
async fn an_open_that_a_fence_refuses_has_changed_nothing() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    path(&lease, "old").write("old").await?;
    path(&lease, "source").write("source").await?;
    let stall = rig.stall().await;
    let mut opens = [
        path(&lease, "old").create(),
        path(&lease, "new").create_new(),
        path(&lease, "log").append(),
    ];
    opens.iter_mut().for_each(start);
    let mut copy = path(&lease, "source").copy(&path(&lease, "old"));
    start(&mut copy);
    let release = rig.expunge().await;
    release.fence();
    drop(stall);
    for open in opens {
        assert_eq!(kind(open.await), ErrorKind::Fenced);
    }
    assert_eq!(kind(copy.await), ErrorKind::Fenced);
    drop(proof(&release).await);
    assert_eq!(names_in(&rig.dir), ["old", "source"]);
    assert_eq!(rig.real("old"), "old");
    Ok(())
}

#[tokio::test]
async fn a_cancelled_write_comes_before_a_blocking_files_calls() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let mut file = path(&lease, "log").blocking().create()?;
    let start_slow_write = async || {
        let stall = rig.stall().await;
        start_and_cancel(path(&lease, "log").write("early"));
        stall.end_soon();
    };
    start_slow_write().await;
    assert_eq!(std::io::read_to_string(&mut file)?, "early");
    start_slow_write().await;
    std::io::Write::write_all(&mut file, b" LATER")?;
    rig.registry().flush().await;
    assert_eq!(rig.real("log"), "early LATER");
    Ok(())
}

#[tokio::test]
async fn a_cancelled_seek_or_truncation_comes_before_a_later_write()
-> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let mut file = path(&lease, "file").create().await?;
    file.write_all(b"0123456789").await?;
    file.flush().await?;
    let stall = rig.stall().await;
    start_and_cancel(file.set_len(4));
    file.write_all(b"a").await?;
    start_and_cancel(file.seek(std::io::SeekFrom::End(-2)));
    drop(stall);
    file.write_all(b"b").await?;
    file.close().await?;
    assert_eq!(rig.real("file"), "0123\0\0\0\0\0ba");
    Ok(())
}

#[tokio::test]
async fn a_cancelled_seek_is_finished_in_blocking_mode() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    path(&lease, "file").write("0123456789").await?;
    let mut file = path(&lease, "file").open().await?;
    let stall = rig.stall().await;
    start_and_cancel(file.seek(std::io::SeekFrom::End(-2)));
    stall.end_soon();
    assert_eq!(std::io::Seek::stream_position(&mut file.into_blocking())?, 8);
    Ok(())
}

#[tokio::test]
async fn a_read_that_was_cancelled_at_the_end_misses_no_write() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let mut writer = path(&lease, "file").create().await?;
    let mut reader = path(&lease, "file").open().await?;
    // The read finds the end, is polled late, and is then given up.
    for _ in 0..2 {
        let stall = rig.stall().await;
        start_and_cancel(reader.read_u8());
        drop(stall);
        rig.registry().flush().await;
    }
    writer.write_u8(7).await?;
    assert_eq!(reader.read_u8().await?, 7);
    Ok(())
}

/// A read starts again only once for a write, so that a busy writer cannot
/// starve it. A write to some other file must not use that up.
#[tokio::test]
async fn writes_to_other_files_do_not_make_a_cancelled_read_stale() -> TestResult
{
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let mut writer = path(&lease, "file").create().await?;
    let mut reader = path(&lease, "file").open().await?;
    let stall = rig.stall().await;
    start_and_cancel(reader.read_u8());
    for n in 0..1_000 {
        let other = path(&lease, &n.to_string()).blocking();
        // The stall's own writes are in another dataset, so this does not wait.
        other.write("other")?;
    }
    start_and_cancel(reader.read_u8());
    drop(stall);
    rig.registry().flush().await;
    writer.write_u8(7).await?;
    assert_eq!(reader.read_u8().await?, 7);
    Ok(())
}
