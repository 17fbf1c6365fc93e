//! Paths, locations and names as values.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind as IoKind;

use disk_lease::{
    DatasetName, DiskId, DiskSpec, ErrorKind, Location, PoolName, Registry,
    RegistryConfig,
};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn paths_join_split_order_and_hash() -> TestResult {
    let rig = Rig::new().await;
    let (lease, second) = (rig.lease("a"), rig.lease("b"));
    let (root, file) = (path(&lease, ""), path(&lease, "./a//b/./..c/"));
    assert_eq!(file.relative_path(), "a/b/..c");
    assert_eq!((file.file_name(), root.file_name()), (Some("..c"), None));
    assert_eq!(file.parent(), Some(path(&lease, "a/b")));
    assert_eq!(root.parent(), None);
    assert_eq!(file.disk().id(), rig.id);

    assert_eq!(file.strip_prefix(&root), Some("a/b/..c"));
    assert_eq!(file.strip_prefix(&path(&lease, "a")), Some("b/..c"));
    assert_eq!(file.strip_prefix(&file), Some(""));
    assert_eq!(file.strip_prefix(&path(&lease, "a/b/..c/d")), None);
    assert_eq!(path(&lease, "ab").strip_prefix(&path(&lease, "a")), None);
    assert_eq!(file.strip_prefix(&lease.disk().dataset(ZONE)?.root()), None);

    let (same, hasher) = (path(&second, "a/b/..c"), RandomState::new());
    assert_eq!(file, same);
    assert_eq!(hasher.hash_one(&file), hasher.hash_one(&same));
    assert_ne!(hasher.hash_one(&file), hasher.hash_one(&root));
    assert!(root < file && file < path(&lease, "b"));
    let other = rig.lease_other();
    assert_ne!(file, path(&other, "a/b/..c"));
    Ok(())
}

#[tokio::test]
async fn join_refuses_each_bad_path_with_its_own_error() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let longest = "a/".repeat(2047) + "bb";
    for good in [&longest, &"n".repeat(255)] {
        assert_eq!(path(&lease, good).relative_path(), good);
    }
    for (base, bad, expected) in [
        ("a", "..", ErrorKind::PathEscapes),
        ("", "a/../b", ErrorKind::PathEscapes),
        ("", "/etc/passwd", ErrorKind::PathAbsolute),
        ("", "a\0b", ErrorKind::PathHasNul),
        ("", &"n".repeat(256), ErrorKind::PathTooLong),
        ("", &"é".repeat(100_000), ErrorKind::PathTooLong),
        ("", &format!("{longest}b"), ErrorKind::PathTooLong),
        (&longest[1..][1..], "cc", ErrorKind::PathTooLong),
    ] {
        let refused = error(path(&lease, base).join(bad));
        assert_eq!(refused.kind(), expected);
        assert_eq!(refused.io_kind(), IoKind::InvalidInput);
        assert!(refused.to_string().len() < base.len() + 600);
    }
    Ok(())
}

#[tokio::test]
async fn dataset_and_snapshot_names_follow_zfs() -> TestResult {
    for good in ["a", "crypt/zone/oxz_A-1.2:3 x", "...", &"n".repeat(255)] {
        assert_eq!(good.parse::<DatasetName>()?.to_string(), good);
    }
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let debug = lease.disk().dataset(DEBUG)?;
    let long = "n".repeat(256);
    for bad in ["", ".", "..", "/a", "a/", "a/../b", "a@b", "a\n", "é", &long]
    {
        assert_eq!(kind(DatasetName::new(bad)), ErrorKind::InvalidName);
        assert_eq!(kind(debug.nested(bad)), ErrorKind::InvalidName);
        assert_eq!(kind(debug.snapshot(bad)), ErrorKind::InvalidName);
        assert!(serde_json::from_value::<DatasetName>(json!(bad)).is_err());
    }
    assert_eq!(kind(debug.snapshot("a/b")), ErrorKind::InvalidName);
    assert_eq!(kind(debug.nested(&long[..250])), ErrorKind::InvalidName);
    assert_eq!(rig.id.to_string().parse::<DiskId>()?, rig.id);
    Ok(())
}

