//! An owned file's lease ends with the file, and no sooner.

use std::io;

use disk_lease::OwnedFile;

async fn stop_when_asked(file: OwnedFile) -> io::Result<()> {
    file.lease().release_requested().await;
    file.close().await?;
    Ok(())
}

fn main() {}
