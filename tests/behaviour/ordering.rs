//! Accepted bytes get written, ahead of whatever comes later.

use futures::FutureExt;
use tokio::io::AsyncWriteExt;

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
    assert_eq!(rig.real("dir/a"), "");
    stall.end_soon();
    blocking("dir/a").rename(&blocking("dir/b"))?;
    assert_eq!(rig.real("dir/b"), "12");
    first.write_all(b"3").await?;
    first.flush().await?;

    // The bytes are still queued when the next call begins.
    let mut write_slowly = async |bytes| {
        first.flush().await.unwrap();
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
async fn accepted_bytes_arrive_with_no_further_call() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let mut file = path(&lease, "file").create().await?;
    for written in ["x", "xx", "xxx"] {
        file.write_all(b"x").await?;
        until(|| rig.real("file") == written).await;
    }
    Ok(())
}
