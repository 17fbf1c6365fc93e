//! Crash dumps. The system remembers where to save the next one, so that
//! directory is claimed for as long as it is configured.

use camino::Utf8Path;
use disk_lease::{
    Claim, Consumer, DatasetName, LeasedPath, Location, Recovery,
};

use crate::error::{Result, require_success};
use crate::os::Os;

const KEY: &str = "savecore directory";

pub struct DumpDevices {
    consumer: Consumer,
    os: Os,
}

impl DumpDevices {
    /// Claims the directory that the last process configured.
    pub async fn recover(
        consumer: Consumer,
        recovery: &Recovery,
        os: &Os,
    ) -> Result<Self> {
        if let Some(path) = os.savecore_directory().await? {
            let claim = |found| recovery.claim(&consumer, KEY, &found, &[]);
            // A directory that cannot be claimed must not stay configured.
            if recovery.locate(path).await.and_then(claim).is_err() {
                os.set_savecore_directory(None).await?;
            }
        }
        Ok(Self { consumer, os: os.clone() })
    }

    /// The directory that is configured, unless its disk or dataset is leaving.
    pub fn directory(&self) -> Option<Location> {
        let mut claims = self.consumer.claims();
        claims.retain(|claim| claim.release_request().is_none());
        claims.first().map(Claim::location)
    }

    /// Moves the setting to `directory`, or off the disks if that is `None`. The
    /// library holds both the old and the new place while `dumpadm` runs.
    pub async fn set_directory(
        &self,
        directory: Option<&Location>,
    ) -> Result<()> {
        let claimed =
            Vec::from_iter(self.consumer.claims().iter().map(Claim::location));
        if claimed.iter().eq(directory) {
            return Ok(());
        }
        let os = self.os.clone();
        let dumpadm = async move |path: Option<&Utf8Path>| {
            os.set_savecore_directory(path).await
        };
        Ok(self.consumer.replace_setting(KEY, directory, dumpadm).await??)
    }

    /// Moves the dumps on the M.2s to `directory`. This is cancel-safe, because
    /// each child process holds both of its disks until it has exited.
    pub async fn savecore(&self, directory: &LeasedPath<'_>) -> Result<()> {
        for m2 in self.consumer.lease_each(DatasetName::CRASH) {
            for dump in m2.dataset().root().read_dir().await? {
                let savecore = m2.disk().command("mv");
                let savecore =
                    savecore.leased_arg(&dump?.path()).leased_arg(directory);
                require_success(savecore.output().await?)?;
            }
        }
        Ok(())
    }
}
