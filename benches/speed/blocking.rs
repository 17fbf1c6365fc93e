//! Blocking mode, against `cap-std` and std.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};

use crate::calls::cap_walk;
use crate::fixture::{Fixture, KIB, scattered};
use crate::harness::{row, row_with_reset};
use crate::more_calls::std_replace;

pub fn run(f: &Fixture) {
    let path = f.leased("4 KiB").blocking();
    let real = f.real("4 KiB");
    row(
        "blocking metadata",
        10_000,
        &[
            here!("leased", path.metadata()?),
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
                here!("cap-std", f.cap.read(name)?),
                here!("std", fs::read(&real)?),
            ],
        );
    }
    for (name, piece, times) in [
        ("4 KiB", 8 * KIB, 5000),
        ("64 MiB", 4 * KIB, 1),
        ("64 MiB", 64 * KIB, 1),
    ] {
        let (path, real) = (f.leased(name).blocking(), f.real(name));
        row(
            &format!("blocking stream {name} in {piece} B reads"),
            times,
            &[
                here!("leased", drain(path.open()?, piece)?),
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
                here!("cap-std", ranges(f.cap.open("64 MiB")?, len)?),
                here!("std", ranges(File::open(f.real("64 MiB"))?, len)?),
            ],
        );
    }
    let large = f.bytes.len();
    for (len, piece, times) in
        [(700, 700, 500), (large, 4 * KIB, 1), (large, 64 * KIB, 1)]
    {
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
    println!();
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
