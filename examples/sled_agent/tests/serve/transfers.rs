//! Uploads, downloads and ranges.

use std::fs;
use std::io::{self, Write};

use crate::config::{config, disks, sha256, uuid};
use crate::sled::{M2S, Reply, Sled, client, eventually, zip};

#[test]
fn a_bundle_is_published_only_when_whole() {
    let [disk, other] = disks();
    let sled = Sled::with(&config(1, &[disk, other]));
    let bundle = disk.bundle("bundle");
    let send = |offset, bytes: &[u8]| {
        sled.call("PUT", &format!("{bundle}/transfer?offset={offset}"), bytes)
    };
    let finalize = |bytes| {
        sled.call(
            "POST",
            &format!("{bundle}/finalize?hash={}", sha256(bytes)),
            "",
        )
    };
    let download = || sled.get(&format!("{bundle}/download"));

    send(0, b"early").expect(404);
    finalize(b"").expect(404);
    let misplaced =
        bundle.replace(&disk.dataset_id("debug"), &other.dataset_id("debug"));
    sled.call("POST", &misplaced, "").refused(404, "no debug dataset");

    sled.call("POST", &bundle, "").expect(204);
    send(0, b"abcd").expect(204);
    send(5, b"gap").refused(400, "past the 4 bytes");
    send(-1, b"").refused(400, "query");
    finalize(b"abcdef").refused(400, &format!("is {}", sha256(b"abcd")));
    download().expect(404);

    send(2, b"cdef").expect(204);
    finalize(b"abcdef").expect(204);
    assert_eq!(download().expect(200), b"abcdef");
    sled.get(&format!("{bundle}/download/x")).refused(400, "cannot unzip");

    sled.call("POST", &bundle, "").expect(204);
    send(0, &vec![0; (64 << 20) + 1]).refused(400, "maximum size of 67108864");
    assert_eq!(download().expect(200), b"abcdef");
}

#[test]
fn ranges_and_members() {
    let [disk] = disks();
    let sled = Sled::with(&config(1, &[disk]));
    let text: Vec<_> = (0..1_500_000u32).map(|n| (n % 251) as u8).collect();
    let bytes = zip(&[("logs/a b.log", &text), ("empty", b"")]);
    let (bundle, size) = (disk.bundle("bundle"), bytes.len());
    sled.upload_bundle(&bundle, &bytes);

    let get = |bundle: &str, range: &str| {
        let request = client().get(sled.url(&format!("{bundle}/download")));
        Reply::read(request.header("range", range).call().unwrap()).unwrap()
    };
    for (range, start, end) in [
        ("bytes=0-0", 0, 1),
        ("bytes=70000-1200000", 70_000, 1_200_001),
        ("bytes=1000-", 1000, size),
        ("bytes=-22", size - 22, size),
        ("bytes=5-99999999999", 5, size),
    ] {
        let reply = get(&bundle, range);
        let expected = format!("bytes {start}-{}/{size}", end - 1);
        assert_eq!(reply.headers["content-range"], expected);
        assert!(reply.expect(206) == bytes[start..end], "{range}");
    }
    let past_the_end = get(&bundle, &format!("bytes={size}-"));
    assert_eq!(
        past_the_end.headers["content-range"],
        format!("bytes */{size}")
    );
    past_the_end.refused(416, "outside the file");
    for range in ["bytes=9-3", "bytes=0-1,5-6", "lines=1-2", "bytes=x-"] {
        get(&bundle, range).refused(400, "not one range");
    }
    sled.upload_bundle(&disk.bundle("empty"), b"");
    get(&disk.bundle("empty"), "bytes=-1").expect(416);

    let member = |name| sled.get(&format!("{bundle}/download/{name}"));
    assert!(member("logs%2Fa%20b.log").expect(200) == text);
    assert_eq!(member("empty").expect(200), b"");
    member("absent").refused(404, "no file \"absent\"");
}

