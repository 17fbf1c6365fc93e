//! A pool's life, from a blank device to its export and back.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};

use flate2::read::GzDecoder;
use serde_json::json;

use crate::config::{Disk, config, disks, uuid, without};
use crate::guest::{self, Device};
use crate::rig::{self, exists, is_imported, plug, pool, property};
use crate::run::run;
use crate::sled::{Sled, eventually};

#[test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
fn from_a_config_to_an_exported_pool() {
    let Some((mut sled, _)) = rig::enter() else { return };
    let [leaving, staying, foreign, missing] = disks();
    plug(&sled, &leaving.serial(), Device(0));
    // This one is imported already, somewhere else, and has no link.
    run(&["zpool", "create", "-m", "/x", &pool(staying), &Device(1).path()]);
    run(&["zfs", "create", &format!("{}/private", pool(staying))]);
    sled.restart();

    bad_disks_fail_alone(&sled, [leaving, staying], foreign, missing);
    let vm = datasets_are_real(&sled, leaving, staying);

    let bundle =
        sled.pool(leaving).join(format!("crypt/debug/{}", uuid("kept")));
    let by_hand = bundle.join("bundle.zip");
    let outsider = File::open(&by_hand).unwrap();
    sled.set_config(&config(3, &[staying]));
    sled.await_holders(leaving, &["audit"]);
    assert_eq!(sled.progress(leaving, 3), "releasing");
    assert_eq!(fs::read(&by_hand).unwrap(), b"bytes");

    drop(outsider);
    sled.await_exported(leaving);
    assert!(!is_imported(leaving));
    assert_eq!(fs::read(&by_hand).unwrap_err().kind(), ErrorKind::NotFound);
    assert!(fs::write(sled.pool(leaving).join("file"), "").is_err());
    eventually("the generation is exported", || {
        sled.get("/inventory").json()["exported_through"] == 3
    });
    // No export was refused.
    assert!(!sled.log().contains("cannot export"));

    // The VM stopped with its zvol's disk, and was bundled from a snapshot.
    let (mut tar, root) = (Vec::new(), format!("crypt/zone/{vm}"));
    let bundle = sled.get(&format!("/zones/bundles/{vm}")).expect(200);
    GzDecoder::new(&bundle[..]).read_to_end(&mut tar).unwrap();
    assert!(
        String::from_utf8_lossy(&tar).contains(&format!("{vm} is running"))
    );
    eventually("the VM's root is destroyed", || !exists(staying, &root));
    let history = run(&["zpool", "history", &pool(staying)]);
    assert!(
        history.contains(&format!("zfs snapshot {}/{root}@", pool(staying)))
    );

    let unused = staying.dataset_id("local_storage_unencrypted");
    sled.apply(&without(config(4, &[leaving, staying]), "datasets", &unused));
    assert!(!exists(staying, "local_storage_unencrypted"));
    assert!(exists(staying, "private"));
    let download = sled.get(&format!("{}/download", leaving.bundle("kept")));
    assert_eq!(download.expect(200), b"bytes");
    // The service's former root had its live log.
    let archive =
        sled.pool(leaving).join("crypt/debug").join(leaving.zone_name());
    let mut logs = archive.read_dir().unwrap().map(Result::unwrap);
    assert!(logs.any(|log| {
        fs::read_to_string(log.path()).unwrap().contains("is running")
    }));
    guest::pass();
}

fn bad_disks_fail_alone(
    sled: &Sled,
    good: [Disk; 2],
    foreign: Disk,
    missing: Disk,
) {
    let image = rig::device_link(sled, &foreign.serial());
    fs::write(&image, "not a pool").unwrap();
    File::options().write(true).open(&image).unwrap().set_len(1 << 27).unwrap();

    sled.set_config(&config(1, &[good[0], good[1], foreign, missing]));
    for (disk, cause) in [(foreign, "no such pool"), (missing, "no device")] {
        eventually("the disk has failed", || {
            sled.disk(disk)["reason"]
                .as_str()
                .is_some_and(|r| r.contains(cause))
        });
    }
    eventually("the others' zones run", || sled.zones().len() == 2);
    sled.apply(&config(2, &good));
    sled.await_exported(foreign);
    let mut start = [0; 11];
    File::open(image).unwrap().read_exact(&mut start).unwrap();
    assert_eq!(&start, b"not a pool\0");
}

/// Gives the name of a VM that has its root on `other` and a zvol on `disk`.
fn datasets_are_real(sled: &Sled, disk: Disk, other: Disk) -> String {
    for disk in [disk, other] {
        assert_eq!(property(disk, "crypt/debug", "keyformat"), "raw");
        assert_eq!(property(disk, "crucible", "encryption"), "off");
    }
    let nested = |name| format!("crypt/debug/{}", uuid(name));
    for name in ["kept", "deleted"] {
        sled.upload_bundle(&disk.bundle(name), b"bytes");
        assert_eq!(property(disk, &nested(name), "mounted"), "yes");
    }
    // The second time, there is no such dataset.
    for _ in 0..2 {
        eventually("the bundle is deleted", || {
            sled.call("DELETE", &disk.bundle("deleted"), "").status == 204
        });
        assert!(!exists(disk, &nested("deleted")));
    }

    let zvol = format!("crypt/local_storage/{}", uuid("vm"));
    rig::link_zvol(disk, &zvol);
    let spec = json!({ "root_disk": other.id, "local_storage": [disk.id] });
    let vm = sled.start_vm("vm", &spec);
    assert_eq!(property(disk, &zvol, "type"), "volume");

    let zone = disk.zone_name();
    let delegated = sled.pool(disk).join(format!("crypt/zone/{zone}/data"));
    let mounts = fs::read_to_string("/proc/mounts").unwrap();
    assert!(mounts.contains(&format!("{}/crucible {delegated} ", pool(disk))));
    fs::write(sled.root.join("var/svc/log/ntp.log.0"), "rotated").unwrap();
    let savecore = sled.root.join("dumpadm.conf");
    let archive = match fs::read_to_string(savecore).unwrap() {
        chosen if chosen.starts_with(sled.pool(disk).as_str()) => disk,
        _ => other,
    };
    sled.await_archived(archive, &zone, &["data.log.0", "zone.log.0"]);
    sled.await_archived(archive, "global", &["ntp.log.0"]);
    vm
}
