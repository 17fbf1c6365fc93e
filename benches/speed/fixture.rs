//! The files that the I/O rows share, reachable in each contender's way.

use std::io;

use camino::Utf8PathBuf;
use cap_std::fs::Dir;
use disk_lease::{Lease, LeasedPath};

use crate::sled::{MountedSled, Place};

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;
pub const LARGE: usize = 64 * MIB;

/// Sizes on and off powers of two.
const FILES: [(&str, usize); 6] = [
    ("700 B", 700),
    ("4 KiB", 4 * KIB),
    ("50 KB", 50_000),
    ("1 MiB", MIB),
    ("5 MB", 5_000_000),
    ("64 MiB", LARGE),
];

/// Its files are four directories down, in a zone's `root/var/svc/log`.
pub struct Fixture {
    dirs: [Place; 2],
    leases: [Lease; 2],
    /// Already open at that directory.
    pub cap: Dir,
    pub bytes: Vec<u8>,
}

impl Fixture {
    /// Leaked, so that tasks can borrow it.
    pub fn leaked(sled: &MountedSled) -> &'static Self {
        let dirs = [sled.logs.clone(), sled.archive.clone()];
        dirs.iter().for_each(Place::clear);
        let lease = |dir: &Place| sled.consumer.lease(dir.location.disk());
        let fixture = Self {
            leases: dirs.each_ref().map(|dir| lease(dir).unwrap()),
            cap: Dir::open_ambient_dir(
                &dirs[0].real,
                cap_std::ambient_authority(),
            )
            .unwrap(),
            bytes: (0..LARGE).map(|index| (index % 251) as u8).collect(),
            dirs,
        };
        fixture.populate().unwrap();
        Box::leak(Box::new(fixture))
    }

    fn populate(&self) -> io::Result<()> {
        for (name, len) in FILES {
            std::fs::write(self.real(name), &self.bytes[..len])?;
        }
        let flat = [("10 files".into(), 10), ("5,000 files".into(), 5000)];
        let tree =
            (0..500).map(|n| (format!("tree/{}/{}", n / 20, n % 20), 10));
        for (dir, files) in tree.chain(flat) {
            std::fs::create_dir_all(self.real(&dir))?;
            for file in 0..files {
                std::fs::write(self.real(&format!("{dir}/{file}.log")), "x")?;
            }
        }
        self.dirs[0].sync();
        Ok(())
    }

    pub fn leased(&self, name: &str) -> LeasedPath<'_> {
        self.leased_on(0, name)
    }

    pub fn leased_on(&self, disk: usize, name: &str) -> LeasedPath<'_> {
        let dir = self.leases[disk].disk().path(&self.dirs[disk].location);
        dir.unwrap().join(name).unwrap()
    }

    pub fn real(&self, name: &str) -> Utf8PathBuf {
        self.real_on(0, name)
    }

    pub fn real_on(&self, disk: usize, name: &str) -> Utf8PathBuf {
        self.dirs[disk].real.join(name)
    }

    /// A new name in `out`, since overwriting makes ext4 flush.
    pub fn new_name(&self) -> String {
        use std::sync::atomic::{AtomicU64, Ordering};
        static NEXT: AtomicU64 = AtomicU64::new(0);
        format!("out/{}", NEXT.fetch_add(1, Ordering::Relaxed))
    }

    pub fn clear_output(&self) {
        // This waits for dropped files to close, so no contender pays for that.
        self.leased("out").blocking().try_exists().unwrap();
        for out in self.dirs.iter().map(|dir| dir.real.join("out")) {
            if out.exists() {
                std::fs::remove_dir_all(&out).unwrap();
            }
            std::fs::create_dir(out).unwrap();
        }
    }
}

/// Offsets in the large file that no read-ahead could guess.
pub fn scattered(count: u64) -> impl Iterator<Item = u64> {
    (1..=count)
        .map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) % (LARGE - MIB) as u64)
}
