//! What a busy consumer does, through a lease and through `tokio::fs`.
//!
//! It is careless on purpose: no file is closed, and reads stop partway.

use std::{fs, io};

use camino::Utf8Path;
use disk_lease::LeasedPath;
use rand::Rng;
use rand::seq::IndexedRandom;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

static BLOCK: &[u8] = &[7; 16 << 10];

#[derive(Clone, Copy)]
pub enum Step {
    Write,
    Stream,
    Read,
    Copy,
    Commit,
    Discard,
    Tree,
    Closure,
}

/// Makes a consumer's directory, unless it is there.
pub fn prepare(dir: &Utf8Path) {
    if !dir.exists() {
        fs::create_dir(dir).unwrap();
        fs::write(dir.join("source"), BLOCK.repeat(40)).unwrap();
    }
}

impl Step {
    pub fn random(rng: &mut impl Rng) -> Self {
        use Step::*;
        let steps = [Write, Stream, Read, Copy, Commit, Discard, Tree, Closure];
        *steps.choose(rng).unwrap()
    }

    pub async fn leased(self, dir: &LeasedPath<'_>) -> io::Result<()> {
        let (source, file) = (dir.join("source")?, dir.join("file")?);
        match self {
            Self::Write => file.write(BLOCK).await?,
            Self::Stream => stream(&mut file.create().await?).await?,
            Self::Read => skim(source.open().await?).await?,
            Self::Copy => _ = source.copy(&file).await?,
            Self::Commit => {
                let mut staged = file.stage().await?;
                stream(&mut staged).await?;
                staged.commit().await?;
            }
            Self::Discard => stream(&mut file.stage().await?).await?,
            Self::Tree => {
                let tree = dir.join("tree")?;
                tree.create_dir_all().await?;
                tree.join("leaf")?.write("leaf").await?;
                tree.read_dir().await?;
                tree.remove_dir_all().await?;
            }
            Self::Closure => file.spawn_blocking(|f| f.write(BLOCK)).await??,
        }
        Ok(())
    }

    pub async fn unleased(self, dir: &Utf8Path) -> io::Result<()> {
        use tokio::fs::{self, File};
        let (source, file) = (dir.join("source"), dir.join("file"));
        let temporary = dir.join("temporary");
        match self {
            Self::Write => fs::write(file, BLOCK).await?,
            Self::Stream => stream(&mut File::create(file).await?).await?,
            Self::Read => skim(File::open(source).await?).await?,
            Self::Copy => _ = fs::copy(source, file).await?,
            Self::Commit => {
                let mut staged = File::create(&temporary).await?;
                stream(&mut staged).await?;
                staged.sync_all().await?;
                fs::rename(temporary, file).await?;
                File::open(dir).await?.sync_all().await?;
            }
            Self::Discard => {
                stream(&mut File::create(&temporary).await?).await?;
                fs::remove_file(temporary).await?;
            }
            Self::Tree => {
                let tree = dir.join("tree");
                // A late `create_dir_all` would litter the bare mount point.
                _ = fs::create_dir(&tree).await;
                fs::write(tree.join("leaf"), "leaf").await?;
                fs::read_dir(&tree).await?.next_entry().await?;
                fs::remove_dir_all(tree).await?;
            }
            Self::Closure => {
                let write = || std::fs::write(file, BLOCK);
                tokio::task::spawn_blocking(write).await??;
            }
        }
        Ok(())
    }
}

async fn stream(file: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    for _ in 0..4 {
        file.write_all(BLOCK).await?;
    }
    Ok(())
}

async fn skim(mut file: impl AsyncRead + Unpin) -> io::Result<()> {
    let mut block = vec![0; BLOCK.len()];
    for _ in 0..8 {
        file.read_exact(&mut block).await?;
        assert!(block == BLOCK);
    }
    Ok(())
}
