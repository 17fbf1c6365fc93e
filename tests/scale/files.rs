//! A wide directory, a deep tree and a long stream.

use std::{fs, thread};

use disk_lease::testing::TestSled;
use disk_lease::{DatasetName, Lease};
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use crate::process::{Usage, report};
use crate::{Laps, debug_root, passed_elsewhere};

/// One disk, in a process that may open few files. `None` means that the test
/// has passed in another process.
async fn one_disk() -> Option<(TestSled, Lease)> {
    if passed_elsewhere() {
        return None;
    }
    let few = Rlimit { current: Some(48), maximum: Some(48) };
    setrlimit(Resource::Nofile, few).unwrap();
    let sled = TestSled::new(1).await;
    let lease = sled.registry().consumer("test").lease(sled.disk_ids()[0]);
    Some((sled, lease.unwrap()))
}

#[tokio::test]
#[ignore = "slow: run .ci/real-disks"]
async fn a_directory_of_a_million_entries() {
    /// Links are much quicker to make than files, up to ext4's limit of 65,000.
    const LINKS: usize = 50_000;
    let Some((sled, lease)) = one_disk().await else { return };
    let real =
        sled.dataset_dir(lease.disk_id(), DatasetName::DEBUG).join("wide");
    let dir = debug_root(&lease).join("wide").unwrap();
    for count in [100_000, 1_000_000] {
        let mut laps = Laps::start();
        fs::create_dir(&real).unwrap();
        let entry = |n: usize| real.join(n.to_string());
        for n in 0..count {
            match n % LINKS {
                0 => fs::write(entry(n), "x").unwrap(),
                link => fs::hard_link(entry(n - link), entry(n)).unwrap(),
            }
        }
        laps.end("set up");

        let listing = dir.read_dir().await.unwrap();
        laps.end("read_dir");
        let mut seen = vec![false; count];
        assert_eq!(listing.len(), count);
        for entry in listing.map(Result::unwrap) {
            assert_eq!(entry.metadata().len(), 1);
            seen[entry.file_name().parse::<usize>().unwrap()] = true;
        }
        assert!(!seen.contains(&false));
        laps.end("iterate");
        dir.remove_dir_all().await.unwrap();
        laps.end("remove_dir_all");
        assert!(!real.exists());
        report(format!("{count} entries: {laps}; {}", Usage::now()));
    }
}

#[tokio::test]
#[ignore = "slow: run .ci/real-disks"]
async fn a_tree_a_thousand_deep() {
    const DEPTH: usize = 1000;
    /// Recursing this deep would take only 64 bytes a level to overflow.
    const STACK: usize = 64 * DEPTH;
    let Some((sled, lease)) = one_disk().await else { return };
    let real = sled.dataset_dir(lease.disk_id(), DatasetName::DEBUG);
    let root = debug_root(&lease).blocking();

    let work = || {
        let mut laps = Laps::start();
        let bottom = root.join("d/".repeat(DEPTH)).unwrap();
        bottom.create_dir_all().unwrap();
        laps.end("create_dir_all");
        // Siblings, so that a walk has reason to come back to every level.
        for depth in 1..=DEPTH {
            let level = real.join("d/".repeat(depth));
            fs::create_dir(level.join("sibling")).unwrap();
            fs::write(level.join("sibling/file"), depth.to_string()).unwrap();
        }
        laps.end("set up");

        let deepest = bottom.join("sibling/file").unwrap();
        assert_eq!(deepest.read_to_string().unwrap(), DEPTH.to_string());
        laps.end("read at the bottom");
        let walk: Vec<_> = root.walk().unwrap().map(Result::unwrap).collect();
        laps.end("walk");
        assert_eq!(walk.len(), 3 * DEPTH);
        assert!(walk.iter().any(|entry| entry.path() == deepest));
        root.join("d").unwrap().remove_dir_all().unwrap();
        laps.end("remove_dir_all");
        assert_eq!(real.read_dir().unwrap().count(), 0);
        laps
    };
    let laps = thread::scope(|scope| {
        let small = thread::Builder::new().stack_size(STACK);
        small.spawn_scoped(scope, work).unwrap().join().unwrap()
    });
    report(format!("{laps}; on a stack of {STACK} bytes"));
}

#[tokio::test]
#[ignore = "slow: run .ci/real-disks"]
async fn a_stream_of_four_gibibytes() {
    const BLOCK: usize = 64 << 10;
    /// One more than 32 bits can address.
    const BLOCKS: u64 = (4 << 30) / BLOCK as u64 + 1;
    const BUFFERS_KIB: u64 = 16 << 10;
    let Some((sled, lease)) = one_disk().await else { return };
    let path = debug_root(&lease).join("stream").unwrap();
    let (mut block, mut read) = (vec![7; BLOCK], vec![0; BLOCK]);
    let stamp = |block: &mut [u8], n: u64| {
        block[..8].copy_from_slice(&n.to_le_bytes());
    };
    let (before, mut laps) = (Usage::now(), Laps::start());

    let mut file = path.create().await.unwrap();
    for n in 0..BLOCKS {
        stamp(&mut block, n);
        file.write_all(&block).await.unwrap();
    }
    file.close().await.unwrap();
    laps.end("write");
    let real = sled.dataset_dir(lease.disk_id(), DatasetName::DEBUG);
    let len = real.join("stream").metadata().unwrap().len();
    assert_eq!(len, BLOCKS * BLOCK as u64);

    let mut file = path.open().await.unwrap();
    for n in 0..BLOCKS {
        stamp(&mut block, n);
        file.read_exact(&mut read).await.unwrap();
        assert!(read == block, "block {n} differs");
    }
    laps.end("read and compare");
    assert_eq!(file.read(&mut read).await.unwrap(), 0);
    assert_eq!(file.stream_position().await.unwrap(), len);

    let growth = Usage::now().peak_kib - before.peak_kib;
    report(format!("{len} bytes: {laps}; peak memory grew by {growth} KiB"));
    assert!(growth < BUFFERS_KIB);
}
