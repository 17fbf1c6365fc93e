//! Several claims can share a key, so only a claim's own handle retracts it.

use disk_lease::Consumer;

fn halt_zone(_name: &str) {}

async fn evict(probes: &Consumer) {
    let (claim, _request) = probes.next_request().await;
    halt_zone(claim.key());
    probes.retract(claim.key());
}

fn main() {}
