//! What `PUT /omicron-config` and the command line accept and refuse.

use std::process::Command;

use serde_json::{Value, json};

use crate::config::{Disk, config, disks, uuid, without};
use crate::sled::{PROGRAM, Sled, eventually};

#[test]
fn a_full_sled_is_brought_up() {
    let all = disks::<10>();
    let config = config(351, &all);
    assert_eq!(config["datasets"].as_object().unwrap().len(), 60);
    let sled = Sled::with(&config);

    assert_eq!(
        sled.get("/inventory").json()["disks"].as_array().unwrap().len(),
        13
    );
    for disk in all {
        let status = sled.disk(disk);
        assert_eq!(status["state"], "managed");
        let datasets = status["datasets"].as_array().unwrap();
        assert_eq!(datasets.len(), 7, "the six listed, and `config`");
        let exists = |name: &Value| {
            sled.pool(disk).join(name.as_str().unwrap()).is_dir()
        };
        assert!(datasets.iter().all(exists));
        assert!(sled.pid_of(&disk.zone_name()).is_some());
    }
    sled.get(&format!("/disks/{}", uuid("?"))).refused(404, "unknown");
    sled.get("/disks/7").expect(400);
}

#[test]
fn a_bad_config_is_refused_with_its_cause_and_changes_nothing() {
    let [a, b] = disks();
    let mut sled = Sled::with(&config(5, &[a]));
    let before = sled.get("/omicron-config").json();
    let good = config(6, &[a, b]).to_string();
    let edit = |from: &str, to: &str| good.replacen(from, to, 1);
    let with = |disk| config(6, &[a, disk]).to_string();
    let m2 = "00000000-0000-4000-8000-00000000000a".parse().unwrap();
    let entry = &config(6, &[a])["disks"][a.id.to_string()];

    let cases = [
        (config(4, &[a]).to_string(), "older than generation 5"),
        (config(5, &[a, b]).to_string(), "already given"),
        (
            without(config(5, &[a]), "zones", &a.zone_id()).to_string(),
            "already given",
        ),
        (with(Disk { pool: a.pool, ..b }), "both have the pool"),
        (with(Disk { slot: a.slot, ..b }), "SN000000"),
        (with(Disk { id: m2, ..b }), "two disks have the id"),
        (
            edit(r#""disks":{"#, &format!(r#""disks":{{"{}":{entry},"#, a.id)),
            "duplicate",
        ),
        (edit(&a.id.to_string(), &uuid("?").to_string()), "has the id"),
        (
            edit(r#""generation":6"#, r#""generation":"6""#),
            "generation: invalid type",
        ),
        (
            edit(r#""generation":6"#, r#""generation":-6"#),
            "generation: invalid value",
        ),
        (edit(r#""datasets""#, r#""data_sets""#), "missing field `datasets`"),
        (edit(r#""kind":"debug""#, r#""kind":"../x""#), "no dataset kind"),
        (
            edit(r#""type":"crucible""#, r#""type":"../x""#),
            "zone_type.type: unknown variant",
        ),
        (edit("oxp_", "oxi_"), "is not `oxp_<uuid>`"),
        (good[..good.len() - 1].to_owned(), "EOF"),
        (good.repeat(2), "trailing characters"),
        (String::new(), "EOF"),
        (good.clone() + &" ".repeat(1 << 20), "maximum size of 1048576"),
    ];
    for (body, cause) in cases {
        sled.call("PUT", "/omicron-config", body).refused(400, cause);
    }
    let utf16 = format!("\u{feff}{good}");
    let utf16: Vec<_> =
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    sled.call("PUT", "/omicron-config", utf16).refused(400, "not UTF-8");

    sled.get(&format!("/disks/{}", b.id)).expect(404);
    sled.restart();
    assert_eq!(sled.get("/omicron-config").json(), before);
    sled.put("/omicron-config", &config(4, &[a])).refused(400, "older");
}

#[test]
fn a_disk_that_is_an_m2_fails_alone() {
    let [good, bad] = disks();
    let m2 = "00000000-0000-4000-8000-00000000000a";
    let mut config = config(1, &[good, bad]);
    config["disks"][bad.id.to_string()]["identity"] =
        json!({ "vendor": "simulated", "model": "directory", "serial": m2 });
    let mut sled = Sled::new();
    sled.restart();
    sled.set_config(&config);
    for _ in 0..2 {
        eventually("the other disk's zone runs", || {
            sled.pid_of(&good.zone_name()).is_some()
        });
        assert_eq!(sled.disk(good)["state"], "managed");
        assert_eq!(sled.disk(bad)["state"], "failed");
        assert!(!sled.pool(bad).exists());
        sled.restart();
    }
    sled.apply(&crate::config::config(2, &[good]));
    sled.restart();
    assert_eq!(sled.get("/inventory").json()["relinquished_through"], 2);
}

#[test]
fn a_repeat_is_accepted_however_it_was_saved() {
    let mut config = config(1, &disks::<1>());
    let sled = Sled::with(&config);
    config["added_later"] = json!({ "ignored": true });
    let from_windows = format!("\u{feff}{config:#}\n").replace('\n', "\r\n");
    sled.call("PUT", "/omicron-config", from_windows).expect(204);
}

#[test]
fn datasets_and_zones_may_name_a_pool_that_has_left() {
    let [a, b] = disks();
    let sled = Sled::with(&config(1, &[a, b]));
    sled.apply(&without(config(2, &[a, b]), "disks", &b.id.to_string()));
    sled.await_relinquished(b);
    assert_eq!(sled.zones().len(), 1);
}

#[test]
fn serve_refuses_a_public_address_and_a_root_in_use() {
    let sled = Sled::with(&config(1, &[]));
    // The root is taken, so not even a broken check would get as far as
    // listening.
    for (listen, cause) in
        [("0.0.0.0:0", "loopback only"), ("127.0.0.1:0", "another agent")]
    {
        let mut serve = Command::new(&*PROGRAM);
        serve.args(["serve", "--root", sled.root.as_str(), "--listen", listen]);
        let output = serve.output().unwrap();
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause));
    }
}
