//! Consumers' whole jobs, each written three ways: on this library,
//! in the manner of sled-agent today, and by hand for speed with no leases.
//!
//! All three do the same syncs, and their results are checked.

mod archive;
mod artifact;
mod download;
mod upload;
mod zip_logs;

use std::io::{self, Write};
use std::sync::LazyLock;

use bytes::Bytes;
use futures::{Stream, stream};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use sha2::{Digest, Sha256};

use crate::fixture::{KIB, MIB};
use crate::sled::{MountedSled, Place};

/// What an HTTP server hands over at a time.
const BODY_PIECE: usize = 16 * KIB;

/// The position of the 30 MB range among the jobs. Today's code is so slow at it
/// that it would carry a mean.
const LONG_RANGE: usize = 3;

/// Lines such as a service logs.
static TEXT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let (mut text, mut rng) = (Vec::new(), StdRng::seed_from_u64(1));
    while text.len() < 256 * MIB {
        let (id, micros) = (rng.random::<u128>(), rng.random::<u16>());
        writeln!(
            text,
            r#"{{"msg":"request completed","req_id":"{id:x}","latency_us":{micros}}}"#
        )
        .unwrap();
    }
    text
});

pub fn run(sled: &'static MountedSled) {
    let ratios = [
        upload::run(sled, 300 * KIB, 20),
        upload::run(sled, 200 * MIB, 1),
        download::run(sled, 50_000, 200),
        download::run(sled, 30_000_000, 2),
        archive::run(sled, 3_000),
        archive::run(sled, 150_000),
        zip_logs::run(sled, 10, 20_000, 20),
        zip_logs::run(sled, 40, 1_500_000, 1),
        artifact::run(sled, 100_000, 20),
        artifact::run(sled, 200 * MIB, 1),
    ];
    let Some(ratios) = ratios.into_iter().collect::<Option<Vec<_>>>() else {
        return;
    };
    for (index, label) in ["today", "expert"].into_iter().enumerate() {
        let mut ratios: Vec<_> = ratios.iter().map(|job| job[index]).collect();
        let mean = geometric_mean(&ratios);
        let without_range = [&ratios[..LONG_RANGE], &ratios[LONG_RANGE + 1..]];
        let mean_of_nine = geometric_mean(&without_range.concat());
        ratios.sort_by(f64::total_cmp);
        let (lowest, highest) = (ratios[0], ratios[ratios.len() - 1]);
        let median = ratios[4].midpoint(ratios[5]);
        println!(
            "jobs against {label}: median {median:.2}x, lowest {lowest:.2}x, \
             highest {highest:.2}x, geometric mean {mean:.2}x \
             ({mean_of_nine:.2}x without the long range)"
        );
    }
    println!();
}

fn geometric_mean(ratios: &[f64]) -> f64 {
    ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64)
}

/// A request's body, as an HTTP server hands it over.
fn body(bytes: &'static [u8]) -> impl Stream<Item = io::Result<Bytes>> {
    stream::iter(bytes.chunks(BODY_PIECE).map(|p| Ok(Bytes::from_static(p))))
}

fn hash(bytes: &[u8]) -> [u8; 32] {
    Sha256::digest(bytes).into()
}

/// Fills `dir` with logs of about `mean_len` bytes, and gives their total.
fn write_logs(dir: &Place, count: usize, mean_len: usize) -> u64 {
    let mut rng = StdRng::seed_from_u64(2);
    dir.clear();
    let lens = (0..count).map(|index| {
        let len = rng.random_range(mean_len / 2..mean_len * 3 / 2);
        let path = dir.real.join(format!("service-{index}.log.0"));
        std::fs::write(path, &TEXT[index * KIB..][..len]).unwrap();
        len as u64
    });
    let total = lens.sum();
    dir.sync();
    total
}
