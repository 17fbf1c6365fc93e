//! Finding a zone's logs, which may be on every disk.

use disk_lease::{
    Blocking, DatasetName, ErrorKind, Lease, LeasedFile, LeasedPath, ReadOnly,
    Result,
};

/// Gives `visit` each live or archived log of `zone` on the leased disks, with
/// a name for it in an archive. This blocks.
pub fn for_each(
    leases: &[Lease],
    zone: &str,
    mut visit: impl FnMut(
        String,
        LeasedFile<'_, ReadOnly, Blocking>,
    ) -> std::io::Result<()>,
) -> std::io::Result<()> {
    // Live logs first, so one that is archived meanwhile is not missed.
    let live = ("live", DatasetName::ZONE.child(zone)?, "log");
    for (kind, dataset, directory) in
        [live, ("archived", DatasetName::DEBUG, zone)]
    {
        for disk in leases.iter().map(|lease| lease.disk().blocking()) {
            let dataset = disk.dataset(dataset.clone());
            let logs =
                dataset.and_then(|dataset| files(dataset.join(directory)?));
            for log in if_there(logs)?.unwrap_or_default() {
                let name = log.file_name().unwrap_or_default();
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
