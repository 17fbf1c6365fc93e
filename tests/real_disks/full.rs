//! A disk that is full, or nearly.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};

use disk_lease::testing::TestSled;
use disk_lease::{DatasetName, DiskId};
use futures::FutureExt;
use rustix::mount::{MountFlags, mount_remount};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::task::unconstrained;

use crate::namespace::mount_tmpfs;
use crate::sled::{self, debug_dir, lease, names, path};

const PIECE: &[u8] = &[7; 8 << 10];
/// One of these fits, and two do not.
static MOST: &[u8] = &[7; 200 << 10];

async fn disk_of_256_kib() -> Option<(TestSled, DiskId)> {
    let (sled, [id]) = sled::isolated().await?;
    let dir = debug_dir(&sled, id);
    mount_tmpfs("small", &dir);
    mount_remount(dir.as_str(), MountFlags::empty(), "size=256k").unwrap();
    sled.registry().offer_dataset(id, DatasetName::DEBUG).await.unwrap();
    Some((sled, id))
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_blocking_write_fails_where_stds_does() -> io::Result<()> {
    let Some((sled, id)) = disk_of_256_kib().await else { return Ok(()) };
    let (holder, real) = (lease(&sled, id), debug_dir(&sled, id).join("new"));
    let first_failure = |file: &mut dyn Write| {
        (0..50).find_map(|n| Some((n, file.write_all(PIECE).err()?.kind())))
    };
    let control = first_failure(&mut File::create(&real)?);
    assert_eq!(control, Some((32, ErrorKind::StorageFull)));
    for _ in 0..100 {
        let mut file = path(&holder, "new").blocking().create()?;
        assert_eq!(first_failure(&mut file), control);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn an_async_write_fails_where_tokios_does() -> io::Result<()> {
    async fn first_failure(
        mut file: impl AsyncWrite + Unpin,
    ) -> Option<(usize, ErrorKind)> {
        for n in 0..300 {
            if let Err(error) = file.write_all(&PIECE[..1024]).await {
                return Some((n, error.kind()));
            }
        }
        None
    }
    let Some((sled, id)) = disk_of_256_kib().await else { return Ok(()) };
    let (holder, real) = (lease(&sled, id), debug_dir(&sled, id).join("new"));
    // The write after the one that does not fit is the first to fail.
    let control = first_failure(tokio::fs::File::create(&real).await?).await;
    assert_eq!(control, Some((257, ErrorKind::StorageFull)));
    for _ in 0..50 {
        let file = path(&holder, "new").create().await?;
        assert_eq!(first_failure(file).await, control);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_log_is_rotated_after_an_append_failed_unheard() -> io::Result<()> {
    let Some((sled, id)) = disk_of_256_kib().await else { return Ok(()) };
    let (holder, dir) = (lease(&sled, id), debug_dir(&sled, id));
    let fill_disk = || fs::write(dir.join("ballast"), [MOST, MOST].concat());

    let mut options = tokio::fs::File::options();
    let options = options.create(true).append(true);
    fill_disk().unwrap_err();
    let mut control = options.open(dir.join("control")).await?;
    control.write_all(b"lost").await?;
    // This waits for the write, and keeps its error from the caller.
    drop(control.into_std().await);
    let log = path(&holder, "log");
    log.append().await?.write_all(b"lost").await?;
    sled.registry().flush().await;
    fs::remove_file(dir.join("ballast"))?;

    let mut control = options.open(dir.join("control")).await?;
    control.write_all(b"later").await?;
    control.flush().await?;
    tokio::fs::rename(dir.join("control"), dir.join("control.0")).await?;
    assert_eq!(fs::read(dir.join("control.0"))?, b"later");

    log.append().await?.write_all(b"later").await?;
    let refused = log.rename(&path(&holder, "log.0")).await.unwrap_err();
    assert_eq!(refused.io_kind(), ErrorKind::StorageFull);
    log.rename(&path(&holder, "log.0")).await?;
    assert_eq!(fs::read(dir.join("log.0"))?, b"later");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_cancelled_copy_that_did_not_fit_is_not_published() -> io::Result<()>
{
    let Some((sled, [id, other])) = sled::isolated().await else {
        return Ok(());
    };
    let dir = debug_dir(&sled, id);
    mount_tmpfs("small", &dir);
    mount_remount(dir.as_str(), MountFlags::empty(), "size=256k").unwrap();
    mount_tmpfs("large", &debug_dir(&sled, other));
    let (holder, source) = (lease(&sled, id), lease(&sled, other));
    let (new, published) = (path(&holder, "new"), path(&holder, "published"));
    // The first fails in its first chunk, and the second in a later one.
    for (ballast, len) in [(MOST, 100 << 10), (&[][..], 1 << 20)] {
        fs::write(dir.join("new"), "")?;
        fs::write(dir.join("ballast"), ballast)?;
        path(&source, "source").write(vec![7; len]).await?;
        let copy = || unconstrained(path(&source, "source").copy(&new));
        // The first poll may already receive the failure.
        while copy().now_or_never().is_some() {}
        new.rename(&published).await.unwrap_err();
        assert_eq!(names(&dir), ["ballast", "new"]);
    }
    Ok(())
}

/// Takes most of the disk, and drops the file.
async fn fill(mut file: impl AsyncWrite + Unpin) -> io::Result<()> {
    file.write_all(MOST).await?;
    file.flush().await
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_file_that_did_not_fit_is_never_published() -> io::Result<()> {
    let Some((sled, id)) = disk_of_256_kib().await else { return Ok(()) };
    let holder = lease(&sled, id);
    let (new, published) = (path(&holder, "new"), path(&holder, "published"));
    // With 33 pieces only the last fails, after it was accepted.
    for pieces in [33, 50].repeat(50) {
        let publish = async {
            let mut file = new.create().await?;
            for _ in 0..pieces {
                file.write_all(PIECE).await?;
            }
            drop(file);
            io::Result::Ok(new.rename(&published).await?)
        };
        assert_eq!(publish.await.unwrap_err().kind(), ErrorKind::StorageFull);
        assert_eq!(names(&debug_dir(&sled, id)), ["new"]);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn the_space_of_a_dropped_file_is_free_at_once() -> io::Result<()> {
    let Some((sled, id)) = disk_of_256_kib().await else { return Ok(()) };
    let (holder, dir) = (lease(&sled, id), debug_dir(&sled, id));
    fs::write(dir.join("a"), MOST)?;
    let control = File::open(dir.join("a"))?;
    fs::remove_file(dir.join("a"))?;
    let held = fs::write(dir.join("b"), MOST);
    assert_eq!(held.unwrap_err().kind(), ErrorKind::StorageFull);
    drop(control);
    fs::write(dir.join("b"), MOST)?;

    let (mut old, mut new) = (path(&holder, "b"), path(&holder, "a"));
    for round in 0..4_000 {
        let mut file = old.open().await?;
        file.read_u8().await?;
        if round % 4 == 0 {
            old.remove_file().await?;
            drop(file);
        } else {
            drop(file);
            old.remove_file().await?;
        }
        match round % 4 {
            1 => fill(path(&holder, "").tempfile().await?).await?,
            2 => fill(old.stage().await?).await?,
            _ => {}
        }
        new.write(MOST).await.unwrap_or_else(|e| panic!("round {round}: {e}"));
        (old, new) = (new, old);
    }
    Ok(())
}
