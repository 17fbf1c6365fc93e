//! Appenders that share a file never tear each other's records.

use std::fs::{self, File};
use std::io::Write;

use disk_lease::Lease;
use tokio::io::AsyncWriteExt;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Appender {
    Std,
    Tokio,
    Async,
    Blocking,
}

/// Starts appending `count` copies of `record`, with one `write_all` for each.
async fn start(
    (rig, lease): (&Rig, &Lease),
    appender: Appender,
    record: Vec<u8>,
    count: usize,
) -> anyhow::Result<JoinHandle<TestResult>> {
    fn blocking(
        mut file: impl Write + Send + 'static,
        record: Vec<u8>,
        count: usize,
    ) -> JoinHandle<TestResult> {
        spawn_blocking(move || {
            Ok((0..count).try_for_each(|_| file.write_all(&record))?)
        })
    }
    fn awaiting(
        mut file: impl AsyncWriteExt + Unpin + Send + 'static,
        record: Vec<u8>,
        count: usize,
    ) -> JoinHandle<TestResult> {
        tokio::spawn(async move {
            for _ in 0..count {
                file.write_all(&record).await?;
            }
            Ok(file.flush().await?)
        })
    }
    let (log, real) = (path(lease, "log"), rig.dir.join("log"));
    let open = || File::options().append(true).open(&real);
    Ok(match appender {
        Appender::Std => blocking(open()?, record, count),
        Appender::Tokio => {
            awaiting(tokio::fs::File::from_std(open()?), record, count)
        }
        Appender::Async => {
            awaiting(log.append().await?.into_owned()?, record, count)
        }
        Appender::Blocking => {
            blocking(log.blocking().append()?.into_owned()?, record, count)
        }
    })
}

async fn assert_no_record_is_torn(len: usize, count: usize) -> TestResult {
    use Appender::*;
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    for pair in [
        [Std, Tokio],
        [Async, Async],
        [Async, Std],
        [Async, Blocking],
        [Blocking, Blocking],
        [Blocking, Std],
    ] {
        fs::write(rig.dir.join("log"), "")?;
        let records = [vec![b'a'; len], vec![b'b'; len]];
        let mut tasks = Vec::new();
        for (appender, record) in pair.into_iter().zip(records.clone()) {
            tasks.push(start((&rig, &lease), appender, record, count).await?);
        }
        for task in tasks {
            soon(task).await??;
        }
        rig.registry().flush().await;

        let log = fs::read(rig.dir.join("log"))?;
        assert_eq!(log.len(), 2 * count * len, "{pair:?}");
        for record in records {
            let whole = log.chunks(len).filter(|found| **found == record);
            assert_eq!(whole.count(), count, "{pair:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn lines_are_not_torn() -> TestResult {
    assert_no_record_is_torn(1_000, 3_000).await
}

#[tokio::test]
async fn records_of_256_kib_are_not_torn() -> TestResult {
    assert_no_record_is_torn(256 << 10, 20).await
}

#[tokio::test]
async fn an_append_is_accepted_whole_however_full_the_buffer() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let mut ours = path(&lease, "ours").append().await?;
    let mut control = tokio::fs::File::create(rig.dir.join("control")).await?;
    let bytes = pattern(2 << 20);
    for len in [1, 300_000, 300_000, 7, 2 << 20, 1, 2 << 20, 100_000] {
        assert_eq!(control.write(&bytes[..len]).await?, len);
        assert_eq!(ours.write(&bytes[..len]).await?, len);
    }
    control.flush().await?;
    ours.flush().await?;
    assert!(
        fs::read(rig.dir.join("ours"))? == fs::read(rig.dir.join("control"))?
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn a_fence_keeps_each_accepted_record_and_no_other() -> TestResult {
    const LEN: usize = 500;
    for round in 0..30 {
        let rig = Rig::new().await;
        let mut writers = Vec::new();
        for name in 0..3 {
            let lease = rig.lease("test");
            let mut log = path(&lease, "log").append().await?.into_owned()?;
            writers.push(tokio::spawn(async move {
                let mut accepted = 0;
                while log.write_all(&[name; LEN]).await.is_ok() {
                    accepted += 1;
                }
                accepted
            }));
        }
        let len = || rig.dir.join("log").metadata().unwrap().len();
        until(|| len() > round * 10_000).await;
        let release = rig.expunge().await;
        release.fence();
        drop(proof(&release).await);

        let log = fs::read(rig.dir.join("log"))?;
        for (name, writer) in (0..).zip(writers) {
            let whole = log.chunks(LEN).filter(|found| *found == [name; LEN]);
            assert_eq!(whole.count(), soon(writer).await?);
        }
    }
    Ok(())
}
