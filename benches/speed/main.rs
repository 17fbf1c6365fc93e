//! Every figure in `docs/performance.md`. `cargo bench -- TEXT..` runs the rows
//! whose names contain one. It needs root on Linux, to mount filesystems.

#[macro_use]
mod harness;

mod blocking;
mod calls;
mod fixture;
mod jobs;
mod memory;
mod more_calls;
mod registry;
mod sled;

fn main() {
    if !cfg!(target_os = "linux") {
        return eprintln!(
            "skipped: the benchmarks mount ext4, so they need Linux"
        );
    }
    let scratch = sled::enter_namespace();
    // First, before freed memory can hide what an allocation costs.
    memory::run();
    let sled = sled::MountedSled::leaked(&scratch);
    jobs::run(sled);
    let fixture = fixture::Fixture::leaked(sled);
    calls::run(fixture);
    more_calls::run(fixture);
    blocking::run(fixture);
    registry::run(sled);
}
