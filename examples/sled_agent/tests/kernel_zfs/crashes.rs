//! `kill -9`, and a power cut.

use std::time::Duration;
use std::{fs, thread};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;

use crate::config::{Disk, config, disks, uuid};
use crate::guest::{self, Device};
use crate::rig::{self, exists, is_imported, plug, pool};
use crate::run::run;
use crate::sled::{M2S, Sled, eventually};

const KILLS: u64 = 6;
/// The first generation after the kills.
const LAST: u64 = 3 + KILLS;

#[test]
#[ignore = "needs the guest: run .ci/zfs-guest"]
fn a_pool_is_exported_through_kills_and_a_power_cut() {
    let Some((mut sled, boot)) = rig::enter() else { return };
    let [leaving, staying] = disks();
    let m2s = M2S.map(|m2| m2.trim_start_matches("pool/int/").to_owned());
    let serials = [leaving.serial(), staying.serial()].into_iter().chain(m2s);
    for (device, serial) in (0..).zip(serials) {
        plug(&sled, &serial, Device(device));
    }
    sled.restart();
    let vm = format!("oxz_propolis-server_{}", uuid("vm"));

    if boot == 1 {
        sled.apply(&config(1, &[leaving, staying]));
        sled.start_vm("vm", &json!({ "root_disk": staying.id }));
        let pid = sled.pid_of(&vm);
        a_survivor_delays_the_export(&mut sled, leaving, staying);
        kill_during_imports_and_exports(&mut sled, leaving, staying);
        assert!(pid.is_some() && sled.pid_of(&vm) == pid);

        // The zones do not sync their logs. The agent does sync what follows.
        sled.apply(&config(LAST, &[leaving, staying]));
        run(&["zpool", "sync", &pool(staying)]);
        sled.wedge(&leaving.zone_name());
        sled.upload_bundle(&staying.bundle("bundle"), b"bytes");
        sled.set_config(&config(LAST + 1, &[staying]));
        guest::cut_power();
    }

    assert_eq!(sled.get("/omicron-config").json()["generation"], LAST + 1);
    sled.apply(&config(LAST + 1, &[staying]));
    sled.await_exported(leaving);
    assert!(!is_imported(leaving));
    assert_eq!(sled.get("/inventory").json()["exported_through"], LAST + 1);
    let download = sled.get(&format!("{}/download", staying.bundle("bundle")));
    assert_eq!(download.expect(200), b"bytes");

    // The VM went with the power, and left a former root.
    assert!(!exists(staying, &format!("crypt/zone/{vm}")));
    let archive = sled.pool(staying).join("crypt/debug").join(&vm);
    let mut logs = archive.read_dir().unwrap().map(Result::unwrap);
    assert!(logs.any(|log| {
        fs::read_to_string(log.path()).unwrap() == format!("{vm} is running\n")
    }));
    guest::pass();
}

fn a_survivor_delays_the_export(sled: &mut Sled, leaving: Disk, staying: Disk) {
    let wedge = sled.wedge(&leaving.zone_name());
    sled.set_config(&config(2, &[staying]));
    restart(sled);
    sled.await_holders(leaving, &["services", "services"]);
    assert!(is_imported(leaving));
    fs::remove_file(wedge).unwrap();
    sled.await_exported(leaving);
    assert!(!is_imported(leaving));
}

fn kill_during_imports_and_exports(
    sled: &mut Sled,
    leaving: Disk,
    staying: Disk,
) {
    let mut rng = StdRng::seed_from_u64(0);
    for generation in 3..LAST {
        let is_wanted = generation % 2 == 1;
        let wanted = &[staying, leaving][..1 + usize::from(is_wanted)];
        sled.set_config(&config(generation, wanted));
        // An import takes some seconds here, and an export about one.
        let limit = if is_wanted { 5000 } else { 1500 };
        thread::sleep(Duration::from_millis(rng.random_range(0..limit)));
        restart(sled);
        sled.apply(&config(generation, wanted));
        if !is_wanted {
            sled.await_exported(leaving);
        }
        assert_eq!(is_imported(leaving), is_wanted, "generation {generation}");
    }
}

/// An agent refuses to start until the last one's `zpool import` has ended.
fn restart(sled: &mut Sled) {
    eventually("the agent starts", || match sled.try_restart() {
        Ok(()) => true,
        Err(refusal) if refusal.contains("a zpool command") => false,
        Err(refusal) => panic!("{refusal}"),
    });
}
