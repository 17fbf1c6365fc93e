//! A location holds no disk, so it is usable only through a lease or a claim.

use std::io;
use std::path::Path;

use disk_lease::{Consumer, Location};

fn install_zone(_root: impl AsRef<Path>) {}

fn install(consumer: &Consumer, root: &Location) -> io::Result<()> {
    println!("{} is installing a zone", consumer.name());
    install_zone(consumer.claim("oxz_ntp", root)?.path()?);
    Ok(())
}

fn main() {}
