//! A message can wait in a channel for longer than its sender's lease lasts.

use std::io;

use disk_lease::{Lease, Location};
use tokio::sync::mpsc;

async fn archive(lease: Lease, log: &Location) -> io::Result<()> {
    let (requests, mut archiver) = mpsc::unbounded_channel();
    let path = lease.disk().path(log)?;
    requests.send(path).unwrap();
    lease.release();
    println!("archiving {:?}", archiver.recv().await);
    Ok(())
}

fn main() {}
