//! Zones that fail, their logs, and dumps.

use std::fs;
use std::io::{Cursor, Read};

use serde_json::json;

use crate::config::{config, disks, sha256, uuid};
use crate::sled::{M2S, Sled, eventually};

#[test]
fn a_zone_that_will_not_halt_keeps_both_its_disks_through_a_fence_and_a_restart()
 {
    let [root, storage] = disks();
    let mut sled = Sled::with(&config(1, &[root, storage]));
    let spec = json!({ "root_disk": root.id, "local_storage": [storage.id] });
    let wedge = sled.wedge(&sled.start_vm("vm", &spec));
    sled.set_config(&config(2, &[]));
    for _ in 0..2 {
        for disk in [root, storage] {
            sled.fence(disk, "").expect(204);
            sled.await_holders(disk, &["instances"]);
            assert_eq!(sled.disk(disk)["state"], "releasing");
        }
        sled.restart();
    }
    fs::remove_file(wedge).unwrap();
    sled.await_relinquished(root);
    sled.await_relinquished(storage);
    assert!(sled.zones().is_empty());
}

#[test]
fn a_failed_install_leaves_nothing_behind() {
    let [disk] = disks();
    let sled = Sled::with(&config(1, &[disk]));
    let vmm = format!("/vmms/{}", uuid("vm"));
    let spec = |image: &[u8]| {
        sled.call("PUT", &format!("/artifacts/{}", sha256(image)), image)
            .expect(200);
        json!({ "image": sha256(image) })
    };
    sled.put(&vmm, &json!({ "image": sha256(b"") }))
        .refused(404, "no artifact");
    sled.put(&vmm, &json!({ "root_disk": uuid("?") })).refused(404, "unknown");
    sled.put(&vmm, &json!({ "rootdisk": disk.id }))
        .refused(400, "unknown field");
    for _ in 0..2 {
        sled.put(&vmm, &spec(&[b'x'; 2048])).refused(500, "tar");
    }
    assert!(!sled.holders(disk).contains(&"instances".into()));
    let roots = sled.pool(disk).join("crypt/zone");
    assert_eq!(roots.read_dir().unwrap().count(), 1);

    let (mut tar, mut header) =
        (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(2);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    tar.append_data(&mut header, "motd", &b"hi"[..]).unwrap();
    let zone = sled.start_vm("vm", &spec(&tar.into_inner().unwrap()));
    assert_eq!(fs::read(roots.join(&zone).join("motd")).unwrap(), b"hi");
    sled.put(&vmm, &json!({})).refused(409, "already exists");

    sled.call("DELETE", &vmm, "").expect(204);
    eventually("the VM is gone", || !roots.join(&zone).exists());
    eventually("it holds nothing", || {
        !sled.holders(disk).contains(&"instances".into())
    });
}

#[test]
fn a_zone_is_bundled_with_its_logs_from_every_disk() {
    let [archive, root] = disks();
    let sled = Sled::with(&config(1, &[archive]));
    eventually("the collector chooses", || {
        sled.holders(archive).contains(&"dump-devices".into())
    });
    sled.apply(&config(2, &[archive, root]));
    let zone = root.zone_name();
    // The collector takes the durable dataset's log after the root's.
    let rotated = sled.pool(root).join("crucible/log/data.log.0");
    eventually("the rotated logs are archived", || !rotated.exists());

    let logs = sled.get(&format!("/support/logs/download/{zone}")).expect(200);
    assert_eq!(zip::ZipArchive::new(Cursor::new(logs)).unwrap().len(), 3);
    sled.get("/support/logs/download/oxz_none").refused(404, "has no logs");
    sled.get(&format!("/zones/bundles/{zone}")).refused(404, "no bundle");

    sled.set_config(&config(3, &[archive]));
    sled.await_relinquished(root);
    let bundle = sled.get(&format!("/zones/bundles/{zone}")).expect(200);
    let mut tar = tar::Archive::new(flate2::read::GzDecoder::new(&bundle[..]));
    let logs = tar.entries().unwrap().map(Result::unwrap).map(|mut entry| {
        let mut text =
            entry.path().unwrap().parent().unwrap().display().to_string()
                + ": ";
        entry.read_to_string(&mut text).unwrap();
        text
    });
    let expected = [
        format!("oxp_{}/live: {zone} is running\n", root.pool),
        format!("oxp_{}/archived: {zone} is booting\n", archive.pool),
        format!("oxp_{}/archived: {zone} is booting\n", archive.pool),
    ];
    assert_eq!(logs.collect::<Vec<_>>(), expected);
}

#[test]
fn dumps_follow_the_debug_dataset_when_its_disk_leaves() {
    let [first, second] = disks();
    let mut sled = Sled::with(&config(1, &[first]));
    let save_dump = |sled: &Sled, name, disk| {
        fs::write(sled.root.join(M2S[1]).join("crash").join(name), "").unwrap();
        let saved = sled.pool(disk).join("crypt/debug").join(name);
        eventually("the dump is saved", || saved.exists());
    };
    save_dump(&sled, "vmdump.0", first);
    sled.apply(&config(2, &[first, second]));
    sled.restart();
    assert!(sled.holders(first).contains(&"dump-devices".into()));

    sled.set_config(&config(3, &[second]));
    sled.await_relinquished(first);
    let configured =
        fs::read_to_string(sled.root.join("dumpadm.conf")).unwrap();
    assert_eq!(configured, sled.pool(second).join("crypt/debug"));
    save_dump(&sled, "vmdump.1", second);
}
