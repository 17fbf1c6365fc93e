//! A range of a file as a response body.

use std::io;

use disk_lease::ErrorKind;
use futures::{StreamExt, TryStreamExt};
use tokio::io::AsyncWriteExt;

use crate::support::*;

const CHUNK: usize = 192 * 1024;

#[tokio::test]
async fn a_stream_gives_exactly_its_range() -> TestResult {
    let rig = Rig::new().await;
    let (lease, bytes) = (rig.lease("test"), pattern(5 * CHUNK + 7));
    path(&lease, "file").write(&bytes).await?;
    let edges = [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 3 * CHUNK, bytes.len()];
    for (start, end) in edges.iter().flat_map(|&s| edges.map(|e| (s, e))) {
        let file = path(&lease, "file").open().await?.into_owned()?;
        let stream = file.into_stream(start as u64..end as u64);
        let body: Vec<_> = stream.try_collect().await?;
        let expected = bytes.get(start..end).unwrap_or_default();
        assert!(body.concat() == expected, "{start}..{end}");
    }
    Ok(())
}

#[tokio::test]
async fn a_stream_has_the_bytes_that_its_file_accepted() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let mut file = path(&lease, "").tempfile().await?.into_owned()?;
    let stall = rig.stall().await;
    file.write_all(b"not flushed").await?;
    stall.end_soon();
    let body: Vec<_> = file.into_stream(4..11).try_collect().await?;
    assert_eq!(body.concat(), b"flushed");
    Ok(())
}

#[tokio::test]
async fn a_stream_of_a_file_that_is_too_short_ends_in_one_error() -> TestResult
{
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    path(&lease, "file").write(pattern(CHUNK + 1)).await?;
    let file = path(&lease, "file").open().await?.into_owned()?;
    let mut items: Vec<_> = file.into_stream(0..u64::MAX).collect().await;

    let error = items.pop().unwrap().unwrap_err();
    assert!(error.to_string().contains("no byte at offset 196609"), "{error}");
    assert_eq!(error.io_kind(), io::ErrorKind::UnexpectedEof);
    assert!(items.iter().all(Result::is_ok));
    assert!(rig.log.find("an abandoned operation failed").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_stalled_stream_holds_its_disk_until_a_fence() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    path(&lease, "bundle").write(pattern(5 * CHUNK)).await?;
    let file = path(&lease, "bundle").open().await?.into_owned()?;
    let mut stream = file.into_stream(0..5 * CHUNK as u64);
    lease.release();
    stream.next().await.unwrap()?;

    let release = rig.expunge().await;
    soon(stream.file().release_requested()).await;
    assert_eq!(rig.holders(), ["test: lease, file bundle"]);
    release.fence();
    drop(proof(&release).await);
    assert_eq!(kind(stream.next().await.unwrap()), ErrorKind::Fenced);
    assert!(stream.next().await.is_none());
    Ok(())
}
