//! A dead disk that is still held at its deadline is stuck, whatever holds it.
//! It gives no proof until that has ended.

use std::process::Command;
use std::time::{Duration, Instant};

use disk_lease::testing::TestSled;
use disk_lease::{DiskId, DiskState, RegistryConfig, Release, Withdrawn};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::sled::{self, PATIENCE, lease, mount_debug, path, proof, state};

const STUCK_AFTER: Duration = Duration::from_secs(1);

/// A pipeline, of which one process touches the disk. `timeout` gives that one a
/// process group of its own.
const WRITE: [&str; 3] = ["-c", "true | timeout 600 tee \"$1\" | cat", "sh"];

async fn impatient_sled() -> Option<(TestSled, [DiskId; 1])> {
    let config =
        RegistryConfig { stuck_after: STUCK_AFTER, ..Default::default() };
    sled::isolated_with(config).await
}

/// Loses and fences the disk, and returns once a watcher is told it is stuck.
async fn lose_until_stuck(sled: &TestSled, id: DiskId) -> Release {
    let release = sled.registry().lose(id).unwrap();
    let (mut watch, fenced) = (sled.registry().watch(), Instant::now());
    release.fence();
    while !matches!(state(sled, id), DiskState::Stuck { .. }) {
        timeout(PATIENCE, watch.changed()).await.expect("a watcher is told");
    }
    assert!(fenced.elapsed() >= STUCK_AFTER, "stuck before its deadline");
    assert!(release.relinquished_within(Duration::ZERO).await.is_err());
    release
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn behind_a_command_that_hangs() {
    let Some((sled, [id])) = impatient_sled().await else { return };
    let volume = mount_debug(&sled, id);
    let (frozen, holder) = (volume.freeze(), lease(&sled, id));
    let writer = holder.disk().command("sh").args(WRITE);
    let writer = writer.leased_arg(&path(&holder, "file")).spawn();
    let writer = writer.await.unwrap();

    let release = lose_until_stuck(&sled, id).await;
    drop(frozen);
    assert!(writer.wait().await.unwrap().success());
    _ = proof(&release).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn behind_a_real_path_whose_closure_hangs() {
    let Some((sled, [id])) = impatient_sled().await else { return };
    let volume = mount_debug(&sled, id);
    let (frozen, holder) = (volume.freeze(), lease(&sled, id));
    let (started, has_started) = oneshot::channel();
    let old_code = tokio::spawn(async move {
        let write = path(&holder, "file").with_real_path(move |real| {
            started.send(()).unwrap();
            Command::new("sh").args(WRITE).arg(real).status().unwrap()
        });
        write.await.unwrap()
    });
    has_started.await.unwrap();

    let release = lose_until_stuck(&sled, id).await;
    drop(frozen);
    assert!(old_code.await.unwrap().success());
    _ = proof(&release).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn behind_a_hung_process_that_the_audit_found() {
    let Some((sled, [id])) = impatient_sled().await else { return };
    let volume = mount_debug(&sled, id);
    let frozen = volume.freeze();
    let mut touch = Command::new("touch");
    let mut outsider =
        touch.arg("file").current_dir(&volume.dir).spawn().unwrap();

    let release = lose_until_stuck(&sled, id).await;
    drop(frozen);
    assert!(outsider.wait().unwrap().success());
    _ = proof(&release).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn behind_a_destroy_whose_command_hangs() {
    let Some((sled, [id])) = impatient_sled().await else { return };
    let volume = mount_debug(&sled, id);
    let (frozen, holder) = (volume.freeze(), lease(&sled, id));
    let (started, has_started) = oneshot::channel();
    let file = volume.dir.join("file");
    let destroy = async move |_: &Withdrawn| {
        let command = holder.disk().command("sh").args(WRITE);
        let child = command.arg(file).spawn().await?;
        started.send(()).unwrap();
        child.wait().await
    };
    let registry = sled.registry();
    let destroy =
        registry.destroy_dataset(id, sled::nested(), PATIENCE, destroy);
    let (destroyed, release) = tokio::join!(destroy, async {
        has_started.await.unwrap();
        let release = lose_until_stuck(&sled, id).await;
        drop(frozen);
        release
    });
    assert!(destroyed.unwrap().unwrap().success());
    _ = proof(&release).await;
}
