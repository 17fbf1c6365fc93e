//! The ledger's copies, on the M.2s and on the U.2s.

use std::fs;

use camino::{Utf8Path, Utf8PathBuf};

use crate::config::{Disk, config, disks};
use crate::sled::{M2S, PROGRAM, Sled, eventually};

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

/// Makes a copy impossible to read or write, until the returned function puts
/// back what it held.
fn take_away(copy: &Utf8Path) -> impl FnOnce() + use<> {
    let (copy, held) = (copy.to_owned(), fs::read(copy).ok());
    _ = fs::remove_file(&copy);
    fs::create_dir(&copy).unwrap();
    move || {
        fs::remove_dir(&copy).unwrap();
        held.inspect(|bytes| fs::write(&copy, bytes).unwrap());
    }
}

fn spare_copy(sled: &Sled, disk: Disk) -> Utf8PathBuf {
    sled.pool(disk).join("config/ledger.json")
}

/// Runs `changes` while the second M.2 is away, and then restarts with only that
/// one.
fn restart_stale(sled: &mut Sled, changes: impl FnOnce(&Sled)) {
    let [first, second] = copies(sled);
    let put_back = take_away(&second);
    changes(sled);
    sled.kill();
    put_back();
    _ = take_away(&first);
    sled.restart();
}

fn generation(sled: &Sled) -> u64 {
    sled.get("/omicron-config").json()["generation"].as_u64().unwrap()
}

#[test]
fn a_stale_m2_does_not_undo_an_expungement() {
    let [disk] = disks();
    for flags in [&[][..], &["--export"]] {
        let mut sled = Sled::with_command(&PROGRAM, flags);
        sled.restart();
        sled.apply(&config(1, &[disk]));
        sled.upload_bundle(&disk.bundle("kept"), b"bytes");
        let done = if flags.is_empty() { "relinquished" } else { "exported" };
        let await_done = |sled: &Sled| {
            eventually("it is let go", || sled.progress(disk, 2) == done);
        };
        restart_stale(&mut sled, |sled| {
            sled.set_config(&config(2, &[]));
            await_done(sled);
        });
        await_done(&sled);
        assert!(sled.zones().is_empty());
        sled.call("POST", &disk.bundle("new"), "").expect(404);
        sled.put("/omicron-config", &config(1, &[disk])).refused(400, "older");

        // A later config can want the disk again, whatever its spare copy says.
        sled.apply(&config(3, &[disk]));
        sled.restart();
        let download = sled.get(&format!("{}/download", disk.bundle("kept")));
        assert_eq!(download.expect(200), b"bytes");
    }
}

#[test]
fn another_u2_remembers_the_expungement_of_a_disk_that_cannot_be_written() {
    let [dead, other] = disks();
    let mut sled = Sled::with(&config(1, &[dead, other]));
    restart_stale(&mut sled, |sled| {
        let put_back = take_away(&spare_copy(sled, dead));
        sled.set_config(&config(2, &[other]));
        put_back();
    });
    assert_eq!(generation(&sled), 2);
    sled.await_relinquished(dead);
}

#[test]
fn spare_copies_are_followed_to_disks_that_the_stale_m2_never_knew() {
    let [first, second] = disks();
    let mut sled = Sled::with(&config(1, &[first]));
    restart_stale(&mut sled, |sled| {
        sled.apply(&config(2, &[second]));
        sled.set_config(&config(3, &[]));
    });
    assert_eq!(generation(&sled), 3);
    sled.await_relinquished(first);
    sled.await_relinquished(second);
}

#[test]
fn a_disk_that_turns_up_after_the_restart_is_not_used_either() {
    let [disk] = disks();
    let mut sled = Sled::with_command(&PROGRAM, &["--export"]);
    sled.restart();
    sled.apply(&config(1, &[disk]));
    let pools = sled.pool(disk).parent().unwrap().to_owned();
    restart_stale(&mut sled, |sled| {
        sled.set_config(&config(2, &[]));
        sled.await_exported(disk);
        // While this link leads nowhere, no pool can be imported.
        fs::remove_dir(&pools).unwrap();
        std::os::unix::fs::symlink("../later", &pools).unwrap();
    });
    assert_eq!(generation(&sled), 1);
    eventually("its import fails", || sled.disk(disk)["state"] == "failed");

    fs::create_dir(sled.root.join("later")).unwrap();
    eventually("it is exported", || sled.progress(disk, 2) == "exported");
    let data =
        sled.root.join(format!("exported/oxp_{}/crucible/data", disk.pool));
    let boots = fs::read_to_string(data).unwrap().lines().count();
    assert_eq!(boots, 1, "its zone did not run again");
}

#[test]
fn an_expungement_that_only_one_device_can_store_is_refused() {
    let [disk] = disks();
    let mut sled = Sled::with(&config(1, &[disk]));
    _ = take_away(&copies(&sled)[1]);
    let put_back = take_away(&spare_copy(&sled, disk));
    sled.put("/omicron-config", &config(2, &[])).refused(503, "only one M.2");
    sled.restart();
    assert_eq!(generation(&sled), 1);
    assert_eq!(sled.disk(disk)["state"], "managed");

    put_back();
    sled.set_config(&config(2, &[]));
}

#[test]
fn a_spare_copy_from_before_a_reset_is_ignored() {
    let [disk] = disks();
    let mut sled = Sled::with(&config(9, &[disk]));
    sled.kill();
    let [first, second] = copies(&sled);
    fs::rename(&first, spare_copy(&sled, disk)).unwrap();
    fs::remove_file(second).unwrap();
    sled.restart();
    sled.apply(&config(1, &[disk]));

    sled.kill();
    fs::remove_file(first).unwrap();
    sled.restart();
    assert_eq!(generation(&sled), 1);
}
