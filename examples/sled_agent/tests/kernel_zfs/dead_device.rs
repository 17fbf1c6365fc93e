//! A device that fails under load.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

use serde_json::json;

use crate::config::{config, disks, sha256, uuid, without};
use crate::guest::{self, Device};
use crate::rig::{self, is_imported, plug, pool};
use crate::run::run;
use crate::sled::{call, eventually};

const UPLOADERS: usize = 3;
static UPLOADS: AtomicUsize = AtomicUsize::new(0);

#[test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
fn another_disk_is_exported_while_one_is_stuck() {
    let Some((mut sled, _)) = rig::enter() else { return };
    let all @ [dying, leaving, staying] = disks();
    for (device, disk) in (0..).zip(all) {
        plug(&sled, &disk.serial(), Device(device));
    }
    sled.restart();
    // With one disk to choose from, the debug collector chooses it.
    sled.apply(&config(1, &[dying]));
    eventually("the collector chooses", || {
        sled.holders(dying).contains(&"dump-devices".into())
    });
    sled.apply(&config(2, &all));
    sled.start_vm("on dying", &json!({ "root_disk": dying.id }));
    sled.start_vm("on leaving", &json!({ "root_disk": leaving.id }));
    for n in 0..UPLOADERS {
        let bundle = dying.bundle(&format!("load {n}"));
        sled.call("POST", &bundle, "").expect(204);
        let url = sled.url(&bundle);
        thread::spawn(move || upload_until_refused(&url));
    }
    eventually("there is load", || {
        UPLOADS.load(Ordering::Relaxed) >= UPLOADERS
    });

    Device(0).fail();
    eventually("the disk is stuck", || sled.disk(dying)["state"] == "stuck");
    assert_eq!(sled.disk(dying)["cause"]["kind"], "lost");

    sled.set_config(&config(3, &[dying, staying]));
    sled.await_exported(leaving);
    assert!(!is_imported(leaving));
    assert_eq!(sled.get("/inventory").json()["exported_through"], 3);

    let vm = format!("/vmms/{}", uuid("late"));
    sled.put(&vm, &json!({ "root_disk": dying.id })).expect(409);
    sled.put(&vm, &json!({})).expect(204);
    sled.upload_bundle(&staying.bundle("bundle"), b"bytes");
    fs::write(sled.root.join("var/svc/log/ntp.log.0"), "rotated").unwrap();
    sled.await_archived(staying, "global", &["ntp.log.0"]);

    sled.apply(&config(4, &[staying]));
    assert_eq!(sled.progress(dying, 4), "stuck");
    eventually("the export is reported", || {
        let inventory = sled.get("/inventory").json();
        assert_eq!(inventory["relinquished_through"], 3);
        inventory["export_failures"][pool(dying)] == "it is suspended"
    });

    Device(0).revive();
    run(&["zpool", "clear", &pool(dying)]);
    sled.await_exported(dying);
    assert!(!is_imported(dying));
    guest::pass();
}

/// ZFS does not notice that an idle device has died, so its expungement does.
#[test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
fn devices_that_died_while_idle_hold_up_no_other() {
    let Some((mut sled, _)) = rig::enter() else { return };
    let all @ [with_zone, empty, healthy] = disks();
    for (device, disk) in (0..).zip(all) {
        plug(&sled, &disk.serial(), Device(device));
    }
    sled.restart();
    sled.apply(&config(1, &[healthy]));
    eventually("the collector chooses", || {
        sled.holders(healthy).contains(&"dump-devices".into())
    });
    sled.apply(&without(config(2, &all), "zones", &empty.zone_id()));
    let zone = with_zone.zone_name();
    sled.await_archived(healthy, &zone, &["data.log.0", "zone.log.0"]);
    let rotated = format!("crypt/zone/{zone}/data/log/data.log.0");
    eventually("it is idle", || !sled.pool(with_zone).join(&rotated).exists());
    run(&["zpool", "sync"]);

    Device(0).fail();
    Device(1).fail();
    sled.apply(&config(3, &[healthy]));
    eventually("one is stuck", || sled.progress(with_zone, 3) == "stuck");
    eventually("the other's export misses its deadline", || {
        let report = format!("cannot export {}: it has hung", pool(empty));
        sled.log().contains(&report)
    });
    assert!(
        sled.get("/inventory").json()["export_failures"][pool(empty)]
            .is_string()
    );
    assert_eq!(sled.progress(empty, 3), "relinquished");

    sled.upload_bundle(&healthy.bundle("bundle"), b"bytes");
    sled.set_config(&config(4, &[]));
    sled.await_exported(healthy);
    assert_eq!(sled.get("/inventory").json()["exported_through"], 2);
    guest::pass();
}

