//! Logs reaching a debug dataset, from wherever they were written.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::config::{config, disks, uuid, without};
use crate::sled::{Sled, eventually};

#[test]
fn rotated_logs_come_from_a_root_a_durable_dataset_and_the_global_zone() {
    let [disk] = disks();
    let sled = Sled::with(&config(1, &[disk]));
    let global = sled.root.join("var/svc/log");
    fs::write(global.join("ntp.log"), "live").unwrap();
    fs::write(global.join("new"), "rotated").unwrap();
    fs::rename(global.join("new"), global.join("ntp.log.0")).unwrap();

    sled.await_archived(disk, "global", &["ntp.log.0"]);
    sled.await_archived(disk, &disk.zone_name(), &["data.log.0", "zone.log.0"]);
    eventually("the log is removed", || !global.join("ntp.log.0").exists());
    assert!(global.join("ntp.log").exists());
}

#[test]
fn a_former_root_is_archived_and_destroyed_before_any_zone_starts() {
    let [disk] = disks();
    let sled = Sled::with(&config(1, &[]));
    let former = sled.pool(disk).join("crypt/zone/oxz_former");
    fs::create_dir_all(former.join("log")).unwrap();
    fs::write(former.join("log/zone.log"), "last words").unwrap();
    let mut cat = Command::new("cat");
    let mut cat =
        cat.current_dir(&former).stdin(Stdio::piped()).spawn().unwrap();

    // The process holds the wipe up, part of the way through.
    sled.set_config(&config(2, &[disk]));
    sled.await_archived(disk, "oxz_former", &["zone.log"]);
    eventually("the process is named", || {
        let left = sled.get("/inventory").json()["unreconciled"].to_string();
        left.contains(&cat.id().to_string())
    });
    let vm = format!("/vmms/{}", uuid("vm"));
    sled.put(&vm, &json!({})).expect(503);
    sled.put(&vm, &json!({ "root_disk": disk.id })).expect(503);
    assert!(former.exists() && sled.zones().is_empty());

    cat.wait().unwrap();
    sled.apply(&config(2, &[disk]));
    assert!(!former.exists());
    sled.put(&vm, &json!({})).expect(204);
}

#[test]
fn a_root_that_left_with_its_disk_is_archived_when_the_disk_returns() {
    let [disk] = disks();
    let sled = Sled::with(&config(1, &[disk]));
    let vm = sled.start_vm("vm", &json!({}));
    let root = sled.pool(disk).join("crypt/zone").join(&vm);
    sled.set_config(&config(2, &[]));
    sled.await_relinquished(disk);
    assert!(root.exists());

    sled.apply(&config(3, &[disk]));
    assert!(!root.exists());
    assert_eq!(sled.get("/inventory").json()["lost_logs"], json!([]));
    sled.await_archived(disk, &vm, &["zone.log", "zone.log.0"]);
}

/// The tests on kernel ZFS do the same with a debug dataset that is full.
#[test]
fn logs_that_cannot_be_archived_are_reported_and_keep_no_zone_down() {
    let [disk] = disks();
    let with_debug = config(2, &[disk]);
    let no_debug =
        without(with_debug.clone(), "datasets", &disk.dataset_id("debug"));
    for wanted in [with_debug, no_debug] {
        let sled = Sled::with(&config(1, &[]));
        let former = sled.pool(disk).join("crypt/zone/oxz_former");
        fs::create_dir_all(former.join("log")).unwrap();
        fs::write(former.join("log/zone.log"), "last words").unwrap();
        let debug = sled.pool(disk).join("crypt/debug");
        fs::create_dir(&debug).unwrap();
        fs::write(debug.join("oxz_former"), "not a directory").unwrap();

        sled.apply(&wanted);
        sled.start_vm("vm", &json!({}));
        assert!(!former.exists() && sled.pid_of(&disk.zone_name()).is_some());
        let lost = sled.get("/inventory").json()["lost_logs"].clone();
        assert_eq!(lost.as_array().unwrap().len(), 1, "{lost}");
        let root = format!("oxp_{}/crypt/zone/oxz_former: ", disk.pool);
        assert!(lost[0].as_str().unwrap().starts_with(&root), "{lost}");
    }
}
