//! The agent's error, classified by what the caller should do about it.

use std::io;
use std::process::Output;

use disk_lease::{ErrorKind, FactError, IntentError, ReleaseError};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The request is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The request names something that does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The disk, dataset or zone is in the wrong state for the request.
    #[error("{0}")]
    Conflict(String),
    /// The request may succeed later.
    #[error("{0}")]
    Unavailable(String),
    /// I/O or a command failed.
    #[error("{0}")]
    Failed(String),
}

pub fn require_success(output: Output) -> Result<()> {
    let stderr = String::from_utf8_lossy(&output.stderr);
    let failed =
        || Error::Failed(format!("{}: {}", output.status, stderr.trim()));
    output.status.success().then_some(()).ok_or_else(failed)
}

impl From<disk_lease::Error> for Error {
    fn from(error: disk_lease::Error) -> Self {
        use ErrorKind::*;
        let variant = match error.kind() {
            PathEscapes | PathAbsolute | PathTooLong | PathHasNul
            | InvalidName => Self::Invalid,
            NotFound | UnknownDisk => Self::NotFound,
            Releasing | Fenced | Withdrawn => Self::Conflict,
            _ if error.is_unavailable() => Self::Unavailable,
            _ => Self::Failed,
        };
        variant(error.to_string())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match disk_lease::Error::from_io(&error) {
            Some(inner) => inner.clone().into(),
            None => Self::Failed(error.to_string()),
        }
    }
}

impl From<IntentError> for Error {
    fn from(error: IntentError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<FactError> for Error {
    fn from(error: FactError) -> Self {
        Self::Conflict(error.to_string())
    }
}

impl From<ReleaseError> for Error {
    fn from(error: ReleaseError) -> Self {
        Self::Conflict(error.to_string())
    }
}
