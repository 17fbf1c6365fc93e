//! A closure's lease ends when it returns, so a path cannot be its result.

use std::io;

use disk_lease::LeasedPath;

async fn find(dir: LeasedPath<'_>) -> io::Result<()> {
    let task = dir.spawn_blocking(|dir| dir.location().join("log"));
    println!("{}", task.await??);
    Ok(())
}

fn main() {}
