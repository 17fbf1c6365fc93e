//! What `process::exit` leaves of a file that was never flushed.

use std::process::{Command, exit};
use std::{env, fs};

use camino::Utf8PathBuf;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::support::*;

/// Set in the child, to the kind of file that it is to write.
const WRITER: &str = "DISK_LEASE_TEST_WRITER";
const LINE: &str = "a line\n";
const LINES: usize = 100;

async fn write_and_exit(mut file: impl AsyncWrite + Unpin) -> TestResult {
    for _ in 0..LINES {
        file.write_all(LINE.as_bytes()).await?;
    }
    exit(0)
}

#[tokio::test]
async fn at_most_the_last_write_is_lost_as_with_tokio() -> TestResult {
    if let Ok(writer) = env::var(WRITER) {
        let rig = Rig::new().await;
        let (lease, real) = (rig.lease("test"), rig.dir.join("log"));
        std::os::unix::fs::symlink(&real, env::temp_dir().join("log"))?;
        let log = path(&lease, "log");
        return match &*writer {
            "tokio" => {
                write_and_exit(tokio::fs::File::create(real).await?).await
            }
            "create" => write_and_exit(log.create().await?).await,
            _ => write_and_exit(log.append().await?).await,
        };
    }
    let test = std::thread::current().name().unwrap().to_owned();
    for writer in ["tokio", "create", "append"].repeat(5) {
        // The child's sled is made in here, since the child removes nothing.
        let scratch = camino_tempfile::tempdir()?;
        let mut child = Command::new(env::current_exe()?);
        child.args(["--exact", &test]).env("TMPDIR", scratch.path());
        assert!(child.env(WRITER, writer).output()?.status.success());
        let log: Utf8PathBuf = scratch.path().join("log");
        let log = fs::read_to_string(log)?;
        let allowed = [LINE.repeat(LINES - 1), LINE.repeat(LINES)];
        assert!(allowed.contains(&log), "{writer}: {} bytes", log.len());
    }
    Ok(())
}
