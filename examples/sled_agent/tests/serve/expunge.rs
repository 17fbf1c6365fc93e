//! Disks and datasets leaving, and coming back.

use std::fs;
use std::io::{self, Read};
use std::process::{Command, Stdio};

use rand::{RngCore, SeedableRng, rngs::SmallRng};
use serde_json::json;

use crate::config::{Disk, config, disks, uuid, without};
use crate::sled::{Sled, eventually};

#[track_caller]
fn assert_cut(mut download: impl Read) {
    let error = io::copy(&mut download, &mut io::sink()).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof, "{error}");
}

#[test]
fn a_disk_that_every_consumer_uses_is_fenced_and_stays_relinquished() {
    // With one disk to choose from, everyone chooses it.
    let all @ [victim, other, ..] = disks::<10>();
    let mut sled = Sled::with(&config(1, &[victim]));
    let rooted = sled.start_vm("rooted", &json!({}));
    sled.put("/probes", &json!({ "probes": [{ "id": uuid("probe") }] }))
        .expect(204);
    let archive = sled.pool(victim).join("crypt/debug").join(&rooted);
    eventually("the debug collector archives a log", || archive.exists());
    assert_eq!(
        sled.get("/support/logs/zones").json().as_array().unwrap().len(),
        3
    );

    let bundle = sled.plant_large_bundle(victim);
    let download = sled.stall(&format!("{bundle}/download"));
    let member = sled.stall(&format!("{bundle}/download/large"));
    let mut noise = vec![0; 12 << 20];
    SmallRng::seed_from_u64(1).fill_bytes(&mut noise);
    fs::create_dir(archive.with_file_name("oxz_old")).unwrap();
    fs::write(archive.with_file_name("oxz_old").join("log"), noise).unwrap();
    let logs = sled.stall("/support/logs/download/oxz_old");

    sled.apply(&config(2, &all));
    let spec = json!({ "root_disk": other.id, "local_storage": [victim.id] });
    let stored = sled.start_vm("stored", &spec);
    let bystander =
        sled.start_vm("bystander", &json!({ "root_disk": other.id }));
    let pid = sled.pid_of(&bystander).unwrap();
    let users = sled.holders(victim);
    for user in ["dump-devices", "instances", "probes", "services", "zone-logs"]
    {
        assert!(users.contains(&user.into()), "{user} is not in {users:?}");
    }
    sled.fence(victim, "").refused(409, "is not releasing");

    sled.set_config(&config(3, &all[1..]));
    let stalled = ["support-bundles", "support-bundles", "zone-logs"];
    sled.await_holders(victim, &stalled);
    let status =
        sled.get(&format!("/disks/{}/wait?timeout_ms=50", victim.id)).json();
    assert_eq!(status["state"], "releasing");
    assert_eq!(status["cause"], json!({ "kind": "expunged", "generation": 3 }));
    let holder = &status["holders"][0];
    assert_eq!(
        holder["purpose"],
        format!("downloading bundle {}", uuid("large"))
    );
    assert_eq!(holder["open_files"][0]["path"], "bundle.zip");
    assert_eq!(sled.get("/inventory").json()["relinquished_through"], 2);
    sled.put(&format!("/vmms/{}", uuid("late")), &spec).refused(409, "release");
    assert_eq!((sled.pid_of(&rooted), sled.pid_of(&stored)), (None, None));

    sled.fence(victim, "").expect(204);
    sled.await_relinquished(victim);
    assert_cut(download);
    assert_cut(member);
    assert_cut(logs);

    sled.restart();
    sled.await_relinquished(victim);
    assert_eq!(sled.get("/inventory").json()["relinquished_through"], 3);
    assert_eq!(sled.pid_of(&bystander), Some(pid));
    assert!(sled.holders(other).contains(&"instances".into()));
    assert!(all[1..].iter().all(|disk| sled.disk(*disk)["state"] == "managed"));
    sled.upload_bundle(&other.bundle("after"), b"bytes");
}

#[test]
fn a_process_on_a_pool_that_no_ledger_names_is_found() {
    let [stray] = disks();
    let mut sled = Sled::with(&config(1, &[]));
    fs::create_dir_all(sled.pool(stray)).unwrap();
    let mut cat = Command::new("cat");
    let mut cat = cat
        .current_dir(sled.pool(stray))
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();

    sled.restart();
    let stray = Disk { id: stray.pool, ..stray };
    eventually("it is named", || {
        sled.disk(stray)["holders"][0]["pid"] == cat.id()
    });
    assert_eq!(
        sled.get("/inventory").json()["relinquished_through"],
        json!(null)
    );
    cat.wait().unwrap();
    sled.await_relinquished(stray);
}

