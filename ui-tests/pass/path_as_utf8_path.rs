//! A leased path does not dereference to a plain one.

use std::io;

use camino::Utf8Path;
use disk_lease::{Claim, LeasedPath};

fn set_dump_dir(_dir: &Utf8Path) {}

async fn choose(dir: LeasedPath<'_>) -> io::Result<Claim> {
    let claim = dir.prepare_claim("dumpadm")?.begin();
    set_dump_dir(claim.path().await?);
    Ok(claim)
}

fn main() {}
