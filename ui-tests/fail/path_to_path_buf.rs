//! The owned form of a path is a location, which cannot be opened.

use disk_lease::LeasedPath;

fn remember(path: LeasedPath<'_>) -> impl Ord + use<> {
    path.to_path_buf()
}

fn main() {}