#[tokio::test]
async fn a_location_holds_nothing_and_needs_its_own_disk() -> TestResult {
    let rig = Rig::new().await;
    let remembered = HashSet::from([path(&rig.lease("a"), "file").location()]);
    let location = remembered.iter().next().unwrap();
    assert!(rig.holders().is_empty());

    rig.lease("b").disk().path(location)?.write("again").await?;
    assert_eq!(rig.real("file"), "again");
    let wrong = kind(rig.lease_other().disk().path(location));
    assert_eq!(wrong, ErrorKind::WrongDisk);
    assert!(is_relinquished(&rig.expunge().await));
    Ok(())
}

#[test]
fn a_location_from_json_is_checked() -> TestResult {
    let owner = Owner::managing(&[1]);
    owner.offer(id(1), DEBUG)?;
    let lease = owner.consumer.lease(id(1))?;
    let location =
        lease.disk().dataset(DEBUG)?.snapshot("s")?.join("a/b")?.location();
    let good = json!({
        "disk": id(1),
        "pool": format!("oxp_{}", id(1)),
        "dataset": "crypt/debug",
        "snapshot": "s",
        "path": "a/b",
    });
    assert_eq!(serde_json::to_value(&location)?, good);
    let with = |field: &str, value| {
        let mut changed = good.clone();
        changed[field] = value;
        serde_json::from_value::<Location>(changed)
    };
    assert_eq!(with("path", json!("./a//b"))?, location);
    for field in ["dataset", "snapshot", "path"] {
        assert!(with(field, json!("../up")).is_err(), "{field}");
        assert!(with(field, json!("/etc")).is_err(), "{field}");
    }
    let other_pool = with("pool", serde_json::to_value(pool(2))?)?;
    assert_eq!(kind(lease.disk().path(&other_pool)), ErrorKind::WrongDisk);
    Ok(())
}

#[tokio::test]
async fn a_foreign_path_is_found_in_the_innermost_dataset() -> TestResult {
    let mut rig = Rig::new().await;
    let m2 = rig.sled.add_m2().await;
    let (consumer, lease) = (rig.registry().consumer("a"), rig.lease("a"));
    rig.sled.create_dataset(rig.id, DEBUG.child("inner")?);
    let debug = lease.disk().dataset(DEBUG)?;
    for (real, expected) in [
        ("", debug.root()),
        ("innermost/file", debug.join("innermost/file")?),
        ("inner/file", debug.nested("inner")?.join("file")?),
        (".zfs/snapshot/s/a/b", debug.snapshot("s")?.join("a/b")?),
    ] {
        assert_eq!(
            consumer.locate(rig.dir.join(real)).await?,
            expected.location()
        );
        assert_eq!(lease.disk().locate(rig.dir.join(real)).await?, expected);
    }
    let config = rig.sled.root().join(format!("pool/int/{m2}/config"));
    let expected = consumer.location(m2, DatasetName::CONFIG)?;
    assert_eq!(consumer.locate(config).await?, expected);
    assert_eq!(expected.pool().to_string(), format!("oxi_{m2}"));
    Ok(())
}

#[tokio::test]
async fn a_lookup_tells_an_unmanaged_disk_from_no_disk() -> TestResult {
    let rig = Rig::new().await;
    let (consumer, lease) = (rig.registry().consumer("a"), rig.lease("a"));
    let root = rig.sled.root();
    for (real, expected) in [
        (root.join(format!("pool/ext/{}/x", id(9))), ErrorKind::UnmanagedDisk),
        (root.join("pool/ext/not-a-uuid"), ErrorKind::NotADisk),
        (root.join("var/log"), ErrorKind::NotADisk),
        ("/elsewhere".into(), ErrorKind::NotADisk),
        ("relative".into(), ErrorKind::NotADisk),
        (rig.dir.join("../zone"), ErrorKind::PathEscapes),
        (rig.dir.with_file_name("debugger"), ErrorKind::NotMounted),
    ] {
        assert_eq!(kind(consumer.locate(&real).await), expected, "{real}");
    }
    let other = rig.sled.dataset_dir(rig.other, DEBUG);
    assert_eq!(kind(lease.disk().locate(other).await), ErrorKind::WrongDisk);
    let up = lease.disk().locate(rig.dir.join("../zone")).await;
    assert_eq!(kind(up), ErrorKind::PathEscapes);
    assert_eq!(kind(consumer.location(id(9), DEBUG)), ErrorKind::UnknownDisk);

    rig.expunge().await;
    assert_eq!(kind(consumer.locate(&rig.dir).await), ErrorKind::UnmanagedDisk);
    assert_eq!(lease.disk().locate(&rig.dir).await?, path(&lease, ""));
    Ok(())
}

