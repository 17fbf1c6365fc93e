//! A process that hangs while it exits no longer shows its files in `/proc`.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use disk_lease::{AuditReport, UninspectedProcess};

use crate::process::until;
use crate::run::run;
use crate::sled::{self, mount_debug, proof};

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn a_process_that_hangs_in_its_last_close_is_listed_in_the_proof() {
    let Some((sled, [id])) = sled::isolated().await else { return };
    let volume = mount_debug(&sled, id);
    // The last close of a block device writes out its cache. This device is
    // backed by a file on the disk, so that hangs once the disk is frozen.
    let image = volume.dir.join("image");
    File::create(&image).unwrap().set_len(1 << 20).unwrap();
    let name = run(&["losetup", "--find", "--show", image.as_str()]);
    let mut device = File::options().write(true).open(&name).unwrap();
    run(&["losetup", "--detach", &name]);
    let frozen = volume.freeze();
    device.write_all(&[1; 4096]).unwrap();
    let mut child =
        Command::new("sleep").arg("600").stdout(device).spawn().unwrap();
    child.kill().unwrap();
    let pid = child.id();
    until("it hangs with no files to show", || {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        stat.contains(") D ")
            && fs::read_link(format!("/proc/{pid}/exe")).is_err()
    })
    .await;

    let report = proof(&sled.expunge(id).await).await.audit().clone();
    drop(frozen);
    child.wait().unwrap();
    let uninspected =
        vec![UninspectedProcess { pid, command: Some("sleep".into()) }];
    assert_eq!(report, AuditReport::Passed { uninspected });
}
