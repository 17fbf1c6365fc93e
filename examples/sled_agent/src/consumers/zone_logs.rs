//! Reading a zone's logs, which may be on every disk. All of this blocks.

use std::io;

use disk_lease::{
    Blocking, DatasetName, Error, ErrorKind, Lease, LeasedFile, LeasedPath,
    ReadOnly, Result,
};

/// Is given each log, with a name for it in an archive.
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
        // A zone writes its own root, so links and devices are passed over.
        if log.metadata().is_file()
            && let Some(file) = if_there(log.path().open())?
        {
            visit(format!("{pool}/{kind}/{}", log.file_name()), file)?;
        }
    }
    Ok(())
}

/// Most disks have no logs of a given zone, and some are leaving.
pub fn is_absent(error: &Error) -> bool {
    error.kind() == ErrorKind::NotFound || error.is_unavailable()
}

pub fn if_there<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if is_absent(&error) => Ok(None),
        result => result.map(Some),
    }
}
