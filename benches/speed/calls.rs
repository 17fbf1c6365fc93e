//! The commonest async work, against `tokio::fs` and against tuning by hand.

use std::io::{self, Read};

use tokio::fs::File;
use tokio::io::{
    AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter,
};
use tokio::task::spawn_blocking;

use crate::fixture::{Fixture, KIB};
use crate::harness::{Ratios, row, row_with_reset};

pub const BUFFER: usize = 256 * KIB;

pub fn run(f: &'static Fixture) {
    stream(f, "64 MiB", 4 * KIB, 1);
    stream(f, "64 MiB", 64 * KIB, 1);
    write(f, f.bytes.len(), 4 * KIB, 1);
    write(f, f.bytes.len(), 64 * KIB, 1);
    stage(f, 4 * KIB);
    list(f, "5,000 files", 1);
    open_and_read(f, "4 KiB", 200);
    read(f, "4 KiB", 1000);
    row(
        "metadata",
        1000,
        &[
            task!("leased", f.leased("4 KiB").metadata().await?),
            task!("tokio", tokio::fs::metadata(f.real("4 KiB")).await?),
            task!(
                "by hand",
                spawn_blocking(|| f.cap.metadata("4 KiB")).await??
            ),
        ],
    );
}

pub fn stream(
    f: &'static Fixture,
    name: &'static str,
    piece: usize,
    times: u32,
) -> Ratios {
    let open = move || File::open(f.real(name));
    row(
        &format!("stream {name} in {piece} B reads"),
        times,
        &[
            task!("leased", drain(f.leased(name).open().await?, piece).await?),
            task!("tokio", drain(open().await?, piece).await?),
            task!(
                "by hand",
                drain(BufReader::with_capacity(BUFFER, open().await?), piece)
                    .await?
            ),
        ],
    )
}

pub fn write(
    f: &'static Fixture,
    len: usize,
    piece: usize,
    times: u32,
) -> Ratios {
    let bytes = &f.bytes[..len];
    let create = || File::create(f.real(&f.new_name()));
    row_with_reset(
        &format!("write {len} B in {piece} B pieces"),
        times,
        &|| f.clear_output(),
        &[
            task!(
                "leased",
                fill(f.leased(&f.new_name()).create().await?, bytes, piece)
                    .await?
            ),
            task!("tokio", fill(create().await?, bytes, piece).await?),
            task!("by hand", {
                fill(
                    BufWriter::with_capacity(BUFFER, create().await?),
                    bytes,
                    piece,
                )
                .await?
            }),
        ],
    )
}

/// As `write`, into a staged file. No contender syncs or publishes its file.
fn stage(f: &'static Fixture, piece: usize) -> Ratios {
    let bytes = &f.bytes[..];
    let create = || File::create(f.real(&f.new_name()));
    row_with_reset(
        &format!("stage {} B in {piece} B pieces", bytes.len()),
        1,
        &|| f.clear_output(),
        &[
            task!("leased", {
                fill(f.leased(&f.new_name()).stage().await?, bytes, piece)
                    .await?
            }),
            task!("tokio", fill(create().await?, bytes, piece).await?),
            task!("by hand", {
                let file = BufWriter::with_capacity(BUFFER, create().await?);
                fill(file, bytes, piece).await?
            }),
        ],
    )
}

pub fn list(f: &'static Fixture, name: &'static str, times: u32) -> Ratios {
    row(
        &format!("list {name} with metadata"),
        times,
        &[
            task!("leased", {
                let entries = f.leased(name).read_dir().await?;
                entries
                    .map(|entry| Ok(entry?.metadata().len()))
                    .sum::<io::Result<u64>>()?
            }),
            task!("tokio", tokio_walk(f.real(name).into()).await?),
            task!(
                "by hand",
                spawn_blocking(move || cap_walk(&f.cap.open_dir(name)?))
                    .await??
            ),
        ],
    )
}

pub fn open_and_read(
    f: &'static Fixture,
    name: &'static str,
    times: u32,
) -> Ratios {
    row(
        &format!("open {name} and read to the end"),
        times,
        &[
            task!(
                "leased",
                f.leased(name)
                    .open()
                    .await?
                    .read_to_end(&mut Vec::new())
                    .await?
            ),
            task!(
                "tokio",
                File::open(f.real(name))
                    .await?
                    .read_to_end(&mut Vec::new())
                    .await?
            ),
            task!("by hand", {
                spawn_blocking(move || {
                    f.cap.open(name)?.read_to_end(&mut Vec::new())
                })
                .await??
            }),
        ],
    )
}

pub fn read(f: &'static Fixture, name: &'static str, times: u32) -> Ratios {
    row(
        &format!("read {name} in one call"),
        times,
        &[
            task!("leased", f.leased(name).read().await?),
            task!("tokio", tokio::fs::read(f.real(name)).await?),
            task!("by hand", spawn_blocking(move || f.cap.read(name)).await??),
        ],
    )
}

pub async fn drain(
    mut file: impl AsyncRead + Unpin,
    piece: usize,
) -> io::Result<()> {
    let mut buffer = vec![0; piece];
    while file.read(&mut buffer).await? > 0 {}
    Ok(())
}

pub async fn fill(
    mut file: impl AsyncWrite + Unpin,
    bytes: &[u8],
    piece: usize,
) -> io::Result<()> {
    for piece in bytes.chunks(piece) {
        file.write_all(piece).await?;
    }
    file.flush().await
}

pub async fn tokio_walk(top: std::path::PathBuf) -> io::Result<u64> {
    let (mut total, mut dirs) = (0, vec![top]);
    while let Some(dir) = dirs.pop() {
        let mut entries = tokio::fs::read_dir(dir).await?;
        while let Some(entry) = entries.next_entry().await? {
            let metadata = entry.metadata().await?;
            total += metadata.len();
            dirs.extend(metadata.is_dir().then(|| entry.path()));
        }
    }
    Ok(total)
}

pub fn cap_walk(dir: &cap_std::fs::Dir) -> io::Result<u64> {
    let sizes = dir.entries()?.map(|entry| {
        let entry = entry?;
        match entry.metadata()? {
            metadata if metadata.is_dir() => cap_walk(&entry.open_dir()?),
            metadata => Ok(metadata.len()),
        }
    });
    sizes.sum()
}
