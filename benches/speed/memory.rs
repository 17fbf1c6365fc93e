//! What leases and files cost in memory and threads, as Linux accounts for it.

use std::time::Duration;

use disk_lease::DatasetName;
use disk_lease::testing::TestSled;
use futures::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::fixture::{KIB, MIB};
use crate::harness::{RUNTIME, is_selected};

pub fn run() {
    if is_selected("memory") {
        RUNTIME.block_on(measure()).unwrap();
    }
}

/// Everything is kept to the end, so that nothing is served from freed memory.
async fn measure() -> std::io::Result<()> {
    let sled = TestSled::new(1).await;
    let (consumer, id) =
        (sled.registry().consumer("bench"), sled.disk_ids()[0]);
    let lease = consumer.lease(id)?;
    let debug = lease.disk().dataset(DatasetName::DEBUG)?;
    let (path, threads) = (debug.join("file")?, status("Threads:"));
    let mut piece = vec![0; 4 * KIB];
    std::fs::File::create(
        sled.dataset_dir(id, DatasetName::DEBUG).join("file"),
    )?
    .set_len(64 * MIB as u64)?;

    let _leases =
        each("a lease", 100_000, async || Ok(consumer.lease(id)?)).await?;
    let _idle =
        each("an unread file", 500, async || Ok(path.open().await?)).await?;
    let _readers = each("a file being read", 100, async || {
        let mut file = path.open().await?;
        for _ in 0..1000 {
            file.read_exact(&mut piece).await?;
        }
        Ok(file)
    })
    .await?;
    let _writers = each("a temporary file being written", 100, async || {
        let mut file = debug.root().tempfile().await?;
        for _ in 0..1000 {
            file.write_all(&piece).await?;
        }
        Ok(file)
    })
    .await?;
    let _streams = each("a stream being read", 100, async || {
        let (_, mut stream) = path.read_range(|len| 0..len).await?;
        for _ in 0..10 {
            stream.next().await.transpose()?;
        }
        sled.registry().flush().await;
        Ok(stream)
    })
    .await?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    println!(
        "| memory: threads of an idle disk | {} |\n",
        status("Threads:") - threads
    );
    Ok(())
}

async fn each<T>(
    name: &str,
    count: usize,
    mut make: impl AsyncFnMut() -> std::io::Result<T>,
) -> std::io::Result<Vec<T>> {
    let before = status("RssAnon:");
    let mut made = Vec::with_capacity(count);
    for _ in 0..count {
        made.push(make().await?);
    }
    let grown = status("RssAnon:").saturating_sub(before) * KIB;
    println!("| memory: {name} | {} B |", grown / count);
    Ok(made)
}

fn status(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let value =
        status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    value.split_whitespace().next().unwrap().parse().unwrap()
}
