//! The deadline for work that may never end, because its disk has died.

use std::time::Duration;

use tokio::time::error::Elapsed;
use tokio::time::timeout;

use crate::error::{Error, Result};

pub const DEADLINE: Duration = Duration::from_secs(30);

/// Stops waiting for `work` after [`DEADLINE`].
///
/// This plain `timeout` is safe around the registry's imports, exports and
/// destroys. The registry runs each of them to its end, and counts it as a use
/// of the disk until then, whether or not anyone is still waiting.
pub async fn with_deadline<T>(
    work: impl Future<Output = Result<T, impl Into<Error>>>,
) -> Result<T> {
    timeout(DEADLINE, work).await?.map_err(Into::into)
}

impl From<Elapsed> for Error {
    fn from(_: Elapsed) -> Self {
        Self::Unavailable(format!("it has hung for over {DEADLINE:?}"))
    }
}
