//! Finding a zone's logs, which may be on every disk.

use disk_lease::{
    Blocking, DatasetName, ErrorKind, Lease, LeasedFile, LeasedPath, ReadOnly,
    Result,
};

/// Gives `visit` each live or archived log of `zone` on the leased disks, with a
/// name for it in an archive. This blocks.
pub fn for_each(
    leases: &[Lease],
    zone: &str,
    mut visit: impl FnMut(
        String,
        LeasedFile<'_, ReadOnly, Blocking>,
    ) -> std::io::Result<()>,
) -> std::io::Result<()> {
    for disk in leases.iter().map(|lease| lease.disk().blocking()) {
        let live = disk.dataset(DatasetName::ZONE.child(zone)?);
        let live = live.and_then(|root| root.join("log"));
        let archived = disk.dataset(DatasetName::DEBUG);
        let archived = archived.and_then(|debug| debug.join(zone));
        for (kind, directory) in [("live", live), ("archived", archived)] {
            for log in if_there(directory.and_then(files))?.unwrap_or_default()
            {
                let name = log.file_name().unwrap_or_default();
                // The debug collector may have moved it since it was listed.
                if let Some(file) = if_there(log.open())? {
                    visit(format!("{}/{kind}/{name}", disk.pool()), file)?;
                }
            }
        }
    }
    Ok(())
}

/// A zone writes its own root, so links and devices there are passed over.
fn files(
    directory: LeasedPath<'_, Blocking>,
) -> Result<Vec<LeasedPath<'_, Blocking>>> {
    let entries = directory.read_dir()?.flatten();
    Ok(entries.filter(|e| e.metadata().is_file()).map(|e| e.path()).collect())
}

/// Most disks have no logs of a given zone, and some have no such dataset.
pub fn if_there<T>(result: Result<T>) -> Result<Option<T>> {
    use ErrorKind::{NotFound, NotMounted, Withdrawn};
    match result {
        Err(e) if matches!(e.kind(), NotFound | NotMounted | Withdrawn) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}
