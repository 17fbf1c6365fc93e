//! Update artifacts: named by their SHA-256, and kept on both M.2s.

use std::pin::pin;

use bytes::Bytes;
use disk_lease::{
    Consumer, Dataset, DatasetName, LeasedPath, Leases, OwnedFile,
};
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
        for m2 in consumer.lease_each(DatasetName::UPDATE) {
            if let Err(error) = m2.dataset().root().sweep_staged().await {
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
        let leases = self.consumer.leases();
        let mut copies = Vec::new();
        for store in leases.datasets(DatasetName::UPDATE) {
            copies.push(path(&store, hash)?.stage().await);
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
        let leases = self.consumer.leases();
        Ok(find(&leases, hash).await?.open().await?.into_owned()?)
    }
}

/// A copy of the artifact on either M.2.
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
