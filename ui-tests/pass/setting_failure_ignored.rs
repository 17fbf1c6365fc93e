//! One `?` passes on only the claim's error. `dumpadm`'s needs a second.

#![deny(unused_must_use)]

use std::io;

use camino::Utf8Path;
use disk_lease::{Consumer, Location};

async fn dumpadm(_dir: Option<&Utf8Path>) -> io::Result<()> {
    Ok(())
}

async fn choose(dumps: &Consumer, place: &Location) -> io::Result<()> {
    dumps.replace_setting("savecore", Some(place), dumpadm).await??;
    Ok(())
}

fn main() {}
