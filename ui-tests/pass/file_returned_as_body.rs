//! A response body outlives its handler, so its file needs a lease of its own.

use std::io;

use disk_lease::{Lease, Location};
use tokio::io::AsyncRead;

type Body = Box<dyn AsyncRead + Send + Sync>;

async fn download(lease: Lease, bundle: &Location) -> io::Result<Body> {
    let file = lease.disk().path(bundle)?.open().await?;
    Ok(Box::new(file.into_owned()?))
}

fn main() {}
