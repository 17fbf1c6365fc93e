//! What the owner tells the registry about the sled.

use std::time::Duration;

use camino::Utf8PathBuf;

use crate::audit::Audit;

/// Settings for [`Registry::new`](crate::Registry::new). The defaults are
/// production's.
///
/// ```
/// # use disk_lease::RegistryConfig;
/// let root = "/tmp/simulated-sled".into();
/// let config = RegistryConfig { root, require_mounts: false, ..Default::default() };
/// ```
#[derive(Clone, Debug)]
pub struct RegistryConfig {
    /// The directory that holds `pool/ext/<id>` and `pool/int/<id>`. It must
    /// exist. The default is `/`.
    pub root: Utf8PathBuf,
    /// Whether a dataset must be a mount point. Turn this off only where plain
    /// directories stand in for datasets.
    pub require_mounts: bool,
    /// How to ask the kernel who else uses a disk.
    pub audit: Audit,
    /// How often to log what delays a release that has taken at least this
    /// long. The default is 30 seconds.
    pub slow_release: Duration,
    /// How long after its fence a lost or failed disk that is still held is
    /// reported as [`Stuck`](crate::DiskState::Stuck). The default is 30 seconds.
    pub stuck_after: Duration,
}

impl Default for RegistryConfig {
    fn default() -> Self {
        Self {
            root: "/".into(),
            require_mounts: true,
            audit: Audit::Native,
            slow_release: Duration::from_secs(30),
            stuck_after: Duration::from_secs(30),
        }
    }
}
