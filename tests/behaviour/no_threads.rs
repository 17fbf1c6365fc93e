//! When no thread can be started, work is delayed, and nothing panics.

use std::time::Duration;

use futures::future::join;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;

use crate::support::*;

/// Forbids new threads and processes, until it is dropped.
struct Famine(Rlimit);

impl Famine {
    fn start() -> Self {
        let before = getrlimit(Resource::Nproc);
        setrlimit(Resource::Nproc, Rlimit { current: Some(0), ..before })
            .unwrap();
        let control = std::thread::Builder::new().spawn(|| ());
        assert_eq!(control.unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
        Self(before)
    }

    /// Leaves the library time to try, and to try again.
    async fn end_soon(self) {
        sleep(Duration::from_millis(200)).await;
    }
}

impl Drop for Famine {
    fn drop(&mut self) {
        setrlimit(Resource::Nproc, self.0).unwrap();
    }
}

#[tokio::test]
async fn the_last_lease_can_be_dropped() {
    if passed_alone() {
        return;
    }
    let rig = Rig::with(|_| {}).await;
    let lease = rig.lease("test");
    let release = rig.expunge().await;
    let famine = Famine::start();
    lease.release();
    assert_eq!(rig.registry().inventory().disks.len(), 2);
    rig.lease_other().release();
    famine.end_soon().await;
    drop(proof(&release).await);
}

#[tokio::test]
async fn no_work_is_lost() -> TestResult {
    if passed_alone() {
        return Ok(());
    }
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    // Opened by this thread, so that the disk has none yet.
    let file = path(&lease, "dropped").blocking().create()?;
    let mut file = file.into_owned()?.into_async();
    let famine = Famine::start();
    let work = async {
        file.write_all(b"dropped").await?;
        drop(file);
        start_and_cancel(path(&lease, "cancelled").write("cancelled"));
        anyhow::Ok(path(&lease, "awaited").write("awaited").await?)
    };
    soon(join(work, famine.end_soon())).await.0?;
    soon(rig.registry().flush()).await;
    for name in ["dropped", "cancelled", "awaited"] {
        assert_eq!(rig.real(name), name);
    }
    Ok(())
}

#[tokio::test]
async fn a_command_fails_or_waits_and_then_holds_nothing() {
    if passed_alone() {
        return;
    }
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let famine = Famine::start();
    let command = lease.disk().command("true").output();
    match soon(join(command, famine.end_soon())).await.0 {
        Ok(output) => assert!(output.status.success()),
        Err(error) => {
            assert_eq!(error.io_kind(), std::io::ErrorKind::WouldBlock)
        }
    }
    assert_eq!(rig.holders(), ["test: lease"]);
}
