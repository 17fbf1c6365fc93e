//! The rest of the async work, small and large.

use std::io::{self, SeekFrom, Write};

use futures::future::try_join_all;
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeek, AsyncSeekExt};
use tokio::task::spawn_blocking;

use crate::calls::{self, cap_walk, drain, tokio_walk};
use crate::fixture::{Fixture, KIB, MIB, scattered};
use crate::harness::{row, row_with_reset};

pub fn run(f: &'static Fixture) {
    calls::stream(f, "50 KB", 4 * KIB, 100);
    calls::stream(f, "5 MB", 1500, 2);
    calls::stream(f, "64 MiB", 2 * MIB, 1);
    calls::write(f, 700, 700, 200);
    calls::write(f, 5_000_000, 1500, 2);
    calls::write(f, f.bytes.len(), 2 * MIB, 1);
    calls::list(f, "10 files", 200);
    calls::open_and_read(f, "700 B", 200);
    calls::open_and_read(f, "50 KB", 200);
    calls::read(f, "64 MiB", 1);

    for len in [100, 20_000, 300_000] {
        row(
            &format!("200 seeks, each reading {len} B"),
            1,
            &[
                task!(
                    "leased",
                    ranges(f.leased("64 MiB").open().await?, len).await?
                ),
                task!(
                    "tokio",
                    ranges(File::open(f.real("64 MiB")).await?, len).await?
                ),
            ],
        );
    }
    row(
        "walk 5,000 files in 525 directories",
        1,
        &[
            task!("leased", f.leased("tree").walk().await?.count()),
            task!("tokio", tokio_walk(f.real("tree").into()).await?),
            task!(
                "by hand",
                spawn_blocking(|| cap_walk(&f.cap.open_dir("tree")?)).await??
            ),
        ],
    );
    for (name, times) in [("4 KiB", 200), ("5 MB", 5), ("64 MiB", 1)] {
        for (disk, place) in [(0, "on one disk"), (1, "to another disk")] {
            row_with_reset(
                &format!("copy {name} {place}"),
                times,
                &|| f.clear_output(),
                &[
                    task!(
                        "leased",
                        f.leased(name)
                            .copy(&f.leased_on(disk, &f.new_name()))
                            .await?
                    ),
                    task!("tokio", {
                        tokio::fs::copy(
                            f.real(name),
                            f.real_on(disk, &f.new_name()),
                        )
                        .await?
                    }),
                ],
            );
        }
    }
    for (len, times) in [(4 * KIB, 20), (5_000_000, 2)] {
        let bytes = &f.bytes[..len];
        row(
            &format!("replace {len} B atomically"),
            times,
            &[
                task!("leased", f.leased("ledger").replace(bytes).await?),
                task!("tokio", tokio_replace(f, bytes).await?),
                task!(
                    "by hand",
                    spawn_blocking(move || std_replace(f, bytes)).await??
                ),
            ],
        );
    }
    row(
        "64 tasks each read 4 KiB in one call",
        20,
        &[
            task!(
                "leased",
                at_once(|| async { Ok(f.leased("4 KiB").read().await?) })
                    .await?
            ),
            task!("tokio", at_once(|| tokio::fs::read(f.real("4 KiB"))).await?),
        ],
    );
    row(
        "64 tasks each stream 1 MiB in 4 KiB reads",
        1,
        &[
            task!("leased", {
                at_once(|| async {
                    drain(f.leased("1 MiB").open().await?, 4 * KIB).await
                })
                .await?
            }),
            task!("tokio", {
                at_once(|| async {
                    drain(File::open(f.real("1 MiB")).await?, 4 * KIB).await
                })
                .await?
            }),
        ],
    );
    println!();
}

async fn ranges(
    mut file: impl AsyncRead + AsyncSeek + Unpin,
    len: usize,
) -> io::Result<()> {
    let mut range = vec![0; len];
    for offset in scattered(200) {
        file.seek(SeekFrom::Start(offset)).await?;
        file.read_exact(&mut range).await?;
    }
    Ok(())
}

async fn tokio_replace(f: &Fixture, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(f.real("staged")).await?;
    calls::fill(&mut file, bytes, bytes.len()).await?;
    file.sync_all().await?;
    tokio::fs::rename(f.real("staged"), f.real("ledger")).await?;
    File::open(f.real("")).await?.sync_all().await
}

pub fn std_replace(f: &Fixture, bytes: &[u8]) -> io::Result<()> {
    let mut file = std::fs::File::create(f.real("staged"))?;
    file.write_all(bytes)?;
    file.sync_all()?;
    std::fs::rename(f.real("staged"), f.real("ledger"))?;
    std::fs::File::open(f.real(""))?.sync_all()
}

async fn at_once<T: Send + 'static, Work>(
    work: impl Fn() -> Work,
) -> io::Result<()>
where
    Work: Future<Output = io::Result<T>> + Send + 'static,
{
    let tasks: Vec<_> = (0..64).map(|_| tokio::spawn(work())).collect();
    try_join_all(tasks)
        .await?
        .into_iter()
        .try_for_each(|result| result.map(drop))
}
