//! Support bundles: a zip file each, in a dataset nested in a debug dataset.
//!
//! Every request takes a lease of its own. An upload stops when its disk or
//! dataset is wanted back. A download goes on at its client's pace, so inventory
//! names it, and the operator can end it with a fence.

use std::io::Read;
use std::pin::pin;

use bytes::Bytes;
use disk_lease::{
    Blocking, Consumer, Dataset, DatasetName, ErrorKind, Lease, LeasedFile,
    LeasedPath, PoolName, ReadOnly,
};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use sha2::{Digest, Sha256};
use tokio::sync::mpsc;
use uuid::Uuid;
use zip::ZipArchive;
use zip::result::ZipError;

use super::artifacts::require_hash;
use super::download::{ChooseRange, Download, whole_file};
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
        let receive = async {
            let Some(uploaded) = if_found(partial.metadata().await)? else {
                return require_published(
                    &dataset.join(COMPLETE)?,
                    offset,
                    body,
                )
                .await;
            };
            let len = uploaded.len();
            if offset > len {
                let message =
                    format!("offset {offset} is past the {len} bytes sent");
                return Err(Error::Invalid(message));
            }
            partial.write_stream(offset, body).await?.map(drop)
        };
        // It is safe to stop partway. The client sends the chunk again, or else
        // `finalize` finds that the hash is wrong.
        dataset.run_until_release_requested(receive).await?
    }

    /// Publishes the upload if its SHA-256 is `hash`. If the upload has been
    /// published already, this checks the published bundle instead.
    pub async fn finalize(&self, bundle: BundleId, hash: &str) -> Result<()> {
        let lease = self.lease(bundle, "finalizing")?;
        let dataset = bundle.dataset(&lease)?;
        let (partial, complete) =
            (dataset.join(PARTIAL)?, dataset.join(COMPLETE)?);
        let Some((_, upload)) = if_found(partial.read_range(whole_file).await)?
        else {
            let (_, published) =
                complete.read_range(whole_file).await.map_err(missing)?;
            return require_hash(hash_of(published.err_into()).await?.0, hash);
        };
        // Publish a copy, which a chunk that is still arriving cannot change
        // after it has been hashed.
        let mut hasher = Sha256::new();
        let upload = upload.inspect_ok(|chunk| hasher.update(chunk));
        let copy = complete.stage_stream(upload).await??;
        require_hash(hasher, hash)?;
        copy.commit().await?;
        // A repeat of this request may be running too, and get there first.
        if_found(partial.remove_file().await).map(drop)
    }

    pub async fn download(
        &self,
        bundle: BundleId,
        range: impl ChooseRange,
    ) -> Result<Download> {
        let lease = self.lease(bundle, "downloading")?;
        let path = bundle.dataset(&lease)?.join(COMPLETE)?;
        path.read_range(range).await.map_err(missing)
    }

    /// Streams one file out of the zip. The thread that unzips it waits while
    /// the client is slow. A fence closes the zip file, which frees the disk.
    pub async fn member(
        &self,
        bundle: BundleId,
        name: String,
    ) -> Result<impl Stream<Item = Result<Bytes>> + Send + Sync + use<>> {
        let (sender, mut receiver) = mpsc::channel(2);
        let lease = self.lease(bundle, "downloading")?;
        let path = bundle.dataset(&lease)?.join(COMPLETE)?;
        let file = path.open().await.map_err(missing)?.into_owned()?;
        lease.release();
        let unzipped =
            file.spawn_blocking(move |file| unzip(file, &name, &sender));

        // A failure before the first byte can still be given its own status.
        let Some(first) = receiver.recv().await else {
            unzipped.await??;
            return Ok(stream::empty().left_stream());
        };
        let rest = stream::poll_fn(move |cx| receiver.poll_recv(cx));
        // A later failure must reach the client, and not look like EOF.
        let outcome =
            stream::once(async { unzipped.await?.map(|()| Bytes::new()) });
        Ok(stream::iter([first])
            .chain(rest)
            .map(Ok)
            .chain(outcome)
            .right_stream())
    }

    /// Destroys the bundle's dataset. If something still uses it, the error names
    /// the holders, and the bundle is as it was.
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

/// Accepts a repeat of a chunk after its bundle has been published, if the bundle
/// has the same bytes at `offset`.
async fn require_published(
    bundle: &LeasedPath<'_>,
    offset: u64,
    chunk: impl Stream<Item = Result<Bytes>>,
) -> Result<()> {
    let (sent, sent_len) = hash_of(chunk).await?;
    let range = move |len: u64| {
        offset.min(len)..offset.saturating_add(sent_len).min(len)
    };
    let (_, published) = bundle.read_range(range).await.map_err(missing)?;
    let (found, _) = hash_of(published.err_into()).await?;
    if sent.finalize() != found.finalize() {
        return Err(Error::Conflict(
            "the bundle was finalized with other bytes".into(),
        ));
    }
    Ok(())
}

/// Hashes a stream, and counts its bytes.
async fn hash_of(
    chunks: impl Stream<Item = Result<Bytes>>,
) -> Result<(Sha256, u64)> {
    let (mut chunks, mut hasher, mut len) = (pin!(chunks), Sha256::new(), 0);
    while let Some(chunk) = chunks.try_next().await? {
        hasher.update(&chunk);
        len += chunk.len() as u64;
    }
    Ok((hasher, len))
}

fn if_found<T>(result: disk_lease::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(missing),
    }
}

/// A bundle that was never started has no dataset, so "not mounted" means "not
/// found" here.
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
    let mut member = zip.by_name(name).map_err(explain)?;
    let mut buffer = vec![0; CHUNK];
    while let len @ 1.. = member.read(&mut buffer)? {
        if chunks.blocking_send(Bytes::copy_from_slice(&buffer[..len])).is_err()
        {
            // The client has gone.
            break;
        }
    }
    Ok(())
}
