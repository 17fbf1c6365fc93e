//! Uploading a support bundle in chunks, then hashing and publishing it.

use std::io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};

use futures::TryStreamExt;
use sha2::{Digest, Sha256};
use tokio::fs::{self, File};
use tokio::io::{
    AsyncRead, AsyncReadExt, AsyncSeek, AsyncSeekExt, AsyncWrite, AsyncWriteExt,
};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::{BODY_PIECE, TEXT, body, hash};
use crate::calls::BUFFER;
use crate::fixture::KIB;
use crate::harness::{Ratios, is_selected, row_with_reset};
use crate::sled::{MountedSled, Place};

const CHUNKS: usize = 4;

pub fn run(sled: &'static MountedSled, len: usize, times: u32) -> Ratios {
    let name = format!("job: upload and hash a bundle of {len} B");
    is_selected(&name).then_some(())?;
    let (dir, bytes) = (&sled.bundle, &TEXT[..len]);
    let sum = hash(bytes);
    row_with_reset(
        &name,
        times,
        &|| dir.clear(),
        &[
            task!(
                "leased",
                assert_eq!(leased(sled, bytes, When::First).await?, sum)
            ),
            task!("today", assert_eq!(today(dir, bytes).await?, sum)),
            task!("expert", assert_eq!(expert(dir, bytes).await?, sum)),
            task!("leased, syncing last", {
                assert_eq!(leased(sled, bytes, When::Last).await?, sum)
            }),
        ],
    )
}

/// When the uploaded file is synced.
#[derive(PartialEq)]
enum When {
    /// While it is hashed, so that a crash cannot leave a partial bundle under
    /// the final name. The rename then needs a journal commit of its own.
    First,
    /// After the rename, as in the other two versions.
    Last,
}

/// Each chunk is a request of its own, and so takes a lease of its own.
async fn leased(
    sled: &MountedSled,
    bytes: &'static [u8],
    sync: When,
) -> io::Result<[u8; 32]> {
    let (consumer, dir) = (&sled.consumer, &sled.bundle);
    let partial = dir.location.join("bundle.zip.tmp")?;
    consumer.leases().path(&partial)?.write("").await?;
    for (offset, chunk) in chunks(bytes) {
        let disks = consumer.leases();
        disks.path(&partial)?.write_stream(offset, body(chunk)).await??;
    }
    let disks = consumer.leases();
    let (dir, partial) = (disks.path(&dir.location)?, disks.path(&partial)?);
    let synced = (sync == When::First)
        .then(|| partial.spawn_blocking(|file| file.open()?.sync_all()));
    let (_, mut content) = partial.read_range(|len| 0..len).await?;
    let mut hasher = Sha256::new();
    while let Some(piece) = content.try_next().await? {
        hasher.update(piece);
    }
    if let Some(synced) = synced {
        synced.await??;
    }
    let publish = dir.spawn_blocking(move |dir| {
        let whole = dir.join("bundle.zip")?;
        dir.join("bundle.zip.tmp")?.rename(&whole)?;
        if sync == When::Last {
            whole.open()?.sync_all()?;
        }
        dir.sync_dir()
    });
    publish.await??;
    Ok(hasher.finalize().into())
}

async fn today(dir: &Place, bytes: &[u8]) -> io::Result<[u8; 32]> {
    let [partial, whole] =
        ["bundle.zip.tmp", "bundle.zip"].map(|n| dir.real.join(n));
    File::create(&partial).await?;
    for (offset, chunk) in chunks(bytes) {
        let file =
            File::options().read(true).write(true).open(&partial).await?;
        receive(file, offset, chunk).await?;
    }
    let sum = hash_file(File::open(&partial).await?).await?;
    fs::rename(&partial, &whole).await?;
    File::open(&whole).await?.sync_all().await?;
    File::open(&dir.real).await?.sync_all().await?;
    Ok(sum)
}

async fn expert(
    dir: &'static Place,
    bytes: &'static [u8],
) -> io::Result<[u8; 32]> {
    let partial = || dir.real.join("bundle.zip.tmp");
    spawn_blocking(move || std::fs::File::create(partial()).map(drop))
        .await??;
    for (offset, chunk) in chunks(bytes) {
        let (sender, mut body) = mpsc::channel::<Vec<&[u8]>>(2);
        let writer = spawn_blocking(move || {
            let mut file =
                std::fs::File::options().write(true).open(partial())?;
            file.seek(SeekFrom::Start(offset))?;
            let mut file = BufWriter::with_capacity(BUFFER, file);
            while let Some(pieces) = body.blocking_recv() {
                pieces.iter().try_for_each(|piece| file.write_all(piece))?;
            }
            file.flush()
        });
        for batch in chunk.chunks(BUFFER) {
            let pieces = batch.chunks(BODY_PIECE).collect();
            sender.send(pieces).await.map_err(io::Error::other)?;
        }
        drop(sender);
        writer.await??;
    }
    spawn_blocking(move || {
        let (file, mut hasher) =
            (std::fs::File::open(partial())?, Sha256::new());
        let mut reader = BufReader::with_capacity(BUFFER, &file);
        while let bytes @ [_, ..] = reader.fill_buf()? {
            let len = bytes.len();
            hasher.update(bytes);
            reader.consume(len);
        }
        std::fs::rename(partial(), dir.real.join("bundle.zip"))?;
        file.sync_all()?;
        std::fs::File::open(&dir.real)?.sync_all()?;
        Ok(hasher.finalize().into())
    })
    .await?
}

fn chunks(bytes: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    let len = bytes.len().div_ceil(CHUNKS);
    (0..).step_by(len).zip(bytes.chunks(len))
}

async fn receive(
    mut file: impl AsyncWrite + AsyncSeek + Unpin,
    offset: u64,
    chunk: &[u8],
) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset)).await?;
    for piece in chunk.chunks(BODY_PIECE) {
        file.write_all(piece).await?;
    }
    file.flush().await
}

async fn hash_file(mut file: impl AsyncRead + Unpin) -> io::Result<[u8; 32]> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 64 * KIB]);
    while let len @ 1.. = file.read(&mut buffer).await? {
        hasher.update(&buffer[..len]);
    }
    Ok(hasher.finalize().into())
}
