//! Blocking mode, against hand-written code with the same checks, `cap-std` and
//! std.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};

use disk_lease::{DiskId, DiskSpec, Registry, RegistryConfig};
use rustix::fs::OFlags;

use crate::checked::Dir;
use crate::fixture::{Fixture, KIB, scattered};
use crate::harness::{row, row_with_reset};
use crate::headline::{BUFFER, cap_walk};
use crate::other_io::std_replace;

pub fn run(f: &Fixture) {
    let dataset = f.real("");
    let root = || Dir::open(&dataset, "");
    let checked_open =
        |name| io::Result::Ok(root()?.file(name, OFlags::RDONLY)?.0);

    let path = f.leased("4 KiB").blocking();
    let real = f.real("4 KiB");
    row(
        "blocking metadata",
        10_000,
        &[
            here!("leased", path.metadata()?),
            here!("checked", root()?.stat("4 KiB")?),
            here!("cap-std", f.cap.symlink_metadata("4 KiB")?),
            here!("std", fs::symlink_metadata(&real)?),
        ],
    );
    for (name, times) in [("4 KiB", 5000), ("5 MB", 20)] {
        let (path, real) = (f.leased(name).blocking(), f.real(name));
        row(
            &format!("blocking read {name} in one call"),
            times,
            &[
                here!("leased", path.read()?),
                here!("checked", root()?.read(name)?),
                here!("cap-std", f.cap.read(name)?),
                here!("std", fs::read(&real)?),
            ],
        );
    }
    for (name, piece, buffer, times) in [
        ("4 KiB", 8 * KIB, 0, 5000),
        ("64 MiB", 4 * KIB, BUFFER, 1),
        ("64 MiB", 64 * KIB, 0, 1),
    ] {
        let (path, real) = (f.leased(name).blocking(), f.real(name));
        row(
            &format!("blocking stream {name} in {piece} B reads"),
            times,
            &[
                here!("leased", drain(path.open()?, piece)?),
                here!(
                    "checked",
                    drain(
                        BufReader::with_capacity(buffer, checked_open(name)?),
                        piece
                    )?
                ),
                here!("cap-std", drain(f.cap.open(name)?, piece)?),
                here!("std", drain(File::open(&real)?, piece)?),
            ],
        );
    }
    for len in [100, 20_000] {
        row(
            &format!("blocking 2,000 seeks, each reading {len} B"),
            1,
            &[
                here!(
                    "leased",
                    ranges(f.leased("64 MiB").blocking().open()?, len)?
                ),
                here!("checked", ranges(checked_open("64 MiB")?, len)?),
                here!("cap-std", ranges(f.cap.open("64 MiB")?, len)?),
                here!("std", ranges(File::open(f.real("64 MiB"))?, len)?),
            ],
        );
    }
    let large = f.bytes.len();
    for (len, piece, buffer, times) in [
        (700, 700, 0, 500),
        (large, 4 * KIB, BUFFER, 1),
        (large, 64 * KIB, 0, 1),
    ] {
        let (bytes, name) = (
            &f.bytes[..len],
            format!("blocking write {len} B in {piece} B pieces"),
        );
        row_with_reset(
            &name,
            times,
            &|| f.clear_output(),
            &[
                here!(
                    "leased",
                    fill(
                        f.leased(&f.new_name()).blocking().create()?,
                        bytes,
                        piece
                    )?
                ),
                here!("checked", {
                    let (name, flags) =
                        (f.new_name(), OFlags::RDWR | OFlags::CREATE);
                    let (dir, name) = name.split_once('/').unwrap();
                    let file = Dir::open(&dataset, dir)?.file(name, flags)?.0;
                    fill(BufWriter::with_capacity(buffer, file), bytes, piece)?
                }),
                here!(
                    "cap-std",
                    fill(f.cap.create(f.new_name())?, bytes, piece)?
                ),
                here!(
                    "std",
                    fill(File::create(f.real(&f.new_name()))?, bytes, piece)?
                ),
            ],
        );
    }
    for (name, times) in [("10 files", 1000), ("5,000 files", 3)] {
        row(
            &format!("blocking list {name} with metadata"),
            times,
            &[
                here!("leased", f.leased(name).blocking().read_dir()?.count()),
                here!("checked", Dir::open(&dataset, name)?.total_size()?),
                here!("cap-std", cap_walk(&f.cap.open_dir(name)?)?),
                here!("std", {
                    let entries = fs::read_dir(f.real(name))?;
                    entries
                        .map(|entry| Ok(entry?.metadata()?.len()))
                        .sum::<io::Result<u64>>()?
                }),
            ],
        );
    }
    row(
        "blocking walk 5,000 files in 525 directories",
        1,
        &[
            here!("leased", f.leased("tree").blocking().walk()?.count()),
            here!("cap-std", cap_walk(&f.cap.open_dir("tree")?)?),
        ],
    );
    for (name, times) in [("4 KiB", 200), ("64 MiB", 1)] {
        row_with_reset(
            &format!("blocking copy {name}"),
            times,
            &|| f.clear_output(),
            &[
                here!(
                    "leased",
                    f.leased(name)
                        .blocking()
                        .copy(&f.leased(&f.new_name()).blocking())?
                ),
                here!("std", fs::copy(f.real(name), f.real(&f.new_name()))?),
            ],
        );
    }
    let bytes = &f.bytes[..4 * KIB];
    row(
        "blocking replace 4096 B atomically",
        20,
        &[
            here!("leased", f.leased("ledger").blocking().replace(bytes)?),
            here!("std", std_replace(f, bytes)?),
        ],
    );
    mount_check().unwrap();
    println!();
}

/// The other rows use plain directories, so that they need no root. `/dev/shm`
/// is a mount that any user has, and here it is the dataset `shm` of a pool at
/// `/dev`.
fn mount_check() -> io::Result<()> {
    let log = slog::Logger::root(slog::Discard, slog::o!());
    let lease = |require_mounts| {
        let config = RegistryConfig {
            root: "/dev".into(),
            require_mounts,
            ..Default::default()
        };
        let registry = Registry::new(&log, config)?;
        registry.adopt(DiskSpec::ramdisk())?;
        registry.offer_dataset(DiskId::RAMDISK, "shm".parse()?)?;
        io::Result::Ok(registry.consumer("bench").lease(DiskId::RAMDISK)?)
    };
    let (checked, plain) = (lease(true)?, lease(false)?);
    let checked = checked.disk().blocking().dataset("shm".parse()?)?.root();
    let plain = plain.disk().blocking().dataset("shm".parse()?)?.root();
    row(
        "blocking metadata with the mount check",
        10_000,
        &[
            here!("required", checked.metadata()?),
            here!("not required", plain.metadata()?),
        ],
    );
    Ok(())
}

fn drain(mut file: impl Read, piece: usize) -> io::Result<()> {
    let mut buffer = vec![0; piece];
    while file.read(&mut buffer)? > 0 {}
    Ok(())
}

fn fill(mut file: impl Write, bytes: &[u8], piece: usize) -> io::Result<()> {
    bytes.chunks(piece).try_for_each(|piece| file.write_all(piece))?;
    file.flush()
}

fn ranges(mut file: impl Read + Seek, len: usize) -> io::Result<()> {
    let mut range = vec![0; len];
    scattered(2000).try_for_each(|offset| {
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut range)
    })
}