#[test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
fn a_process_that_blocks_the_audit_delays_no_export_for_good() {
    let Some((mut sled, _)) = rig::enter() else { return };
    let all @ [free, held] = disks();
    for (device, disk) in (0..).zip(all) {
        plug(&sled, &disk.serial(), Device(device));
    }
    sled.restart();
    sled.apply(&config(1, &all));
    let outsider = fs::File::open(sled.pool(held).join("crypt/debug")).unwrap();
    let stuck = hang_a_process(Device(2));

    sled.set_config(&config(2, &[]));
    let unaudited = |disk| {
        sled.log()
            .contains(&format!("exporting {} without the audit", pool(disk)))
    };
    sled.await_exported(free);
    assert!(unaudited(free) && !is_imported(free));

    // The part of the audit that does finish still protects the other pool.
    sled.await_holders(held, &["audit"]);
    eventually("the audit names the process that does not answer", || {
        let status = sled.disk(held);
        let mut waits = status["waiting_for"].as_array().unwrap().iter();
        waits.any(|wait| wait["from"]["pid"] == stuck)
    });
    assert!(!unaudited(held) && is_imported(held));
    drop(outsider);
    sled.await_exported(held);
    assert!(unaudited(held) && !is_imported(held));
    guest::pass();
}

/// Returns the pid of a process that is stuck in `mmap` on a dead pool that the
/// agent does not own. Reading that process's mappings hangs too.
fn hang_a_process(device: Device) -> u32 {
    run(&["zpool", "create", "-m", "/dead", "dead", &device.path()]);
    // glibc maps a locale without reading it first, and mapping sets the atime.
    fs::create_dir("/dead/locale").unwrap();
    fs::write("/dead/locale/LC_CTYPE", "not one").unwrap();
    run(&["zpool", "sync", "dead"]);
    device.fail();
    fs::write("/dead/last", "unwritten").unwrap();
    let has =
        |file: &str, text| fs::read_to_string(file).unwrap().contains(text);
    eventually("the pool is suspended", || {
        has("/proc/spl/kstat/zfs/dead/state", "SUSPENDED")
    });

    let mut bash = Command::new("bash");
    bash.args(["-c", "true"]).stderr(Stdio::null());
    bash.env("LOCPATH", "/dead").env("LC_CTYPE", "locale");
    let pid = bash.spawn().unwrap().id();
    eventually("the process is stuck", || {
        has(&format!("/proc/{pid}/stack"), "generic_file_mmap")
    });
    pid
}

/// Finalizing syncs, which is what blocks on a dead pool.
fn upload_until_refused(url: &str) {
    let bytes = vec![7; 1 << 16];
    let transfer = format!("{url}/transfer?offset=0");
    let finalize = format!("{url}/finalize?hash={}", sha256(&bytes));
    let succeeds = |method, url: &str, body: &[u8]| {
        call(method, url, body).is_ok_and(|reply| reply.status == 204)
    };
    while succeeds("PUT", &transfer, &bytes)
        && succeeds("POST", &finalize, b"")
        && succeeds("POST", url, b"")
    {
        UPLOADS.fetch_add(1, Ordering::Relaxed);
    }
}