#[test]
fn a_bundle_is_deleted_only_once_its_download_ends() {
    let [disk] = disks();
    let sled = Sled::with(&config(1, &[disk]));
    let bundle = sled.plant_large_bundle(disk);
    let mut download = sled.stall(&format!("{bundle}/download/large"));
    sled.call("DELETE", &bundle, "").refused(409, "downloading bundle");
    // A deletion that failed leaves the bundle as it was.
    drop(sled.stall(&format!("{bundle}/download")));

    assert_eq!(io::copy(&mut download, &mut io::sink()).unwrap(), 32 << 20);
    eventually("it is deleted", || {
        sled.call("DELETE", &bundle, "").status == 204
    });
    assert!(
        !sled
            .pool(disk)
            .join(format!("crypt/debug/{}", uuid("large")))
            .exists()
    );
    sled.upload_bundle(&bundle, b"again");
}

#[test]
fn a_stalled_upload_lets_go_when_asked() {
    let [disk] = disks();
    let sled = Sled::with(&config(1, &[disk]));
    let bundle = disk.bundle("bundle");
    sled.call("POST", &bundle, "").expect(204);

    let address = sled.url("").replace("http://", "");
    let mut upload = std::net::TcpStream::connect(address).unwrap();
    let headers = "host: sled\r\ncontent-length: 100";
    write!(
        upload,
        "PUT {bundle}/transfer?offset=0 HTTP/1.1\r\n{headers}\r\n\r\nsome"
    )
    .unwrap();
    eventually("it is open", || {
        sled.holders(disk).contains(&"support-bundles".into())
    });

    sled.set_config(&config(2, &[]));
    sled.await_relinquished(disk);
}

#[test]
fn an_artifact_is_whole_or_absent_and_needs_only_one_m2() {
    let sled = Sled::with(&config(1, &[]));
    let stores = M2S.map(|m2| sled.root.join(m2).join("update"));
    let path = |bytes| format!("/artifacts/{}", sha256(bytes));
    let put = |bytes| sled.call("PUT", &path(bytes), bytes);

    sled.call("PUT", "/artifacts/abc", "").refused(400, "64 hex digits");
    sled.call("PUT", &path(b"one"), "two").refused(400, "the SHA-256 is");
    sled.get(&path(b"one")).expect(404);
    eventually("what was staged is discarded", || {
        stores.iter().all(|store| store.read_dir().unwrap().count() == 0)
    });
    assert_eq!(put(b"one").json()["successful_writes"], 2);

    fs::remove_dir_all(&stores[0]).unwrap();
    assert_eq!(put(b"two").json()["successful_writes"], 1);
    assert_eq!(sled.get(&path(b"one")).expect(200), b"one");
    assert_eq!(sled.get(&path(b"two")).expect(200), b"two");

    fs::remove_dir_all(&stores[1]).unwrap();
    put(b"six").refused(500, "no M.2");
}

#[test]
fn a_claimed_bundle_is_not_deleted_and_its_claim_is_not_disturbed() {
    let [disk] = disks();
    let mut sled = Sled::with(&config(1, &[disk]));
    let bundle = disk.bundle("bundle");
    sled.upload_bundle(&bundle, b"bytes");
    // The next agent claims the dump directory, wherever it has been set.
    sled.kill();
    let conf = sled.root.join("dumpadm.conf");
    let place = sled.pool(disk).join(format!("crypt/debug/{}", uuid("bundle")));
    fs::write(&conf, place.as_str()).unwrap();
    sled.restart();

    sled.call("DELETE", &bundle, "").refused(409, "it is claimed");
    fs::write(sled.root.join(M2S[0]).join("crash/vmdump.0"), "").unwrap();
    eventually("a dump is still saved there", || {
        place.join("vmdump.0").exists()
    });
    assert_eq!(fs::read_to_string(conf).unwrap(), place);
    assert_eq!(sled.get(&format!("{bundle}/download")).expect(200), b"bytes");
}
