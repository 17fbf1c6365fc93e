//! Accepted bytes get written, ahead of whatever comes later.

use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

#[tokio::test]
async fn a_dropped_files_bytes_come_before_each_later_call() -> TestResult {
    let rig = Rig::new().await;
    let (lease, second) = (rig.lease("writer"), rig.lease("reader"));
    let (later, moved) = (path(&second, "dir/file"), path(&second, "moved"));
    let dir = later.parent().unwrap();
    dir.create_dir().await?;
    let bytes = pattern(500_000);
    let len = bytes.len() as u64;
    let write_and_drop = async || {
        let mut file = path(&lease, "dir/file").create().await.unwrap();
        file.write_all(&bytes).await.unwrap();
    };
    for _ in 0..10 {
        write_and_drop().await;
        assert!(later.read().await? == bytes);
        write_and_drop().await;
        assert!(later.blocking().read()? == bytes);
        write_and_drop().await;
        assert_eq!(later.metadata().await?.len(), len);
        write_and_drop().await;
        let entry = dir.read_dir().await?.next().unwrap()?;
        assert_eq!(entry.metadata().len(), len);
        write_and_drop().await;
        assert_eq!(later.copy(&moved).await?, len);
        write_and_drop().await;
        later.write("short").await?;
        rig.registry().flush().await;
        assert_eq!(rig.real("dir/file"), "short");
        write_and_drop().await;
        later.rename(&moved).await?;
        assert!(std::fs::read(rig.dir.join("moved"))? == bytes);
        write_and_drop().await;
        dir.rename(&path(&second, "away")).await?;
        assert!(std::fs::read(rig.dir.join("away/file"))? == bytes);
        std::fs::rename(rig.dir.join("away"), rig.dir.join("dir"))?;
    }
    Ok(())
}

#[tokio::test]
async fn bytes_follow_their_file_through_renames_and_handles() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let blocking = |name| path(&lease, name).blocking();
    blocking("dir").create_dir()?;
    let mut first = path(&lease, "dir/a").append().await?;
    let mut second = path(&lease, "dir/a").append().await?;

    let stall = rig.stall().await;
    first.write_all(b"1").await?;
    second.write_all(b"2").await?;
    first.write_all(b"3").await?;
    assert_eq!(rig.real("dir/a"), "");
    stall.end_soon();
    blocking("dir/a").rename(&blocking("dir/b"))?;
    assert_eq!(rig.real("dir/b"), "123");

    // The bytes are still queued when the next call begins.
    let mut write_slowly = async |bytes| {
        let stall = rig.stall().await;
        first.write_all(bytes).await.unwrap();
        stall.end_soon();
    };
    write_slowly(b"4").await;
    assert_eq!(blocking("dir/b").read()?, b"1234");
    write_slowly(b"5").await;
    assert_eq!(blocking("dir/b").metadata()?.len(), 5);
    write_slowly(b"6").await;
    let cat = lease.disk().blocking().command("cat");
    assert_eq!(cat.leased_arg(&blocking("dir/b")).output()?.stdout, b"123456");
    write_slowly(b"7").await;
    std::io::Write::write_all(&mut blocking("dir/b").append()?, b"8")?;
    assert_eq!(rig.real("dir/b"), "12345678");
    Ok(())
}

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
async fn work_in_flight_is_named_and_ends_before_the_proof() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let mut file = path(&lease, "dropped").create().await?;
    let mut staged = path(&lease, "committed").stage().await?;
    let stall = rig.stall().await;
    file.write_all(b"accepted").await?;
    drop(file);
    staged.write_all(b"staged").await?;
    start_and_cancel(staged.commit());
    start_and_cancel(path(&lease, "cancelled").write("started"));
    drop(path(&lease, "unpolled").write("never started"));
    lease.release();

    let release = rig.expunge().await;
    let [holder] = &rig.holders()[..] else { panic!("one holder") };
    let mut parts: Vec<_> = holder.split(", ").collect();
    parts.sort();
    let expected =
        ["file committed", "file dropped", "test: released", "write cancelled"];
    assert_eq!(parts, expected);
    drop(stall);
    drop(proof(&release).await);
    let names = names_in(&rig.dir);
    assert_eq!(names, ["cancelled", "committed", "dropped"]);
    let contents: Vec<_> = names.iter().map(|name| rig.real(name)).collect();
    assert_eq!(contents, ["started", "staged", "accepted"]);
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
async fn the_owner_can_await_all_accepted_work() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let mut kept = path(&lease, "kept").create().await?;
    let discarded = path(&lease, "discarded").stage().await?;
    let stall = rig.stall().await;
    kept.write_all(b"kept").await?;
    drop(discarded);
    start_and_cancel(path(&lease, "large").replace(pattern(1 << 20)));

    let mut flush = Box::pin(rig.registry().flush());
    assert!((&mut flush).now_or_never().is_none());
    drop(stall);
    soon(flush).await;
    assert_eq!(names_in(&rig.dir), ["kept", "large"]);
    assert_eq!(rig.real("kept"), "kept");
    assert_eq!(rig.holders(), ["test: lease, file kept"]);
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
        assert_eq!(kind(open.await), disk_lease::ErrorKind::Fenced);
    }
    assert_eq!(kind(copy.await), disk_lease::ErrorKind::Fenced);
    drop(proof(&release).await);
    assert_eq!(names_in(&rig.dir), ["old", "source"]);
    assert_eq!(rig.real("old"), "old");
    Ok(())
}
