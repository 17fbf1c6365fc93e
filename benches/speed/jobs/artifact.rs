//! Writing an artifact to both M.2s, atomically, if its hash matches.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};

use bytes::Bytes;
use disk_lease::DatasetName;
use futures::channel::mpsc::channel;
use futures::future::{join3, try_join_all};
use futures::{SinkExt, StreamExt, TryStreamExt};
use sha2::{Digest, Sha256};
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};

use super::{BODY_PIECE, TEXT, body, hash};
use crate::calls::BUFFER;
use crate::harness::{Ratios, is_selected, row_with_reset};
use crate::sled::{MountedSled, Place};

type Sum = [u8; 32];

pub fn run(sled: &'static MountedSled, len: usize, times: u32) -> Ratios {
    let name = format!("job: write an artifact of {len} B to both M.2s");
    is_selected(&name).then_some(())?;
    let bytes = &TEXT[..len];
    let sum = hash(bytes);
    row_with_reset(
        &name,
        times,
        &|| sled.updates.iter().for_each(Place::clear),
        &[
            task!("leased", leased(sled, bytes, sum).await?),
            task!("today", today(sled, bytes, sum).await?),
            task!("expert", expert(sled, bytes, sum).await?),
        ],
    )
}

/// Each piece goes through a channel to each disk, and through a third to be
/// hashed while the disks write.
async fn leased(
    sled: &MountedSled,
    bytes: &'static [u8],
    sum: Sum,
) -> io::Result<()> {
    let disks = sled.consumer.leases();
    let (mut senders, mut copies): (Vec<_>, Vec<_>) =
        (0..3).map(|_| channel::<Bytes>(BUFFER / BODY_PIECE)).unzip();
    let receive = async move {
        let mut body = body(bytes);
        while let Some(piece) = body.try_next().await? {
            for sender in &mut senders {
                sender.feed(piece.clone()).await.map_err(io::Error::other)?;
            }
        }
        io::Result::Ok(())
    };
    let hash = copies
        .remove(0)
        .fold(Sha256::new(), async |hasher, piece| hasher.chain_update(piece));
    let updates = disks.datasets(DatasetName::UPDATE).into_iter();
    let stage = updates.zip(copies).map(async |(dataset, copy)| {
        dataset.join("artifact")?.stage_stream(copy.map(Ok)).await?
    });
    let (received, files, hasher): (_, io::Result<Vec<_>>, _) =
        join3(receive, try_join_all(stage), hash).await;
    let files = received.and(files)?;
    assert_eq!((files.len(), Sum::from(hasher.finalize())), (2, sum));
    try_join_all(files.into_iter().map(|file| file.commit())).await?;
    Ok(())
}

/// A thread for each disk hashes and writes, and a task sends it each piece.
async fn today(
    sled: &'static MountedSled,
    bytes: &'static [u8],
    sum: Sum,
) -> io::Result<()> {
    let (mut senders, mut writers) = (Vec::new(), JoinSet::new());
    for dir in &sled.updates {
        let (sender, mut body) = mpsc::channel::<&[u8]>(1);
        senders.push(sender);
        writers.spawn_blocking(move || {
            write_atomically(dir, |mut file| {
                let mut hasher = Sha256::new();
                while let Some(piece) = body.blocking_recv() {
                    hasher.update(piece);
                    file.write_all(piece)?;
                }
                assert_eq!(Sum::from(hasher.finalize()), sum);
                Ok(())
            })
        });
    }
    for piece in bytes.chunks(BODY_PIECE) {
        let sends = senders.drain(..).map(|sender| async move {
            sender.send(piece).await.map(|()| sender).unwrap()
        });
        senders = sends.collect::<JoinSet<_>>().join_all().await;
    }
    drop(senders);
    writers.join_all().await.into_iter().collect()
}

/// The task hashes once, and the threads write through large buffers.
async fn expert(
    sled: &'static MountedSled,
    bytes: &'static [u8],
    sum: Sum,
) -> io::Result<()> {
    let writers = sled.updates.each_ref().map(|dir| {
        let (sender, mut body) = mpsc::channel::<Vec<&[u8]>>(2);
        let write = move |file: &File| {
            let mut file = BufWriter::with_capacity(BUFFER, file);
            while let Some(pieces) = body.blocking_recv() {
                pieces.iter().try_for_each(|piece| file.write_all(piece))?;
            }
            file.flush()
        };
        (sender, spawn_blocking(move || write_atomically(dir, write)))
    });
    let mut hasher = Sha256::new();
    for batch in bytes.chunks(BUFFER) {
        let pieces: Vec<_> = batch.chunks(BODY_PIECE).collect();
        for (sender, _) in &writers {
            sender.send(pieces.clone()).await.map_err(io::Error::other)?;
        }
        pieces.iter().for_each(|piece| hasher.update(piece));
    }
    assert_eq!(Sum::from(hasher.finalize()), sum);
    let writers = writers.map(|(_sender, writer)| writer);
    try_join_all(writers).await?.into_iter().collect()
}

fn write_atomically(
    dir: &Place,
    fill: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    let file = File::create(dir.real.join("staged"))?;
    fill(&file)?;
    file.sync_all()?;
    fs::rename(dir.real.join("staged"), dir.real.join("artifact"))?;
    File::open(&dir.real)?.sync_all()
}
