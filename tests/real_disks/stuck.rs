//! A dead disk is stuck when all that holds it hangs, whoever made the calls.

use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use disk_lease::testing::TestSled;
use disk_lease::{DiskId, DiskState, Release, Withdrawn};
use tokio::time::timeout;

use crate::process::until;
use crate::sled::{self, PATIENCE, lease, mount_debug, path, proof};

/// A pipeline, of which one process touches the disk. `timeout` gives that one a
/// process group of its own.
const WRITE: [&str; 3] = ["-c", "true | timeout 600 tee \"$1\" | cat", "sh"];

fn is_stuck(sled: &TestSled, id: DiskId) -> bool {
    let status = sled.registry().disk_status(id).unwrap();
    matches!(status.state, DiskState::Stuck { .. })
}

fn lose_and_fence(sled: &TestSled, id: DiskId) -> Release {
    let release = sled.registry().lose(id).unwrap();
    release.fence();
    release
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn behind_a_command_that_hangs_and_not_one_that_sleeps() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let volume = mount_debug(&sled, id);
    let (frozen, holder) = (volume.freeze(), lease(&sled, id));
    let writer = holder.disk().command("sh").args(WRITE);
    let writer = writer.leased_arg(&path(&holder, "file")).spawn();
    let writer = writer.await.unwrap();
    let sleeper = holder.disk().command("sleep").arg("600").spawn();
    let sleeper = sleeper.await.unwrap();

    let release = lose_and_fence(&sled, id);
    assert!(release.relinquished_within(Duration::from_secs(5)).await.is_err());
    assert!(!is_stuck(&sled, id), "a command that can end holds it");
    sleeper.kill().unwrap();
    until("it is stuck", || is_stuck(&sled, id)).await;

    drop(frozen);
    assert!(writer.wait().await.unwrap().success());
    _ = proof(&release).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn behind_a_real_path_from_when_its_closure_hangs() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let volume = mount_debug(&sled, id);
    let (frozen, holder) = (volume.freeze(), lease(&sled, id));
    let ((started, has_started), (go, may_go)) =
        (tokio::sync::oneshot::channel(), mpsc::channel());
    let old_code = tokio::spawn(async move {
        let write = path(&holder, "file").with_real_path(move |real| {
            started.send(()).unwrap();
            may_go.recv().unwrap();
            Command::new("sh").args(WRITE).arg(real).status().unwrap()
        });
        write.await.unwrap()
    });
    has_started.await.unwrap();

    let release = lose_and_fence(&sled, id);
    assert!(release.relinquished_within(Duration::from_secs(5)).await.is_err());
    assert!(!is_stuck(&sled, id), "the closure is in no system call there");
    let mut watch = sled.registry().watch();
    go.send(()).unwrap();
    while !is_stuck(&sled, id) {
        timeout(PATIENCE, watch.changed()).await.expect("a watcher hears");
    }

    drop(frozen);
    assert!(old_code.await.unwrap().success());
    _ = proof(&release).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn behind_a_hung_process_that_the_audit_found() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let volume = mount_debug(&sled, id);
    let frozen = volume.freeze();
    let mut touch = Command::new("touch");
    let mut outsider =
        touch.arg("file").current_dir(&volume.dir).spawn().unwrap();

    let release = lose_and_fence(&sled, id);
    until("it is stuck", || is_stuck(&sled, id)).await;

    drop(frozen);
    assert!(outsider.wait().unwrap().success());
    _ = proof(&release).await;
}

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn behind_a_destroy_whose_command_hangs() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let volume = mount_debug(&sled, id);
    let (frozen, holder) = (volume.freeze(), lease(&sled, id));
    let (started, has_started) = tokio::sync::oneshot::channel();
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
        let release = lose_and_fence(&sled, id);
        until("it is stuck", || is_stuck(&sled, id)).await;
        drop(frozen);
        release
    });
    assert!(destroyed.unwrap().unwrap().success());
    _ = proof(&release).await;
}
