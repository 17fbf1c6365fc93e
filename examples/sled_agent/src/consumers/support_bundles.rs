//! Support bundles: a zip file each, in a dataset nested in a debug dataset.
//!
//! Every request takes a lease of its own. An upload lets go when asked. A
//! download goes at its client's pace, so inventory names it and a fence can
//! end it.

use std::io::{self, Read, SeekFrom, Write};
use std::pin::pin;

use bytes::Bytes;
use disk_lease::{
    Blocking, Consumer, Dataset, DatasetName, ErrorKind, Lease, LeasedFile,
    OwnedFile, PoolName, ReadOnly,
};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio::sync::mpsc;
use uuid::Uuid;
use zip::ZipArchive;
use zip::result::ZipError;

use super::artifacts::require_hash;
use crate::datasets::Datasets;
use crate::error::{Error, Result};

const PARTIAL: &str = "bundle.zip.partial";
const COMPLETE: &str = "bundle.zip";
const CHUNK: usize = 64 * 1024;

#[derive(Clone, Copy)]
pub struct BundleId {
    pub pool: PoolName,
    pub id: Uuid,
}

pub struct SupportBundles {
    consumer: Consumer,
    datasets: Datasets,
}

impl SupportBundles {
    pub fn new(consumer: Consumer, datasets: Datasets) -> Self {
        Self { consumer, datasets }
    }

    /// Creates the bundle's dataset, and starts its upload from nothing.
    pub async fn start(&self, bundle: BundleId) -> Result<()> {
        let lease = self.lease(bundle, "creating")?;
        let debug = lease.disk().dataset(DatasetName::DEBUG)?;
        let name = bundle.id.to_string();
        let dataset = self.datasets.os.zfs_create_nested(&debug, &name).await?;
        dataset.root().sweep_staged().await?;
        Ok(dataset.join(PARTIAL)?.write([]).await?)
    }

    /// Writes one chunk. It may repeat what was sent, and may not leave a gap.
    pub async fn transfer(
        &self,
        bundle: BundleId,
        offset: u64,
        body: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let lease = self.lease(bundle, "uploading")?;
        let dataset = bundle.dataset(&lease)?;
        let partial = dataset.join(PARTIAL)?;
        let mut file = partial.open_read_write().await.map_err(missing)?;
        let len = file.metadata().await?.len();
        if offset > len {
            let message =
                format!("offset {offset} is past the {len} bytes sent");
            return Err(Error::Invalid(message));
        }
        let upload = async {
            let mut body = pin!(body);
            file.seek(SeekFrom::Start(offset)).await?;
            while let Some(chunk) = body.try_next().await? {
                file.write_all(&chunk).await?;
            }
            Ok(file.close().await?)
        };
        // A chunk that is cut short can be sent again, or fails the hash.
        tokio::select! {
            result = upload => result,
            _ = dataset.release_requested() => {
                Err(Error::Conflict(format!("{dataset} is wanted back")))
            }
        }
    }

    /// Publishes the upload if it has the SHA-256 `hash`. What is hashed is a
    /// copy, which a chunk still in flight cannot change.
    pub async fn finalize(&self, bundle: BundleId, hash: String) -> Result<()> {
        let lease = self.lease(bundle, "finalizing")?;
        let root = bundle.dataset(&lease)?.root();
        let publish = root.spawn_blocking(move |root| {
            let partial = root.join(PARTIAL)?;
            let mut upload = partial.open().map_err(missing)?;
            let mut copy = root.join(COMPLETE)?.stage()?;
            let mut hasher = Sha256::new();
            for_each_chunk(&mut upload, |chunk| {
                hasher.update(chunk);
                copy.write_all(chunk)
            })?;
            require_hash(hasher, &hash)?;
            copy.commit()?;
            Ok(partial.remove_file()?)
        });
        publish.await?
    }

    /// The file carries its own lease, and so can be a `'static` response body.
    pub async fn open(&self, bundle: BundleId) -> Result<OwnedFile> {
        let lease = self.lease(bundle, "downloading")?;
        let path = bundle.dataset(&lease)?.join(COMPLETE)?;
        Ok(path.open().await.map_err(missing)?.into_owned()?)
    }

    /// Streams one file out of the zip. The thread that unzips it parks while
    /// the client is slow, and a fence closes the zip under it.
    pub async fn member(
        &self,
        bundle: BundleId,
        name: String,
    ) -> Result<impl Stream<Item = Result<Bytes>> + Send + Sync + use<>> {
        let (sender, mut receiver) = mpsc::channel(2);
        let file = self.open(bundle).await?;
        let unzipped =
            file.spawn_blocking(move |file| unzip(file, &name, &sender));

        // A failure before the first byte can still be given its own status.
        let Some(first) = receiver.recv().await else {
            unzipped.await??;
            return Ok(stream::empty().left_stream());
        };
        let rest = stream::poll_fn(move |cx| receiver.poll_recv(cx));
        // A later one must not look like the end of the file.
        let outcome =
            stream::once(async { unzipped.await?.map(|()| Bytes::new()) });
        Ok(stream::iter([first])
            .chain(rest)
            .map(Ok)
            .chain(outcome)
            .right_stream())
    }

    /// Fails, naming them, while uploads or downloads are still open. The
    /// bundle is then as it was.
    pub async fn delete(&self, bundle: BundleId) -> Result<()> {
        let lease = self.lease(bundle, "deleting")?;
        self.datasets.destroy(lease.disk_id(), &bundle.name()?).await
    }

    #[track_caller]
    fn lease(&self, bundle: BundleId, doing: &str) -> Result<Lease> {
        let purpose = format!("{doing} bundle {}", bundle.id);
        Ok(self.consumer.lease_pool(bundle.pool)?.with_purpose(purpose))
    }
}

impl BundleId {
    fn name(self) -> Result<DatasetName> {
        Ok(DatasetName::DEBUG.child(self.id.to_string())?)
    }

    fn dataset(self, lease: &Lease) -> Result<Dataset<'_>> {
        Ok(lease.disk().dataset(self.name()?)?)
    }
}

/// A bundle that was never started has no dataset to be mounted.
fn missing(error: disk_lease::Error) -> Error {
    match error.kind() {
        ErrorKind::NotMounted => Error::NotFound(error.to_string()),
        _ => error.into(),
    }
}

fn unzip(
    file: LeasedFile<'_, ReadOnly, Blocking>,
    name: &str,
    chunks: &mpsc::Sender<Bytes>,
) -> Result<()> {
    let explain = |error| match error {
        ZipError::Io(error) => error.into(),
        ZipError::FileNotFound => {
            Error::NotFound(format!("the bundle has no file {name:?}"))
        }
        error => Error::Invalid(format!("cannot unzip the bundle: {error}")),
    };
    let mut zip = ZipArchive::new(file).map_err(explain)?;
    Ok(for_each_chunk(&mut zip.by_name(name).map_err(explain)?, |chunk| {
        let sent = chunks.blocking_send(Bytes::copy_from_slice(chunk));
        sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
    })?)
}

fn for_each_chunk(
    reader: &mut impl Read,
    mut visit: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    while let len @ 1.. = reader.read(&mut buffer)? {
        visit(&buffer[..len])?;
    }
    Ok(())
}