#[test]
fn a_disk_comes_back_only_once_its_old_zone_has_gone() {
    let [old] = disks();
    let (id, pool) = (uuid("new id"), uuid("new pool"));
    let comebacks = [
        old,
        Disk { id, ..old },
        Disk { pool, ..old },
        Disk { id, pool, ..old },
    ];
    for new in comebacks {
        let mut sled = Sled::with(&config(1, &[old]));
        let old_pid = sled.pid_of(&old.zone_name());
        let wedge = sled.wedge(&old.zone_name());
        sled.set_config(&config(2, &[]));
        sled.set_config(&config(3, &[new]));
        assert_eq!(sled.disk(new)["state"], "pending");
        if new != old {
            sled.restart();
            assert_eq!(sled.disk(new)["state"], "pending", "{new:?}");
        }
        assert!(sled.holders(new).contains(&"services".into()));

        fs::remove_file(wedge).unwrap();
        sled.apply(&config(3, &[new]));
        let pid = sled.pid_of(&new.zone_name());
        assert!(pid.is_some() && pid != old_pid);

        // The new zone must not be taken for the old disk's, and stopped.
        sled.restart();
        sled.apply(&config(3, &[new]));
        assert_eq!(sled.disk(new)["state"], "managed");
        assert_eq!(sled.pid_of(&new.zone_name()), pid);
    }
}

#[test]
fn a_zone_is_found_on_a_pool_whose_disk_waits_for_another() {
    let [first] = disks();
    let second = Disk { id: uuid("new id"), pool: uuid("new pool"), ..first };
    for last in [&[first][..], &[]] {
        let mut sled = Sled::with(&config(1, &[first]));
        let wedge = sled.wedge(&first.zone_name());
        sled.set_config(&config(2, &[second]));
        sled.set_config(&config(3, &[first]));
        sled.set_config(&config(4, last));

        sled.restart();
        assert_ne!(sled.disk(first)["state"], "managed");
        assert!(sled.holders(first).contains(&"services".into()));
        fs::remove_file(wedge).unwrap();
        sled.apply(&config(5, &[first]));
    }
}

#[test]
fn a_stray_pool_is_not_taken_for_the_disk_that_has_its_id() {
    let [disk] = disks();
    let mut sled = Sled::with(&config(1, &[disk]));
    fs::create_dir(sled.pool(Disk { pool: disk.id, ..disk })).unwrap();
    sled.restart();
    eventually("the stray pool is relinquished", || {
        sled.get("/inventory").json()["relinquished_through"] == 1
    });
    assert_eq!(sled.disk(disk)["state"], "managed");
}

#[test]
fn a_dropped_dataset_is_destroyed_once_idle_and_can_return() {
    let [disk] = disks();
    let sled = Sled::with(&config(1, &[disk]));
    let pid = sled.pid_of(&disk.zone_name());
    let bundle = sled.plant_large_bundle(disk);
    let download = sled.stall(&format!("{bundle}/download"));
    let debug = sled.pool(disk).join("crypt/debug");
    sled.fence(disk, "?dataset=crypt/debug").refused(409, "is not withdrawn");

    let dropped =
        without(config(2, &[disk]), "datasets", &disk.dataset_id("debug"));
    sled.set_config(&dropped);
    eventually("only the download is left", || {
        let holders = &sled.disk(disk)["withdrawals"][0]["holders"];
        holders[0]["consumer"] == "support-bundles" && holders[1].is_null()
    });
    assert!(debug.exists());
    sled.get(&format!("{bundle}/download")).refused(404, "no debug dataset");

    sled.fence(disk, "?dataset=crypt/debug").expect(204);
    sled.apply(&dropped);
    assert_cut(download);
    assert!(!debug.exists());
    assert_eq!(sled.disk(disk)["state"], "managed");
    assert_eq!(sled.pid_of(&disk.zone_name()), pid);

    sled.apply(&config(3, &[disk]));
    sled.get(&format!("{bundle}/download")).expect(404);
    sled.upload_bundle(&bundle, b"bytes");
}

#[test]
fn a_durable_dataset_outlasts_the_zone_that_uses_it() {
    let [disk] = disks();
    let sled = Sled::with(&config(1, &[disk]));
    let data = sled.pool(disk).join("crucible/data");
    sled.apply(&without(config(2, &[disk]), "zones", &disk.zone_id()));
    assert!(sled.zones().is_empty() && data.exists());

    sled.apply(&config(3, &[disk]));
    let wedge = sled.wedge(&disk.zone_name());
    let dropped =
        without(config(4, &[disk]), "datasets", &disk.dataset_id("crucible"));
    sled.set_config(&dropped);
    eventually("a halt fails", || sled.log().contains("did not halt"));
    assert_eq!(fs::read_to_string(&data).unwrap().lines().count(), 2);

    fs::remove_file(wedge).unwrap();
    sled.apply(&dropped);
    assert!(sled.zones().is_empty() && !data.exists());
}
