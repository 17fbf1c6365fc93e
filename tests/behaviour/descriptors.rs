//! The count, checked against this process's table of descriptors.

use futures::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

fn open_on_sled(rig: &Rig) -> usize {
    let entries = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    let targets = entries.filter_map(|entry| entry.path().read_link().ok());
    targets.filter(|target| target.starts_with(rig.sled.root())).count()
}

#[tokio::test]
async fn a_dropped_file_is_closed_before_the_proof() -> TestResult {
    let rig = Rig::new().await;
    for _ in 0..200 {
        let lease = rig.lease("test");
        let mut file = path(&lease, "file").create().await?;
        assert_eq!(open_on_sled(&rig), 1);
        file.write_all(b"bytes").await?;
        drop((file, path(&lease, "staged").stage().await?));
        start_and_cancel(path(&lease, "file").open());
        lease.release();

        drop(proof(&rig.expunge().await).await);
        assert_eq!(open_on_sled(&rig), 0);
        assert_eq!(names_in(&rig.dir), ["file"]);
        rig.sled.restore(rig.id).await;
    }
    Ok(())
}

#[tokio::test]
async fn an_idle_dataset_has_nothing_open_and_can_be_remade() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (root, file) = (path(&lease, ""), path(&lease, "file"));
    file.replace(pattern(1 << 20)).await?;
    file.copy(&root.join("copy")?).await?;
    let mut reader = file.open().await?;
    reader.read_exact(&mut [0; 50_000]).await?;
    reader.close().await?;
    let _listing = root.walk().await?;
    assert_eq!(open_on_sled(&rig), 0);

    std::fs::rename(&rig.dir, rig.dir.with_file_name("old"))?;
    std::fs::create_dir(&rig.dir)?;
    file.write("new").await?;
    assert_eq!(rig.real("file"), "new");
    Ok(())
}

#[tokio::test]
async fn a_fence_closes_files_that_nobody_polls() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let file = path(&lease, "file");
    let _files = try_join_all((0..30).map(|_| file.create())).await?;
    assert_eq!(open_on_sled(&rig), 30);
    let release = rig.expunge().await;
    release.fence();
    drop(proof(&release).await);
    assert_eq!(open_on_sled(&rig), 0);
    Ok(())
}

#[tokio::test]
async fn a_dropped_file_is_closed_before_whatever_could_tell() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (file, debug) = (path(&lease, "file"), lease.disk().dataset(DEBUG)?);
    let read_and_drop = async || {
        file.write(pattern(1 << 20)).await.unwrap();
        let mut reader = file.open().await.unwrap();
        for _ in 0..20 {
            reader.read_exact(&mut [0; 5_000]).await.unwrap();
        }
    };
    let list_ours =
        || lease.disk().command("sh").args(["-c", "ls -l /proc/$PPID/fd; :"]);
    for _ in 0..100 {
        read_and_drop().await;
        file.remove_file().await?;
        assert_eq!(open_on_sled(&rig), 0);
        read_and_drop().await;
        file.blocking().remove_file()?;
        assert_eq!(open_on_sled(&rig), 0);
    }
    for _ in 0..5 {
        for command in
            [list_ours().leased_arg(&file), list_ours().dataset_arg(&debug)]
        {
            read_and_drop().await;
            let listed = String::from_utf8(command.output().await?.stdout)?;
            assert!(listed.contains("pipe:"), "{listed}");
            assert!(!listed.contains(rig.dir.as_str()), "{listed}");
        }
    }
    Ok(())
}
