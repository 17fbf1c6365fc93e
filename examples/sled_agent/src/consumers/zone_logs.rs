//! Reading a zone's logs, which may be on every disk. These functions block.

use std::io;

use disk_lease::{
    Blocking, DatasetName, Error, ErrorKind, Lease, LeasedFile, LeasedPath,
    ReadOnly, Result,
};

/// A callback that is given each log, and the name to store it under.
pub trait Visitor:
    FnMut(String, LeasedFile<'_, ReadOnly, Blocking>) -> io::Result<()>
{
}

impl<F> Visitor for F where
    F: FnMut(String, LeasedFile<'_, ReadOnly, Blocking>) -> io::Result<()>
{
}

/// Visits the logs in `root`, which is a zone's root or a snapshot of it.
pub fn live(
    root: &LeasedPath<'_, Blocking>,
    visit: &mut impl Visitor,
) -> io::Result<()> {
    visit_files(&root.join("log")?, "live", visit)
}

/// Visits the logs of `zone` that have been archived on the leased disk.
pub fn archived(
    lease: &Lease,
    zone: &str,
    visit: &mut impl Visitor,
) -> io::Result<()> {
    match if_there(lease.disk().blocking().dataset(DatasetName::DEBUG))? {
        Some(debug) => visit_files(&debug.join(zone)?, "archived", visit),
        None => Ok(()),
    }
}

fn visit_files(
    directory: &LeasedPath<'_, Blocking>,
    kind: &str,
    visit: &mut impl Visitor,
) -> io::Result<()> {
    let pool = directory.disk().pool();
    for log in if_there(directory.read_dir())?.into_iter().flatten().flatten() {
        // A zone can put anything in its root, so only regular files are read.
        if log.metadata().is_file()
            && let Some(file) = if_there(log.path().open())?
        {
            visit(format!("{pool}/{kind}/{}", log.file_name()), file)?;
        }
    }
    Ok(())
}

/// Whether the error only means that there is nothing to read: the file does not
/// exist, or its disk or dataset is not available.
pub fn is_absent(error: &Error) -> bool {
    error.kind() == ErrorKind::NotFound || error.is_unavailable()
}

/// Turns an error for which [`is_absent`] is true into `None`.
pub fn if_there<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if is_absent(&error) => Ok(None),
        result => result.map(Some),
    }
}
