//! A command holds its disk until the last of its processes has gone.

use std::io::{Write, pipe};
use std::time::Duration;

use futures::poll;
use tokio::time::sleep;

use crate::support::*;

/// Leaves `cat` behind, copying the shell's input to the file `$0`.
const IN_BACKGROUND: &str = r#"exec 3<&0; cat <&3 >"$0" &"#;

/// Whether any process has the file `name` open.
fn is_open(rig: &Rig, name: &str) -> bool {
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    let tables = processes.flat_map(|p| p.path().join("fd").read_dir());
    let mut files =
        tables.flatten().flatten().flat_map(|f| f.path().read_link());
    files.any(|file| file == rig.dir.join(name))
}

/// Runs `script`, which copies its input to the file `$0`, and kills it.
async fn check_kill(script: &str) -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (input, _kept_open) = pipe()?;
    let shell = lease.disk().command("sh").args(["-c", script]);
    let shell = shell.leased_arg(&path(&lease, "out")).stdin(input);
    let child = shell.spawn().await?;
    lease.release();
    until(|| is_open(&rig, "out")).await;

    let release = rig.expunge().await;
    child.kill()?;
    assert!(!soon(child.wait()).await?.success());
    assert!(!is_open(&rig, "out"), "{script}");
    assert!(is_relinquished(&release));
    Ok(())
}

#[tokio::test]
async fn a_kill_ends_the_whole_pipeline() -> TestResult {
    check_kill(r#"cat | cat >"$0""#).await
}

#[tokio::test]
async fn a_process_left_behind_holds_the_disk() -> TestResult {
    for is_killed in [false, true] {
        let rig = Rig::new().await;
        let lease = rig.lease("test");
        let (input, mut feed) = pipe()?;
        let shell = lease.disk().command("sh").args(["-c", IN_BACKGROUND]);
        let shell = shell.leased_arg(&path(&lease, "out")).stdin(input);
        let child = shell.spawn().await?;
        lease.release();
        let shell = format!("/proc/{}/cwd", child.id());
        until(|| is_open(&rig, "out") && std::fs::read_link(&shell).is_err())
            .await;

        let release = rig.expunge().await;
        release.fence();
        feed.write_all(b"late")?;
        until(|| rig.real("out") == "late").await;
        sleep(Duration::from_millis(50)).await;
        assert_eq!(held_by(&release), ["test: command sh"]);
        match is_killed {
            true => child.kill()?,
            false => drop(feed),
        }
        drop(proof(&release).await);
        assert!(!is_open(&rig, "out"));
    }
    Ok(())
}

#[tokio::test]
async fn a_cancelled_spawn_leaves_no_child() -> TestResult {
    let rig = Rig::new().await;
    let (input, _kept_open) = pipe()?;
    for round in 0..24 {
        let lease = rig.lease("test");
        let cat = lease.disk().command("cat").stdin(input.try_clone()?);
        let mut spawn = cat.current_dir(&path(&lease, "")).spawn();
        // Each round gives up at a different point.
        for _ in 0..=round % 4 {
            if let std::task::Poll::Ready(child) = poll!(&mut spawn) {
                child?.kill()?;
                break;
            }
            if round % 8 < 4 {
                sleep(Duration::from_millis(10)).await;
            }
        }
        drop(spawn);
        lease.release();
        drop(proof(&rig.expunge().await).await);
        rig.sled.restore(rig.id).await;
    }
    Ok(())
}

#[tokio::test]
async fn cancelling_output_closes_its_pipes() -> TestResult {
    /// Talks until nobody listens.
    const TALK: &str = r#"trap '' PIPE; : >"$0"
        while echo out && echo err >&2; do sleep 0.01; done; : >"$0.ended""#;
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let exists = |name: &str| rig.dir.join(name).exists();

    let mut control = tokio::process::Command::new("sh");
    control.args(["-c", TALK]).arg(rig.dir.join("control"));
    tokio::select! {
        output = control.output() => panic!("{output:?}"),
        () = until(|| exists("control")) => {}
    }
    until(|| exists("control.ended")).await;

    let ours = lease.disk().command("sh").args(["-c", TALK]);
    tokio::select! {
        output = ours.leased_arg(&path(&lease, "ours")).output() => {
            panic!("{output:?}");
        }
        () = until(|| exists("ours")) => {}
    }
    lease.release();
    drop(proof(&rig.expunge().await).await);
    assert!(exists("ours.ended"));
    Ok(())
}

#[tokio::test]
async fn a_kill_ends_descendants_in_other_groups() -> TestResult {
    // `timeout` makes a group of its own, and `setsid` a session.
    for launcher in ["timeout 600", "setsid -w", "timeout 600 timeout 600"] {
        check_kill(&format!(r#"{launcher} tee "$0"; :"#)).await?;
    }
    Ok(())
}
