//! `--export`, with which a directory that stands in for a pool is moved away.

use std::fs;

use serde_json::json;

use crate::config::{config, disks, uuid};
use crate::sled::{PROGRAM, Sled, eventually};

fn exporting_sled() -> Sled {
    let mut sled = Sled::with_command(&PROGRAM, &["--export"]);
    sled.restart();
    sled
}

#[test]
fn each_disk_is_answered_for_and_exported_by_itself() {
    let [quick, slow, kept] = disks();
    let mut sled = exporting_sled();
    sled.apply(&config(1, &[quick, slow, kept]));
    let wedge = sled.wedge(&slow.zone_name());
    assert_eq!(sled.progress(quick, 2), "not_applied");

    sled.set_config(&config(2, &[kept]));
    for _ in 0..2 {
        sled.await_exported(quick);
        let progress = [quick, slow, kept].map(|disk| sled.progress(disk, 2));
        assert_eq!(progress, ["exported", "releasing", "wanted"]);
        assert!(!sled.pool(quick).exists() && sled.pool(slow).exists());
        let through = &sled.get("/inventory").json()["exported_through"];
        assert!(through.as_u64() < Some(2));
        sled.restart();
    }

    fs::remove_file(wedge).unwrap();
    eventually("both are exported", || {
        sled.get("/inventory").json()["exported_through"] == 2
    });
    let unknown = format!("/disks/{}/progress?generation=2", uuid("?"));
    assert_eq!(sled.get(&unknown).json(), "unknown");
    sled.get(&format!("/disks/{}/progress", kept.id))
        .refused(400, "generation");
}

#[test]
fn an_exported_pool_returns_with_its_data() {
    let [disk] = disks();
    let sled = exporting_sled();
    sled.apply(&config(1, &[disk]));
    sled.upload_bundle(&disk.bundle("bundle"), b"bytes");
    // Every other time, it is wanted again before its export.
    for generation in [2, 4, 6, 8] {
        sled.set_config(&config(generation, &[]));
        if generation % 4 == 0 {
            sled.await_exported(disk);
        }
        sled.apply(&config(generation + 1, &[disk]));
        let download = sled.get(&format!("{}/download", disk.bundle("bundle")));
        assert_eq!(download.expect(200), b"bytes");
        let inventory = sled.get("/inventory").json();
        assert_eq!(inventory["exported_through"], generation + 1);
    }
}

#[test]
fn a_failed_export_is_reported_and_tried_again() {
    let [disk] = disks();
    let sled = exporting_sled();
    sled.apply(&config(1, &[disk]));
    let obstacle = sled.root.join("exported");
    fs::write(&obstacle, "").unwrap();
    let failures = || sled.get("/inventory").json()["export_failures"].clone();

    sled.set_config(&config(2, &[]));
    eventually("it is reported", || {
        failures()[format!("oxp_{}", disk.pool)].is_string()
    });
    assert_eq!(sled.progress(disk, 2), "relinquished");

    fs::remove_file(obstacle).unwrap();
    sled.await_exported(disk);
    eventually("the report is gone", || failures() == json!({}));
}
