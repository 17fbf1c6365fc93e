//! Update artifacts: named by their SHA-256, and kept on both M.2s.

use std::convert::Infallible;
use std::pin::pin;

use bytes::Bytes;
use disk_lease::{Consumer, Dataset, DatasetName, LeasedPath, Leases};
use futures::channel::mpsc;
use futures::future::{join, join_all};
use futures::{SinkExt, Stream, StreamExt, TryStreamExt};
use sha2::{Digest, Sha256};
use slog::{Logger, warn};

use super::download::{ChooseRange, Download};
use crate::error::{Error, Result};

pub struct Artifacts {
    log: Logger,
    consumer: Consumer,
}

impl Artifacts {
    /// Removes the partial uploads that the last process left.
    pub async fn recover(log: &Logger, consumer: Consumer) -> Self {
        for m2 in consumer.lease_each(DatasetName::UPDATE) {
            if let Err(error) = m2.dataset().root().sweep_staged().await {
                warn!(log, "{error}");
            }
        }
        Self { log: log.clone(), consumer }
    }

    /// Writes an artifact to each M.2, and returns the number of copies. It
    /// succeeds if there is at least one. A copy is whole or absent, because any
    /// early return discards the staged files.
    pub async fn put(
        &self,
        hash: &str,
        body: impl Stream<Item = Result<Bytes>>,
    ) -> Result<usize> {
        let leases = self.consumer.leases();
        let (mut senders, mut stagings) = (Vec::new(), Vec::new());
        for store in leases.datasets(DatasetName::UPDATE) {
            let (path, (sender, chunks)) =
                (path(&store, hash)?, mpsc::channel(1));
            senders.push(sender);
            stagings.push(async move {
                let stage = path.stage_stream(chunks.map(Ok::<_, Infallible>));
                // An M.2 that dies must not stall the copy on the other one.
                let lease = path.disk().lease();
                let Ok(staged) =
                    lease.run_until_release_requested(stage).await??;
                disk_lease::Result::Ok(staged)
            });
        }
        let receive = async move {
            let (mut body, mut hasher) = (pin!(body), Sha256::new());
            while let Some(chunk) = body.try_next().await? {
                hasher.update(&chunk);
                for sender in &mut senders {
                    // This fails if that copy has failed, which is logged below.
                    _ = sender.send(chunk.clone()).await;
                }
            }
            require_hash(hasher, hash)
        };
        let (received, copies) = join(receive, join_all(stagings)).await;
        received?;

        let mut written = 0;
        for copy in copies {
            match async { copy?.commit().await }.await {
                Ok(()) => written += 1,
                Err(error) => warn!(self.log, "{error}"),
            }
        }
        match written {
            0 => Err(Error::Failed("no M.2 could store the artifact".into())),
            _ => Ok(written),
        }
    }

    pub async fn download(
        &self,
        hash: &str,
        range: impl ChooseRange,
    ) -> Result<Download> {
        let leases = self.consumer.leases();
        Ok(find(&leases, hash).await?.read_range(range).await?)
    }
}

/// Finds a copy of the artifact on either M.2.
pub(super) async fn find<'lease>(
    leases: &'lease Leases,
    hash: &str,
) -> Result<LeasedPath<'lease>> {
    for store in leases.datasets(DatasetName::UPDATE) {
        let path = path(&store, hash)?;
        if path.metadata().await.is_ok_and(|metadata| metadata.is_file()) {
            return Ok(path);
        }
    }
    Err(Error::NotFound(format!("there is no artifact {hash}")))
}

fn path<'lease>(
    store: &Dataset<'lease>,
    hash: &str,
) -> Result<LeasedPath<'lease>> {
    if hash.len() != 64 || !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(Error::Invalid(format!("{hash:?} is not 64 hex digits")));
    }
    Ok(store.join(hash.to_lowercase())?)
}

pub(super) fn require_hash(hasher: Sha256, expected: &str) -> Result<()> {
    let found = format!("{:x}", hasher.finalize());
    if !found.eq_ignore_ascii_case(expected) {
        let message = format!("the SHA-256 is {found}, not {expected}");
        return Err(Error::Invalid(message));
    }
    Ok(())
}
