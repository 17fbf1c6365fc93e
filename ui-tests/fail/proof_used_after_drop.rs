//! Once its proof is dropped, a disk can be managed again.

use disk_lease::Relinquished;

fn export(_proof: &Relinquished) {}

fn tear_down(proof: Relinquished) {
    drop(proof);
    export(&proof);
}

fn main() {}
