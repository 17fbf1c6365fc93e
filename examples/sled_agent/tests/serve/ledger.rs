//! The ledger's two copies.

use std::fs;

use camino::Utf8PathBuf;

use crate::config::{config, disks};
use crate::sled::{M2S, Sled};

/// Generation 2, with the first of `disks()` wanted and the second retired.
const VERSION_1: &str = include_str!("fixtures/ledger-v1.json");

fn copies(sled: &Sled) -> [Utf8PathBuf; 2] {
    M2S.map(|m2| sled.root.join(m2).join("config/ledger.json"))
}

#[test]
fn version_1_is_read() {
    let [wanted, retired] = disks();
    let from_windows = format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n"));
    for text in [VERSION_1, &from_windows] {
        let mut sled = Sled::new();
        let [copy, _] = copies(&sled);
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::write(copy, text).unwrap();
        sled.restart();
        assert_eq!(sled.disk(wanted)["state"], "managed");
        sled.await_relinquished(retired);
        sled.put("/omicron-config", &config(1, &[]))
            .refused(400, "generation 2");
        sled.apply(&config(2, &[wanted]));
    }
}

#[test]
fn the_newest_readable_copy_wins_and_mends_the_other() {
    let [disk] = disks();
    let mut sled = Sled::with(&config(1, &[disk]));
    let copies = copies(&sled);
    let stale = fs::read(&copies[0]).unwrap();
    sled.set_config(&config(2, &[]));
    let newest = fs::read(&copies[0]).unwrap();

    for copy in &copies {
        for damage in [Some(&stale[..]), Some(&newest[..50]), Some(b""), None] {
            sled.kill();
            match damage {
                Some(bytes) => fs::write(copy, bytes).unwrap(),
                None => fs::remove_file(copy).unwrap(),
            }
            sled.restart();
            assert_eq!(sled.get("/omicron-config").json()["generation"], 2);
            assert_eq!(fs::read(copy).unwrap(), newest);
        }
    }
    sled.await_relinquished(disk);
}

#[test]
fn with_no_readable_copy_the_agent_does_not_start() {
    let mut sled = Sled::with(&config(1, &[]));
    let [first, second] = copies(&sled);
    sled.kill();
    fs::remove_file(&second).unwrap();
    let version_2 = VERSION_1.replace(r#""version": 1"#, r#""version": 2"#);
    for (text, cause) in [
        ("", "EOF"),
        (r#"{"version": 1}"#, "missing field"),
        (&version_2, "it is version 2"),
    ] {
        fs::write(&first, text).unwrap();
        let refusal = sled.try_restart().unwrap_err();
        assert!(refusal.contains("no copy of the ledger"), "{refusal}");
        assert!(refusal.contains(cause), "{refusal}");
        assert_eq!(fs::read_to_string(&first).unwrap(), text);
    }
}

#[test]
fn a_config_is_acknowledged_only_if_an_m2_stores_it() {
    let [disk] = disks();
    let mut sled = Sled::with(&config(1, &[]));
    let break_copy = |copy: &Utf8PathBuf| {
        fs::remove_file(copy).unwrap();
        fs::create_dir(copy).unwrap();
    };
    break_copy(&copies(&sled)[0]);
    sled.set_config(&config(2, &[disk]));
    sled.restart();

    break_copy(&copies(&sled)[1]);
    sled.put("/omicron-config", &config(3, &[])).refused(500, "no M.2");
    assert_eq!(sled.get("/omicron-config").json()["generation"], 2);
    assert_eq!(sled.disk(disk)["state"], "managed");
}
