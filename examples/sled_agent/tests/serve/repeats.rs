//! A client that hears no answer sends its request again, and must be given the
//! same answer.

use std::{fs, thread};

use serde_json::json;

use crate::config::{config, disks, sha256, uuid, without};
use crate::sled::{Sled, eventually};

/// Sends a request three times at once, and then once more.
#[track_caller]
fn repeat(sled: &Sled, method: &str, path: &str, body: &str, status: u16) {
    let send = || sled.call(method, path, body);
    let replies = thread::scope(|scope| {
        let copies = [(); 3].map(|()| scope.spawn(send));
        copies.map(|copy| copy.join().unwrap())
    });
    let last = send().expect(status);
    for reply in replies {
        assert_eq!(reply.expect(status), last, "{method} {path}");
    }
}

#[test]
fn bundles_and_artifacts() {
    let [disk] = disks();
    let mut sled = Sled::with(&config(1, &[disk]));
    let bundle = disk.bundle("bundle");
    let transfer = |offset: u64| format!("{bundle}/transfer?offset={offset}");
    let finalize = |bytes| format!("{bundle}/finalize?hash={}", sha256(bytes));
    repeat(&sled, "POST", &bundle, "", 204);
    repeat(&sled, "PUT", &transfer(0), "abc", 204);
    repeat(&sled, "PUT", &transfer(3), "def", 204);
    for _ in 0..2 {
        repeat(&sled, "POST", &finalize(b"abcdef"), "", 204);
        repeat(&sled, "PUT", &transfer(3), "def", 204);
        sled.restart();
    }

    // A request that differs is not a repeat.
    sled.call("POST", &finalize(b"abc"), "").refused(400, "the SHA-256 is");
    for (offset, chunk) in [(3, "xyz"), (3, "defg"), (u64::MAX, "f")] {
        sled.call("PUT", &transfer(offset), chunk).refused(409, "other bytes");
    }
    assert_eq!(sled.get(&format!("{bundle}/download")).expect(200), b"abcdef");
    repeat(&sled, "DELETE", &bundle, "", 204);

    let artifact = format!("/artifacts/{}", sha256(b"bytes"));
    repeat(&sled, "PUT", &artifact, "bytes", 200);
    repeat(&sled, "GET", &artifact, "", 200);
}

#[test]
fn vms_and_probes() {
    let [root, storage] = disks();
    let mut sled = Sled::with(&config(1, &[root, storage]));
    let vmm = format!("/vmms/{}", uuid("vm"));
    let spec = json!({ "local_storage": [storage.id] }).to_string();
    let probes = json!({ "probes": [{ "id": uuid("probe") }] }).to_string();
    let start_both = |sled: &Sled| {
        repeat(sled, "PUT", &vmm, &spec, 204);
        repeat(sled, "PUT", "/probes", &probes, 204);
        Vec::from_iter(sled.zones().iter().map(|zone| zone.pid))
    };
    let pids = start_both(&sled);
    assert_eq!(pids.len(), 4, "two services, a VM and a probe");
    sled.restart();
    assert_eq!(start_both(&sled), pids);
    sled.put(&vmm, &json!({})).refused(409, "other settings");

    let wedge = sled.wedge(&format!("oxz_propolis-server_{}", uuid("vm")));
    repeat(&sled, "DELETE", &vmm, "", 204);
    sled.call("PUT", &vmm, &spec).refused(409, "is stopping");
    fs::remove_file(wedge).unwrap();
    repeat(&sled, "PUT", "/probes", r#"{"probes": []}"#, 204);
    eventually("both have halted", || sled.zones().len() == 2);
    sled.restart();
    repeat(&sled, "DELETE", &vmm, "", 204);
}

#[test]
fn configs_and_fences() {
    let [disk] = disks();
    let sled = Sled::with(&config(1, &[disk]));
    let bundle = sled.plant_large_bundle(disk);
    let _download = sled.stall(&format!("{bundle}/download"));
    let dropped =
        without(config(2, &[disk]), "datasets", &disk.dataset_id("debug"));
    repeat(&sled, "PUT", "/omicron-config", &dropped.to_string(), 204);
    eventually("it is withdrawn", || {
        sled.disk(disk)["withdrawals"][0].is_object()
    });

    let fence = format!("/disks/{}/fence", disk.id);
    let fence_debug = format!("{fence}?dataset=crypt/debug");
    repeat(&sled, "POST", &fence_debug, "", 204);
    sled.apply(&dropped);
    repeat(&sled, "POST", &fence_debug, "", 204);
    for in_use_or_unknown in ["crypt", "crypt/zone/oxz_any", "crypt/degub"] {
        let query = format!("?dataset={in_use_or_unknown}");
        sled.fence(disk, &query).refused(409, "is not withdrawn");
    }

    repeat(&sled, "PUT", "/omicron-config", &config(3, &[]).to_string(), 204);
    repeat(&sled, "POST", &fence, "", 204);
    sled.await_relinquished(disk);
    repeat(&sled, "POST", &fence, "", 204);
}
