//! In blocking mode a closure may borrow, and still cannot keep the real path.

use disk_lease::{Blocking, LeasedPath, Result};

fn exists(log: LeasedPath<'_, Blocking>) -> Result<bool> {
    let mut found = None;
    log.with_real_path(|real| found = Some(real.exists()))?;
    Ok(found == Some(true))
}

fn main() {}
