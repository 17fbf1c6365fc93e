//! Serving a range of a support bundle as a response body.

use std::io::{self, Read, Seek, SeekFrom};

use disk_lease::{Consumer, FileStream};
use futures::TryStreamExt;
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeek, AsyncSeekExt};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_util::io::ReaderStream;

use super::TEXT;
use crate::calls::BUFFER;
use crate::harness::{Ratios, is_selected, row};
use crate::sled::{MountedSled, Place};

const START: u64 = 12_345_678;

pub fn run(sled: &'static MountedSled, len: u64, times: u32) -> Ratios {
    let name = format!("job: serve a range of {len} B");
    is_selected(&name).then_some(())?;
    let file = &*Box::leak(Box::new(sled.bundle.join("bundle.zip")));
    std::fs::write(&file.real, &TEXT[..100_000_000]).unwrap();
    sled.bundle.sync();
    row(
        &name,
        times,
        &[
            task!(
                "leased",
                assert_eq!(leased(&sled.consumer, file, len).await?, len)
            ),
            task!("today", assert_eq!(today(file, len).await?, len)),
            task!("expert", assert_eq!(expert(file, len).await?, len)),
            task!(
                "leased, as a reader",
                assert_eq!(as_a_reader(&sled.consumer, file, len).await?, len)
            ),
        ],
    )
}

async fn leased(consumer: &Consumer, at: &Place, len: u64) -> io::Result<u64> {
    let disks = consumer.leases();
    let range = move |size: u64| START..START + len.min(size);
    serve_stream(disks.path(&at.location)?.read_range(range).await?.1).await
}

/// Today's code with only the file's type changed.
async fn as_a_reader(
    consumer: &Consumer,
    at: &Place,
    len: u64,
) -> io::Result<u64> {
    let disks = consumer.leases();
    let file = disks.path(&at.location)?.open().await?.into_owned()?;
    let len = len.min(file.metadata().await?.len());
    serve(file, START, len).await
}

async fn today(at: &Place, len: u64) -> io::Result<u64> {
    let file = File::open(&at.real).await?;
    let len = len.min(file.metadata().await?.len());
    serve(file, START, len).await
}

async fn expert(at: &'static Place, len: u64) -> io::Result<u64> {
    serve_by_hand(move || {
        let mut file = std::fs::File::open(&at.real)?;
        let len = len.min(file.metadata()?.len());
        file.seek(SeekFrom::Start(START))?;
        Ok(file.take(len))
    })
    .await
}

/// Gives the number of bytes that a client would get.
pub async fn serve_stream(body: FileStream) -> io::Result<u64> {
    let sent =
        body.try_fold(0, async |sent, piece| Ok(sent + piece.len() as u64));
    Ok(sent.await?)
}

/// The same, as sled-agent does it.
pub async fn serve(
    mut file: impl AsyncRead + AsyncSeek + Unpin,
    start: u64,
    len: u64,
) -> io::Result<u64> {
    file.seek(SeekFrom::Start(start)).await?;
    let body = ReaderStream::new(file.take(len));
    body.try_fold(0, async |sent, piece| Ok(sent + piece.len() as u64)).await
}

/// Like `serve`, with one thread that opens the file and reads large pieces.
pub async fn serve_by_hand(
    open: impl FnOnce() -> io::Result<io::Take<std::fs::File>> + Send + 'static,
) -> io::Result<u64> {
    let (sender, body) = mpsc::channel(2);
    let reader = spawn_blocking(move || send(open()?, sender));
    let sent = receive(body).await;
    reader.await?.map(|()| sent)
}

fn send(
    mut file: io::Take<impl Read>,
    sender: mpsc::Sender<Vec<u8>>,
) -> io::Result<()> {
    while let len @ 1.. = file.limit().min(BUFFER as u64) {
        let mut piece = vec![0; len as usize];
        file.read_exact(&mut piece)?;
        sender.blocking_send(piece).map_err(io::Error::other)?;
    }
    Ok(())
}

async fn receive(mut body: mpsc::Receiver<Vec<u8>>) -> u64 {
    let mut sent = 0;
    while let Some(piece) = body.recv().await {
        sent += piece.len() as u64;
    }
    sent
}