#[test]
fn a_zfs_name_is_found_on_a_managed_pool() -> TestResult {
    for name in [pool(1), m2(1).pool(), PoolName::Ramdisk] {
        assert_eq!(name.to_string().parse::<PoolName>()?, name);
    }
    let owner = Owner::managing(&[1]);
    let locate = |name: String| owner.consumer.locate_dataset(&name);
    let zone = owner.consumer.location(id(1), ZONE)?;
    assert_eq!(locate(format!("{}/crypt/zone", pool(1)))?, zone);
    let snapshot = locate(format!("{}/crypt/zone@s", pool(1)))?;
    assert_eq!((snapshot.dataset(), snapshot.snapshot()), (&ZONE, Some("s")));
    for (name, expected) in [
        (format!("{}/crypt", pool(2)), ErrorKind::UnmanagedDisk),
        (format!("{}/..", pool(1)), ErrorKind::InvalidName),
        (format!("{}/a@..", pool(1)), ErrorKind::InvalidName),
        ("oxp_1/crypt".into(), ErrorKind::NotADisk),
        ("tank/crypt".into(), ErrorKind::NotADisk),
    ] {
        assert_eq!(kind(locate(name)), expected);
    }
    Ok(())
}

#[tokio::test]
async fn the_ramdisk_has_only_what_it_offers() -> TestResult {
    let rig = Rig::new().await;
    let (consumer, root) = (rig.registry().consumer("a"), rig.sled.root());
    rig.sled.pools().create("rpool/zone")?;
    rig.registry().adopt(DiskSpec::ramdisk())?;
    rig.registry()
        .offer_dataset(DiskId::RAMDISK, DatasetName::RAMDISK_ZONE)
        .await?;
    let zone = consumer.locate(root.join("zone/oxz_switch")).await?;
    assert_eq!(zone.disk(), DiskId::RAMDISK);
    assert_eq!(zone.to_string(), "[rpool/zone] oxz_switch");
    assert_eq!(
        kind(consumer.locate(root.join("var")).await),
        ErrorKind::NotADisk
    );
    Ok(())
}

#[test]
fn a_registry_needs_its_root() {
    let log = slog::Logger::root(slog::Discard, slog::o!());
    let root = concat!(env!("CARGO_TARGET_TMPDIR"), "/no-such-root").into();
    let config = RegistryConfig { root, ..Default::default() };
    let refused = Registry::new(&log, config).unwrap_err();
    assert_eq!(refused.kind(), IoKind::NotFound);
    assert!(refused.to_string().contains("no-such-root"));
}

#[tokio::test]
async fn stems_and_extensions_are_stds() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    for name in ["a", "d.x/a", "d/a.log", "a.tar.gz", ".hidden", "a.", "é.é"]
    {
        let (ours, control) = (path(&lease, name), camino::Utf8Path::new(name));
        assert_eq!(ours.extension(), control.extension());
        assert_eq!(ours.file_stem(), control.file_stem());
        assert_eq!(
            ours.with_file_name("b")?.relative_path(),
            control.with_file_name("b")
        );
        assert_eq!(
            ours.with_extension("x.y")?.relative_path(),
            control.with_extension("x.y")
        );
    }
    let file = path(&lease, "d/a.log");
    assert_eq!(file.with_extension("")?.relative_path(), "d/a");
    for bad in [
        file.with_file_name(".."),
        file.with_file_name("/etc"),
        file.with_extension("x/../.."),
        file.with_extension("\0"),
    ] {
        assert_eq!(error(bad).io_kind(), IoKind::InvalidInput);
    }
    Ok(())
}
