//! A consumer that has not been ported: the listing of zones that have logs.
//!
//! Its old code runs unchanged, on a real path that is lent to it. While the code
//! runs, the disk and the datasets below the path are held, and it is never given
//! a disk that has left. But it cannot be asked to let go or be fenced, and
//! nothing checks what it does with the path.

use std::collections::BTreeSet;
use std::io;

use camino::Utf8Path;
use disk_lease::{Consumer, DatasetName};

use crate::error::Result;

pub struct Oxlog(Consumer);

impl Oxlog {
    pub fn new(consumer: Consumer) -> Self {
        Self(consumer)
    }

    pub async fn zones(&self) -> Result<BTreeSet<String>> {
        let mut zones = BTreeSet::new();
        for lease in self.0.lease_each(DatasetName::ZONE) {
            let roots = lease.dataset().root();
            zones.extend(roots.with_real_path(old_list_zones).await??);
        }
        Ok(zones)
    }
}

#[allow(clippy::disallowed_methods, reason = "not ported; the path is lent")]
fn old_list_zones(zone_roots: &Utf8Path) -> io::Result<Vec<String>> {
    let mut zones = Vec::new();
    for entry in zone_roots.read_dir_utf8()? {
        let entry = entry?;
        if entry.path().join("log").is_dir() {
            zones.push(entry.file_name().to_owned());
        }
    }
    Ok(zones)
}
