//! Roots that the agents of earlier releases wrote.
//!
//! Each agent had the first of `disks()` wanted, with a service, a VM and two
//! support bundles, and had just relinquished the second. It was killed while
//! it staged an artifact.

use std::fs;
use std::io::{Cursor, Read};

use flate2::read::GzDecoder;

use crate::config::{config, disks, sha256, uuid};
use crate::sled::{M2S, Sled, eventually};

#[test]
fn a_root_from_0_1_0_opens_whole() {
    let root = include_bytes!("fixtures/root-0.1.0.tar.gz");
    check_opens_whole(root, "/tmp/sled-v1", 1);
}

#[test]
fn a_root_from_0_2_0_opens_whole() {
    let root = include_bytes!("fixtures/root-0.2.0.tar.gz");
    check_opens_whole(root, "/tmp/sled-v2", 2);
}

/// `archived_logs` is how many of the retired disk's logs that agent archived.
fn check_opens_whole(root: &[u8], written_at: &str, archived_logs: usize) {
    let [wanted, retired] = disks();
    let mut sled = Sled::new();
    tar::Archive::new(GzDecoder::new(root)).unpack(&sled.root).unwrap();
    let conf = sled.root.join("dumpadm.conf");
    let savecore = fs::read_to_string(&conf).unwrap();
    let savecore = savecore.replace(written_at, sled.root.as_str());
    fs::write(&conf, &savecore).unwrap();
    let stores = M2S.map(|m2| sled.root.join(m2).join("update"));
    let entries = || stores.each_ref().map(|s| s.read_dir().unwrap().count());
    assert_eq!(entries(), [2, 2], "an artifact and a staged file");

    sled.restart();
    assert_eq!(entries(), [1, 1]);
    let artifact = sled.get(&format!("/artifacts/{}", sha256(b"an artifact")));
    assert_eq!(artifact.expect(200), b"an artifact");

    // Only the very config that was ledgered is accepted at its generation.
    sled.put("/omicron-config", &config(3, &[])).refused(400, "already given");
    sled.apply(&config(3, &[wanted]));
    sled.await_relinquished(retired);
    assert!(sled.holders(wanted).contains(&"dump-devices".into()));
    assert_eq!(fs::read_to_string(&conf).unwrap(), savecore);

    let finalize = format!("finalize?hash={}", sha256(b"a bundle"));
    sled.call("POST", &format!("{}/{finalize}", wanted.bundle("partial")), "")
        .expect(204);
    for bundle in [wanted.bundle("whole"), wanted.bundle("partial")] {
        let download = sled.get(&format!("{bundle}/download"));
        assert_eq!(download.expect(200), b"a bundle");
    }
    let archived = format!("/support/logs/download/{}", retired.zone_name());
    let archived = Cursor::new(sled.get(&archived).expect(200));
    assert_eq!(zip::ZipArchive::new(archived).unwrap().len(), archived_logs);

    // The zones' processes are gone, so the new agent bundles them too.
    let vm = format!("oxz_propolis-server_{}", uuid("vm"));
    for zone in [retired.zone_name(), wanted.zone_name(), vm] {
        let path = format!("/zones/bundles/{zone}");
        eventually("it is bundled", || sled.get(&path).status == 200);
        let mut tar = Vec::new();
        let bundle = sled.get(&path).expect(200);
        GzDecoder::new(&bundle[..]).read_to_end(&mut tar).unwrap();
        let line = format!("{zone} is running");
        assert!(String::from_utf8_lossy(&tar).contains(&line), "{zone}");
    }
    let data = sled.pool(wanted).join("crucible/data");
    eventually("the service runs again, on its old data", || {
        fs::read_to_string(&data).unwrap().lines().count() == 2
    });
}
