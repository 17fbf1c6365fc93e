//! A file comes back from a closure only with a lease of its own.

use std::io;

use disk_lease::LeasedFile;

async fn borrow(file: LeasedFile<'_>) -> io::Result<()> {
    let task = file.spawn_blocking(|file| file);
    println!("{:?}", task.await?);
    Ok(())
}

fn main() {}
