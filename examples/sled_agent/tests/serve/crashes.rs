//! `kill -9` at seeded moments, while disks and VMs come and go.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, thread};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::config::{Disk, config, disks, uuid};
use crate::sled::{Sled, Zone, call, eventually};

const KILLS: u64 = 100;

/// What the control plane has sent, and heard back.
struct ControlPlane {
    /// The disks of each generation, from 0.
    sent: Vec<Vec<Disk>>,
    acknowledged: u64,
}

#[test]
fn no_kill_loses_a_config_or_a_zone() {
    let all = disks::<4>().to_vec();
    let mut sled = Sled::with(&config(0, &all));
    let mut plane = ControlPlane { sent: vec![all], acknowledged: 0 };
    let mut caught_on_a_retired_disk = 0;

    for seed in 0..KILLS {
        let mut rng = StdRng::seed_from_u64(seed);
        let moment = Duration::from_micros(rng.random_range(0..120_000));
        let url = sled.url("");
        thread::scope(|scope| {
            scope.spawn(|| while plane.step(&url, &mut rng).is_ok() {});
            thread::sleep(moment);
            sled.kill();
        });
        if seed % 4 == 0 {
            // And again, in the middle of recovery.
            sled.spawn();
            thread::sleep(moment / 4);
            sled.kill();
        }

        // Keeps the survivors alive for long enough to be looked for.
        let survivors = sled.zones();
        let wedges: Vec<_> =
            survivors.iter().map(|z| sled.wedge(&z.name)).collect();
        sled.restart();
        plane.check_ledger(&sled, seed);
        caught_on_a_retired_disk += check_survivors(&sled, &survivors, seed);
        wedges.iter().for_each(|wedge| _ = fs::remove_file(wedge));
    }
    println!(
        "{} configs acknowledged; {caught_on_a_retired_disk} survivors on retired disks",
        plane.acknowledged
    );
    assert!(plane.acknowledged > 0 && caught_on_a_retired_disk > 0);

    // Nothing is left stuck.
    let last = plane.sent.len() as u64;
    sled.apply(&config(last, &disks::<4>()));
    sled.apply(&config(last + 1, &[]));
    eventually("every disk is relinquished", || {
        sled.get("/inventory").json()["relinquished_through"] == last + 1
    });
    assert!(sled.zones().is_empty());
}

impl ControlPlane {
    /// Starts a VM, then removes a disk or adds one. Fails once the agent is
    /// dead.
    fn step(&mut self, url: &str, rng: &mut StdRng) -> Result<(), ureq::Error> {
        let mut wanted = self.sent.last().unwrap().clone();
        let storage = Vec::from_iter(wanted.last().map(|disk| disk.id));
        let spec = json!({ "local_storage": storage }).to_string();
        let vm = uuid([rng.random_range(0..6)]);
        call("PUT", &format!("{url}/vmms/{vm}"), spec.as_bytes())?;

        let slot = rng.random_range(0..4);
        if let Some(index) = wanted.iter().position(|disk| disk.slot == slot) {
            wanted.remove(index);
        } else {
            // It may come back under either of two ids, with either of two
            // pools.
            let mut pick = |what: &str| {
                uuid(format!(
                    "{what} {slot}{}",
                    ["", "'"][rng.random_range(0..2)]
                ))
            };
            wanted.push(Disk { slot, id: pick("disk"), pool: pick("pool") });
        }
        let generation = self.sent.len() as u64;
        let body = config(generation, &wanted).to_string();
        self.sent.push(wanted);
        call("PUT", &format!("{url}/omicron-config"), body.as_bytes())?
            .expect(204);
        self.acknowledged = generation;
        Ok(())
    }

    fn check_ledger(&mut self, sled: &Sled, seed: u64) {
        let ledgered = sled.get("/omicron-config").json();
        let generation = ledgered["generation"].as_u64().unwrap();
        assert!(generation >= self.acknowledged, "seed {seed} lost a config");
        let sent = config(generation, &self.sent[generation as usize]);
        assert_eq!(ledgered["disks"], sent["disks"], "seed {seed}");
        // Only the very config that was ledgered is accepted at its generation.
        sled.set_config(&sent);
        self.acknowledged = generation;
    }
}

/// Checks that each surviving zone has a claim on every pool that it uses, and
/// so is not left to the audit. Gives the number whose disk is releasing.
fn check_survivors(sled: &Sled, survivors: &[Zone], seed: u64) -> usize {
    let inventory = sled.get("/inventory").json();
    let disks = inventory["disks"].as_array().unwrap();
    let mut releasing = BTreeSet::new();
    // Whatever is alive now was alive when the inventory was taken.
    let mut alive = sled.zones();
    alive.retain(|zone| survivors.iter().any(|old| old.pid == zone.pid));
    for (zone, pool) in
        alive.iter().flat_map(|z| z.pools.iter().map(move |p| (z, p)))
    {
        let name = format!("oxp_{pool}");
        let is_its_claim = |holder: &Value| {
            holder["key"] == *zone.name && holder["location"]["pool"] == name
        };
        let mut holders =
            disks.iter().flat_map(|d| d["holders"].as_array().unwrap());
        assert!(
            holders.any(is_its_claim),
            "seed {seed}: {zone:?} {inventory:#}"
        );
        for disk in disks.iter().filter(|disk| disk["pool"] == name) {
            assert_ne!(disk["state"], "relinquished", "seed {seed}: {zone:?}");
            if disk["state"] == "releasing" {
                releasing.insert(zone.pid);
            }
        }
    }
    releasing.len()
}
