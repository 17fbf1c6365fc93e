//! Pools that are imported when the agent does not expect it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use camino::Utf8PathBuf;
use rand::{RngCore, SeedableRng, rngs::SmallRng};
use serde_json::json;

use crate::config::{Disk, config, disks};
use crate::guest::{self, Device};
use crate::rig::{self, exists, is_imported, plug, pool};
use crate::run::run;
use crate::sled::{Sled, eventually};

const FORMER: &str = "oxz_probe_former";

#[test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
fn a_pool_that_arrives_late_is_exported_again() {
    let Some((mut sled, _)) = rig::enter() else { return };
    let [disk, other] = disks();
    plug(&sled, &disk.serial(), Device(0));
    plug(&sled, &other.serial(), Device(1));
    let (hold, imports) = intercept_imports(&mut sled);
    sled.restart();
    sled.apply(&config(1, &[disk]));
    leave_a_log_that_does_not_fit(&sled, disk);
    sled.set_config(&config(2, &[]));
    sled.await_exported(disk);

    // The import misses its deadline, and no second one is started beside it.
    fs::write(&hold, "").unwrap();
    sled.set_config(&config(3, &[disk, other]));
    eventually("a later pass finds the import still running", || {
        let left = &sled.get("/inventory").json()["unreconciled"];
        left.to_string().contains("is still being imported")
    });
    assert!(sled.log().contains("it has hung"));
    assert_eq!(fs::read_to_string(&imports).unwrap().lines().count(), 1);

    // The pool is not mounted, yet the disk is not free: the import may succeed.
    sled.apply(&config(4, &[other]));
    let wait = format!("/disks/{}/wait?timeout_ms=12000", disk.id);
    let status = sled.get(&wait).json();
    assert_eq!(status["state"], "releasing", "{status:#}");
    assert_eq!(status["waiting_for"][0]["kind"], "import", "{status:#}");
    assert!(!is_imported(disk));
    fs::remove_file(hold).unwrap();
    sled.await_exported(disk);
    assert!(!is_imported(disk));

    // Someone imports the pool by hand.
    run(&["zpool", "import", "-d", &Device(0).path(), &pool(disk)]);
    eventually("it is exported again", || !is_imported(disk));
    sled.await_exported(disk);

    // When the disk returns, its full debug dataset keeps no zone down.
    sled.apply(&config(5, &[disk, other]));
    let history = run(&["zpool", "history", &pool(disk)]);
    assert_eq!(history.matches("zpool import").count(), 3, "{history}");
    sled.start_vm("vm", &json!({ "root_disk": disk.id }));
    assert!(!exists(disk, &format!("crypt/zone/{FORMER}")));
    let lost = sled.get("/inventory").json()["lost_logs"].to_string();
    assert!(lost.contains(FORMER) && lost.contains("quota"), "{lost}");
    sled.await_archived(disk, FORMER, &[]);
    guest::pass();
}

/// Puts a `zpool` on the agent's path whose imports wait while the first returned
/// file exists. Each import adds a line to the second.
fn intercept_imports(sled: &mut Sled) -> (Utf8PathBuf, Utf8PathBuf) {
    let bin = sled.root.join("bin");
    let (hold, imports) = (bin.join("hold"), bin.join("imports"));
    let [bash, zpool] = ["bash", "zpool"]
        .map(|name| run(&["bash", "-c", &format!("type -P {name}")]));
    let script = format!(
        "#!{bash}
         if [ $1 = import ]; then
             echo >>{imports}
             while [ -e {hold} ]; do sleep 1; done
         fi
         exec {zpool} \"$@\""
    );
    fs::create_dir(&bin).unwrap();
    fs::write(bin.join("zpool"), script).unwrap();
    fs::set_permissions(bin.join("zpool"), Permissions::from_mode(0o755))
        .unwrap();
    let path = std::env::var("PATH").unwrap();
    sled.env.push(("PATH", format!("{bin}:{path}")));
    (hold, imports)
}

/// Leaves a former zone root, with a log larger than the debug dataset's quota.
fn leave_a_log_that_does_not_fit(sled: &Sled, disk: Disk) {
    // The reconciler keeps a root that is named like a probe's until the disk is
    // next adopted.
    let root = format!("crypt/zone/{FORMER}");
    run(&["zfs", "create", &format!("{}/{root}", pool(disk))]);
    run(&["zfs", "set", "quota=1M", &format!("{}/crypt/debug", pool(disk))]);
    let mut noise = vec![0; 8 << 20];
    SmallRng::seed_from_u64(1).fill_bytes(&mut noise);
    let logs = sled.pool(disk).join(root).join("log");
    fs::create_dir(&logs).unwrap();
    fs::write(logs.join("zone.log"), noise).unwrap();
}
