//! A lease needs a variable, or it ends with the statement that took it.

use std::io;

use disk_lease::{Consumer, Location};

async fn read(consumer: &Consumer, log: &Location) -> io::Result<Vec<u8>> {
    let path = consumer.lease(log.disk())?.disk().path(log)?;
    Ok(path.read().await?)
}

fn main() {}
