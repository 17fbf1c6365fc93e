//! Child processes that are given leased paths.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use disk_lease::{ErrorKind, Holder};
use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

#[tokio::test]
async fn a_child_holds_each_of_its_disks_until_it_is_reaped() -> TestResult {
    let rig = Rig::new().await;
    let (lease, other) = (rig.lease("dumps"), rig.lease_other());
    let tee = lease.disk().command("tee").leased_arg(&path(&other, "out"));
    let mut child =
        tee.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().await?;
    let (mut stdin, child_id) = (child.stdin.take().unwrap(), child.id());
    drop((child, lease, other));

    let releases = [rig.expunge().await, rig.sled.expunge(rig.other).await];
    releases[0].fence();
    assert_eq!(held_by(&releases[0]), ["dumps: command tee"]);
    assert_eq!(held_by(&releases[1]), ["other: command tee"]);
    let holder = releases[0].blockers().holders.remove(0);
    assert!(
        matches!(holder, Holder::Command { pid, .. } if pid == Some(child_id))
    );

    stdin.write_all(b"last words").await?;
    drop(stdin);
    for release in &releases {
        drop(proof(release).await);
    }
    let out = rig.sled.dataset_dir(rig.other, DEBUG).join("out");
    assert_eq!(std::fs::read(out)?, b"last words");
    Ok(())
}

#[tokio::test]
async fn a_killed_child_has_let_go_when_the_wait_returns() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let child =
        lease.disk().command("cat").stdin(Stdio::piped()).spawn().await?;
    lease.release();
    let release = rig.expunge().await;
    assert!(child.wait().now_or_never().is_none());
    child.kill()?;
    assert_eq!(soon(child.wait()).await?.signal(), Some(9));
    assert!(is_relinquished(&release));
    child.kill()?;
    assert_eq!(child.wait().await?.signal(), Some(9));
    Ok(())
}

#[tokio::test]
async fn a_command_that_never_runs_holds_nothing() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let missing = || lease.disk().command("/no/such/program");
    assert_eq!(kind(missing().spawn().await), ErrorKind::NotFound);
    assert_eq!(kind(missing().output().await), ErrorKind::NotFound);
    drop(lease.disk().command("true").spawn());
    assert_eq!(rig.holders(), ["test: lease"]);
    Ok(())
}

#[tokio::test]
async fn a_command_gets_zfs_names_an_environment_and_pipes() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let new = lease.disk().dataset(DEBUG)?.nested("new")?;
    let script = r#"echo "$0 $A$B" >&2"#;
    let command = lease.disk().command("/bin/sh").args(["-c", script]);
    let command = command.dataset_arg(&new).env("A", "a").env_clear();
    let mut child =
        command.env("B", "b").stderr(Stdio::piped()).spawn().await?;
    let mut text = String::new();
    child.stderr.take().unwrap().read_to_string(&mut text).await?;
    assert_eq!(text, format!("{}/crypt/debug/new b\n", lease.disk().pool()));
    Ok(())
}

#[tokio::test]
async fn a_fence_refuses_a_command_that_waits_for_its_path() -> TestResult {
    let rig = Rig::new().await;
    let (lease, idle) = (rig.lease("test"), rig.lease_other());
    let log = path(&lease, "log");
    let stall = rig.stall().await;
    start_and_cancel(log.write("earlier"));
    let mut output = idle.disk().command("cat").leased_arg(&log).output();
    start(&mut output);

    let release = rig.expunge().await;
    release.fence();
    drop(stall);
    assert_eq!(kind(output.await), ErrorKind::Fenced);
    drop(proof(&release).await);
    Ok(())
}

#[tokio::test]
async fn a_command_displays_its_arguments_and_no_real_path() {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let command = lease.disk().command("tar").arg("two\nlines");
    let shown = command.leased_arg(&path(&lease, "a b")).to_string();
    let pool = lease.disk().pool();
    let expected = format!(r#""tar" "two\nlines" "[{pool}/crypt/debug] a b""#);
    assert_eq!(shown, expected);
}
