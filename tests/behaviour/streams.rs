//! A range of a file as a response body, and a request's body as a file.

use std::io;

use bytes::Bytes;
use disk_lease::ErrorKind;
use futures::channel::mpsc;
use futures::{Stream, StreamExt, TryStreamExt, stream};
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

        let range = start as u64..end as u64;
        let chosen = range.clone();
        let (metadata, stream) =
            path(&lease, "file").read_range(|_| chosen).await?;
        assert_eq!(
            (metadata.len(), stream.range()),
            (bytes.len() as u64, range)
        );
        let body: Vec<_> = stream.try_collect().await?;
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
    soon(stream.release_requested()).await;
    assert_eq!(rig.holders(), ["test: lease, file bundle"]);
    release.fence();
    drop(proof(&release).await);
    assert_eq!(kind(stream.next().await.unwrap()), ErrorKind::Fenced);
    assert!(stream.next().await.is_none());
    Ok(())
}

#[tokio::test]
async fn a_small_range_keeps_its_lease_and_no_file() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    path(&lease, "file").write("0123456789").await?;
    let (_, mut last) = path(&lease, "file").read_range(|n| n - 3..n).await?;
    let (_, long) = path(&lease, "file").read_range(|n| 8..n + 1).await?;
    let missing = path(&lease, "missing").read_range(|n| 0..n).await;
    assert_eq!(kind(missing), ErrorKind::NotFound);

    let items: Vec<_> = long.collect().await;
    let [Ok(found), Err(short)] = &items[..] else { panic!("{items:?}") };
    assert_eq!(found, "89");
    assert_eq!(short.io_kind(), io::ErrorKind::UnexpectedEof);
    lease.release();
    rig.registry().flush().await;
    assert_eq!(rig.holders(), ["test: lease"]);
    assert_eq!(last.next().await.unwrap()?, "789");
    assert!(last.next().await.is_none());
    Ok(())
}

fn body(bytes: &[u8], piece: usize) -> impl Stream<Item = io::Result<Bytes>> {
    let pieces = bytes.chunks(piece).map(Bytes::copy_from_slice);
    stream::iter(pieces.flat_map(|piece| [Ok(piece), Ok(Bytes::new())]))
}

#[tokio::test]
async fn a_body_is_written_whole_however_it_is_cut() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (file, real) = (path(&lease, "file"), rig.dir.join("file"));
    let sizes = [(0, 1), (5_000, 1), (1 << 20, 1_500), (3 << 20, 1 << 20)];
    for (len, piece) in sizes {
        let bytes = pattern(len);
        let slow = body(&bytes, piece).then(async |piece| {
            tokio::task::yield_now().await;
            piece
        });
        for body in [body(&bytes, piece).boxed(), slow.boxed()] {
            file.write(vec![b'-'; len + 10]).await?;
            assert_eq!(file.write_stream(3, body).await??, len as u64);
            assert_eq!(rig.holders(), ["test: lease"]);
            let expected = [b"---", &bytes[..], b"-------"].concat();
            assert!(std::fs::read(&real)? == expected, "{len} by {piece}");
        }

        let mut staged = file.stage_stream(body(&bytes, piece)).await??;
        staged.write_all(b"end").await?;
        staged.commit().await?;
        assert!(std::fs::read(&real)? == [&bytes[..], b"end"].concat());
    }
    Ok(())
}

#[tokio::test]
async fn a_bodys_error_is_told_from_the_disks() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let file = path(&lease, "file");
    let missing = file.write_stream(0, body(b"x", 1)).await;
    assert_eq!(kind(missing), ErrorKind::NotFound);
    for len in [10, 2 << 20] {
        let bytes = pattern(len);
        let broken = || {
            let reset = io::Error::from(io::ErrorKind::ConnectionReset);
            body(&bytes, 50_000).chain(stream::iter([Err(reset)]))
        };
        file.write("").await?;
        assert!(file.stage_stream(broken()).await?.is_err());
        assert_eq!(file.parent().unwrap().read_dir().await?.len(), 1);
        assert_eq!(rig.real("file"), "");
        assert!(file.write_stream(0, broken()).await?.is_err());
        assert!(std::fs::read(rig.dir.join("file"))? == bytes);

        let too_far = file.write_stream(u64::MAX - 1, body(&bytes, 50_000));
        assert!(error(too_far.await).raw_os_error().is_some());
    }
    Ok(())
}

#[tokio::test]
async fn a_body_is_received_only_so_far_ahead_of_its_disk() -> TestResult {
    const PIECE: usize = 16 << 10;
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (file, bytes) = (path(&lease, "file"), pattern(200 * PIECE));
    file.write("").await?;
    let (sender, pieces) = mpsc::unbounded::<io::Result<Bytes>>();
    let received = std::cell::Cell::new(0);
    let counted = pieces.inspect(|_| received.set(received.get() + PIECE));
    let mut writing = Box::pin(file.write_stream(0, counted));
    start(&mut writing);
    rig.registry().flush().await;

    let stall = rig.stall().await;
    for piece in bytes.chunks(PIECE) {
        sender.unbounded_send(Ok(Bytes::copy_from_slice(piece)))?;
        start(&mut writing);
    }
    assert!((256 << 10..1 << 20).contains(&received.get()), "{received:?}");
    drop((sender, stall));
    soon(writing).await??;
    assert!(std::fs::read(rig.dir.join("file"))? == bytes);
    Ok(())
}

#[tokio::test]
async fn a_panic_in_choosing_a_range_leaves_nothing_counted() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    path(&lease, "file").write("bytes").await?;
    let task = tokio::spawn(async move {
        let choose = |_| std::panic::resume_unwind(Box::new(()));
        path(&lease, "file").read_range(choose).await
    });
    assert!(soon(task).await.unwrap_err().is_panic());
    drop(proof(&rig.expunge().await).await);
    Ok(())
}
