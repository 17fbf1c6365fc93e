//! A dataset's proof ends with `destroy_dataset`, which frees the name.

use std::io;
use std::time::Duration;

use disk_lease::{DatasetName, DiskId, Registry};

async fn delete(registry: &Registry, id: DiskId) -> io::Result<()> {
    let (name, wait) = (DatasetName::DEBUG, Duration::ZERO);
    let destroyed = registry
        .destroy_dataset(id, name, wait, async |proof| io::Result::Ok(proof));
    println!("destroyed {:?}", destroyed.await??);
    Ok(())
}

fn main() {}
