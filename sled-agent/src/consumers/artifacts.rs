//! Update artifacts: named by their SHA-256, and kept on both M.2s.

use std::pin::pin;

use bytes::Bytes;
use disk_lease::{Consumer, DatasetName, Lease, LeasedPath, OwnedFile};
use futures::{Stream, TryStreamExt};
use sha2::{Digest, Sha256};
use slog::{Logger, warn};
use tokio::io::AsyncWriteExt;

use crate::error::{Error, Result};

pub struct Artifacts {
    log: Logger,
    consumer: Consumer,
}

impl Artifacts {
    /// Removes what uploads left when the last process died.
    pub async fn recover(log: &Logger, consumer: Consumer) -> Self {
        for m2 in consumer.lease_all(DatasetName::UPDATE) {
            let sweep = async {
                m2.disk()
                    .dataset(DatasetName::UPDATE)?
                    .root()
                    .sweep_staged()
                    .await
            };
            if let Err(error) = sweep.await {
                warn!(log, "{error}");
            }
        }
        Self { log: log.clone(), consumer }
    }

    /// Writes an artifact to each M.2, whole or not at all, and gives the
    /// number of copies. One is enough. Any early return discards what is
    /// staged.
    pub async fn put(
        &self,
        hash: &str,
        body: impl Stream<Item = Result<Bytes>>,
    ) -> Result<usize> {
        let m2s = self.consumer.lease_all(DatasetName::UPDATE);
        let mut copies = Vec::new();
        for m2 in &m2s {
            copies.push(path(m2, hash)?.stage().await);
        }

        let (mut body, mut hasher) = (pin!(body), Sha256::new());
        while let Some(chunk) = body.try_next().await? {
            hasher.update(&chunk);
            for copy in copies.iter_mut().flatten() {
                // A failed write stays failed, and `commit` reports it.
                _ = copy.write_all(&chunk).await;
            }
        }
        require_hash(hasher, hash)?;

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

    pub async fn open(&self, hash: &str) -> Result<OwnedFile> {
        let m2s = self.consumer.lease_all(DatasetName::UPDATE);
        Ok(find(&m2s, hash).await?.open().await?.into_owned()?)
    }
}

/// A copy of the artifact on one of `m2s`.
pub(super) async fn find<'lease>(
    m2s: &'lease [Lease],
    hash: &str,
) -> Result<LeasedPath<'lease>> {
    for m2 in m2s {
        let path = path(m2, hash)?;
        if path.metadata().await.is_ok_and(|metadata| metadata.is_file()) {
            return Ok(path);
        }
    }
    Err(Error::NotFound(format!("there is no artifact {hash}")))
}

fn path<'lease>(m2: &'lease Lease, hash: &str) -> Result<LeasedPath<'lease>> {
    if hash.len() != 64 || !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(Error::Invalid(format!("{hash:?} is not 64 hex digits")));
    }
    Ok(m2.disk().dataset(DatasetName::UPDATE)?.join(hash.to_lowercase())?)
}

pub(super) fn require_hash(hasher: Sha256, expected: &str) -> Result<()> {
    let found = format!("{:x}", hasher.finalize());
    if !found.eq_ignore_ascii_case(expected) {
        let message = format!("the SHA-256 is {found}, not {expected}");
        return Err(Error::Invalid(message));
    }
    Ok(())
}
