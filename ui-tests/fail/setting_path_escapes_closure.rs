//! A setting's real path is only lent, since the next call may let its disk go.

use std::io;

use disk_lease::{Consumer, Location};

async fn choose(dumps: &Consumer, place: &Location) -> io::Result<()> {
    let replaced = dumps.replace_setting("cores", Some(place), async |dir| {
        io::Result::Ok(dir)
    });
    println!("cores are saved: {:?}", replaced.await??);
    Ok(())
}

fn main() {}
