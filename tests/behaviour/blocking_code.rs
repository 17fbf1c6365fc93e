//! Handing paths and files to blocking code.

use std::io::{Read, Write};
use std::sync::mpsc;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::support::*;

#[tokio::test]
async fn zip_writes_and_reads_an_archive() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let bundle = path(&lease, "bundle.zip");
    let written = bundle.spawn_blocking(|path| -> TestResult {
        let mut zip = ZipWriter::new(path.stage()?);
        for n in 0..20 {
            let method =
                [CompressionMethod::Stored, CompressionMethod::Deflated][n % 2];
            let options = SimpleFileOptions::default();
            zip.start_file(n, options.compression_method(method))?;
            zip.write_all(&pattern(n * 5_000))?;
        }
        Ok(zip.finish()?.commit()?)
    });
    written.await??;

    fn check(file: impl Read + std::io::Seek) -> TestResult {
        let mut zip = ZipArchive::new(file)?;
        for n in (0..20).rev() {
            let mut bytes = Vec::new();
            zip.by_name(&n.to_string())?.read_to_end(&mut bytes)?;
            assert!(bytes == pattern(n * 5_000), "{n}");
        }
        Ok(())
    }
    check(std::fs::File::open(rig.dir.join("bundle.zip"))?)?;
    bundle.open().await?.spawn_blocking(|file| check(file)).await?
}

#[tokio::test]
async fn tar_and_flate2_write_and_read_an_archive() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    path(&lease, "log").write(pattern(200_000)).await?;
    let unpacked = lease.disk().spawn_blocking(|disk| {
        let debug = disk.dataset(DEBUG)?;
        let (log, archive) = (debug.join("log")?, debug.join("log.tar.gz")?);
        let gz = GzEncoder::new(archive.create()?, Compression::fast());
        let (mut tar, mut header) =
            (tar::Builder::new(gz), tar::Header::new_gnu());
        let log = log.open()?;
        header.set_metadata(&log.std_metadata()?);
        tar.append_data(&mut header, "log", log)?;
        tar.into_inner()?.finish()?.close()?;

        let mut tar = tar::Archive::new(GzDecoder::new(archive.open()?));
        let mut bytes = Vec::new();
        tar.entries()?.next().unwrap()?.read_to_end(&mut bytes)?;
        anyhow::Ok(bytes)
    });
    assert!(unpacked.await?? == pattern(200_000));
    Ok(())
}

#[tokio::test]
async fn a_file_keeps_its_position_when_handed_over() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (path, bytes) = (path(&lease, "file"), pattern(100_000));
    let mut file = path.create().await?;
    file.write_all(&bytes[..10]).await?;
    let rest = bytes[10..].to_vec();
    file.spawn_blocking(move |mut file| file.write_all(&rest)).await??;

    let mut file = path.open().await?;
    for _ in 0..20 {
        file.read_exact(&mut [0; 1_000]).await?;
    }
    let rest = file.spawn_blocking(|mut file| {
        let mut rest = Vec::new();
        file.read_to_end(&mut rest).map(|_| rest)
    });
    assert!(rest.await?? == bytes[20_000..]);
    assert_eq!(rig.holders(), ["test: lease"]);
    Ok(())
}

#[tokio::test]
async fn a_closure_hands_a_file_back_at_its_position() -> TestResult {
    let rig = Rig::new().await;
    let task = path(&rig.lease("test"), "file").spawn_blocking(|path| {
        let mut file = path.create()?;
        for _ in 0..100 {
            file.write_all(b"a")?;
        }
        anyhow::Ok(file.into_owned()?.into_async())
    });
    let mut file = task.await??;
    assert_eq!(rig.holders(), ["test: lease, file file"]);
    file.write_all(b"b").await?;
    file.flush().await?;
    assert_eq!(rig.real("file"), "a".repeat(100) + "b");
    Ok(())
}

#[tokio::test]
async fn an_abandoned_closure_holds_the_disk_until_it_ends() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (unpark, parked) = mpsc::channel();
    drop(path(&lease, "file").spawn_blocking(move |path| {
        parked.recv().unwrap();
        path.write("late")
    }));
    lease.release();
    let release = rig.expunge().await;
    assert_eq!(held_by(&release), ["test: lease"]);
    unpark.send(())?;
    drop(proof(&release).await);
    assert_eq!(rig.real("file"), "late");
    Ok(())
}

#[tokio::test]
async fn a_closures_panic_reaches_its_caller_and_frees_the_disk() {
    let rig = Rig::new().await;
    let task = rig.lease("test").disk().spawn_blocking(|disk| {
        let _file = disk.dataset(DEBUG).unwrap().root().tempfile().unwrap();
        std::panic::resume_unwind(Box::new(7_u8))
    });
    let panic = tokio::spawn(task).await.unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref(), Some(&7_u8));
    assert!(is_relinquished(&rig.expunge().await));
}

#[tokio::test]
async fn a_closure_can_reach_the_runtime() -> TestResult {
    let rig = Rig::new().await;
    let spawn = || tokio::spawn(async { 7 });
    let task = rig.lease("test").disk().spawn_blocking(move |_| spawn());
    assert_eq!(task.await?.await?, 7);
    Ok(())
}

#[tokio::test]
async fn a_blocking_file_has_no_buffer() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let real = rig.dir.join("file");
    let check = |file: &mut dyn Write| -> TestResult {
        for count in 1..=2_000 {
            file.write_all(b"x")?;
            assert_eq!(real.metadata()?.len(), count);
        }
        Ok(())
    };
    check(&mut std::fs::File::create(&real)?)?;
    check(&mut path(&lease, "file").blocking().create()?)?;

    let check = |file: &mut dyn Read| -> TestResult {
        for byte in 0..100 {
            let mut found = [0];
            std::fs::write(&real, [byte; 100])?;
            file.read_exact(&mut found)?;
            assert_eq!(found, [byte]);
        }
        Ok(())
    };
    check(&mut std::fs::File::open(&real)?)?;
    check(&mut path(&lease, "file").blocking().open()?)
}

#[tokio::test]
async fn a_file_changes_mode_at_its_position() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let mut file = path(&lease, "file").create().await?;
    file.write_all(b"async ").await?;
    let mut file = file.into_blocking();
    file.write_all(b"blocking")?;
    assert_eq!(rig.real("file"), "async blocking");

    let mut file = path(&lease, "file").open().await?.into_owned()?;
    file.read_exact(&mut [0; 6]).await?;
    assert_eq!(std::io::read_to_string(file.into_blocking())?, "blocking");
    Ok(())
}
