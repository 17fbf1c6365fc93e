//! Consumers' whole jobs, each written three ways: on this library's plain API,
//! in the manner of sled-agent today, and by hand for speed with no leases.
//!
//! All three do the same syncs, and their results are checked.

mod archive;
mod artifact;
mod download;
mod upload;
mod zip_logs;

use std::io::Write;
use std::sync::LazyLock;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use sha2::{Digest, Sha256};

use crate::fixture::{KIB, MIB};
use crate::sled::{MountedSled, Place};

/// What an HTTP server hands over at a time.
const BODY_PIECE: usize = 16 * KIB;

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
        zip_logs::run(sled, 10, 20_000),
        zip_logs::run(sled, 40, 1_500_000),
        artifact::run(sled, 100_000, 20),
        artifact::run(sled, 200 * MIB, 1),
    ];
    let Some(ratios) = ratios.into_iter().collect::<Option<Vec<_>>>() else {
        return;
    };
    for (index, label) in ["today", "expert"].into_iter().enumerate() {
        let product: f64 = ratios.iter().map(|ratios| ratios[index]).product();
        let mean = product.powf(1.0 / ratios.len() as f64);
        println!("jobs, geometric mean against {label}: {mean:.2}x");
    }
    println!();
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
