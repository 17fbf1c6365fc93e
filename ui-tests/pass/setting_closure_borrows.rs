//! `dumpadm` outlasts a caller that stops waiting, so its closure cannot borrow.

use std::io;

use camino::Utf8Path;
use disk_lease::{Consumer, Location};

async fn dumpadm(_slice: &str, _dir: Option<&Utf8Path>) -> io::Result<()> {
    Ok(())
}

async fn choose(dumps: &Consumer, place: &Location) -> io::Result<()> {
    let slice = String::from("/dev/dsk/c1t0d0s4");
    dumps
        .replace_setting("savecore", Some(place), async move |dir| {
            dumpadm(&slice, dir).await
        })
        .await?
}

fn main() {}
