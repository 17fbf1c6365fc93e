//! Every figure in `docs/performance.md`. `cargo bench -- TEXT` runs the rows
//! whose names contain `TEXT`.

#[macro_use]
mod harness;

mod blocking;
mod checked;
mod fixture;
mod headline;
mod memory;
mod other_io;
mod registry;

fn main() {
    // First, before freed memory can hide what an allocation costs.
    memory::run();
    let dir = {
        let fixture = fixture::Fixture::leaked();
        headline::run(fixture);
        other_io::run(fixture);
        blocking::run(fixture);
        fixture.sled.root()
    };
    std::fs::remove_dir_all(dir).unwrap();
    registry::run();
}
