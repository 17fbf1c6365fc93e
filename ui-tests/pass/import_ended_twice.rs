//! An import has one outcome.

use std::io;

use disk_lease::Import;

fn report(import: Import, outcome: io::Result<()>) {
    if let Err(error) = outcome {
        import.failed(error);
        return;
    }
    import.adopted();
}

fn main() {}
