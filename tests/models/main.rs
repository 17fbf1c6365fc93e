//! Seeded random sequences of calls, checked against something simpler.
//!
//! `MODEL_SCALE=100` runs a hundred times as many. A failure prints its seed
//! and the steps that led to it.

mod files;
mod handles;
mod naive_registry;
mod paths;
mod registry;
#[path = "../support/underway.rs"]
mod underway;
mod withdrawals;

use std::fmt::Debug;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

/// One random sequence.
struct Case {
    seed: u64,
    rng: StdRng,
    steps: Vec<String>,
}

fn cases(count: u64) -> impl Iterator<Item = Case> {
    let scale = std::env::var("MODEL_SCALE")
        .map_or(1, |scale| scale.parse().expect("MODEL_SCALE is a number"));
    (0..count * scale).map(|seed| Case {
        seed,
        rng: StdRng::seed_from_u64(seed),
        steps: Vec::new(),
    })
}

impl Case {
    fn below(&mut self, limit: usize) -> usize {
        self.rng.random_range(0..limit)
    }

    fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).unwrap().clone()
    }

    /// An index into `items`, unless there are none.
    fn index<T>(&mut self, items: &[T]) -> Option<usize> {
        (!items.is_empty()).then(|| self.below(items.len()))
    }

    fn note(&mut self, step: impl Debug) {
        self.steps.push(format!("{step:?}"));
    }
}

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}:\n{}", self.seed, self.steps.join("\n"));
        }
    }
}
