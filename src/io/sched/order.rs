//! Which earlier jobs a job must wait for.
//!
//! Dropping a future does not stop its job. Without an order, a cancelled write
//! could land on top of a later one (invariant 7).
//!
//! A job *marks* keys that say what it affects, and *awaits* keys that say what
//! would affect it. It starts once no earlier job marks a key that it awaits.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::mounts::stat::FileId;
use crate::names::Location;

/// A path or dataset appears as a hash. A collision only adds a wait.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::io) enum Key {
    /// A change to this path, and so to every path below it.
    Path(u64),
    /// Something below this path that a change to it would disturb.
    Below(u64),
    /// A write by path to a file in this dataset, until it is known to which.
    Content(u64),
    /// A close in this dataset, which may free space or remove a staged name.
    Closing(u64),
    /// Any job on the open file at this address.
    Handle(usize),
    /// A change to this file, or its close, through any handle.
    File(FileId),
    /// The same, for any file on the disk.
    AnyFile,
}

/// The default waits for nothing.
#[derive(Default)]
pub(crate) struct Order {
    pub(super) marks: Vec<Key>,
    pub(super) awaits: Vec<Key>,
    pub(super) awaits_everything: bool,
    /// Later writes must not join a batch that is ahead of this job.
    pub(super) changes_a_path: bool,
    /// Open files may have another name, or none, after this job.
    pub(super) unlinks: bool,
}

/// The hashes of a path's dataset, of each directory below that, and of itself.
#[derive(Clone)]
pub(in crate::io) struct Lineage(Vec<u64>);

impl Lineage {
    pub(in crate::io) fn new(path: &Location) -> Self {
        let mut hasher = DefaultHasher::new();
        (path.dataset(), path.snapshot()).hash(&mut hasher);
        let mut hashes = vec![hasher.finish()];
        for name in path.relative_path().split_terminator('/') {
            name.hash(&mut hasher);
            hashes.push(hasher.finish());
        }
        Self(hashes)
    }

    pub(in crate::io) fn dataset(&self) -> u64 {
        self.0[0]
    }

    fn path(&self) -> u64 {
        self.0[self.0.len() - 1]
    }

    fn keys(&self, kind: fn(u64) -> Key) -> impl Iterator<Item = Key> {
        self.0.iter().copied().map(kind)
    }
}

/// The orders of operations on paths.
impl Order {
    pub(crate) fn reads(path: &Location) -> Self {
        Self::default().reading(&Lineage::new(path))
    }

    /// A listing does not wait for changes below it, which may take long.
    pub(crate) fn lists(dir: &Location) -> Self {
        let dir = Lineage::new(dir);
        Self::default().reading(&dir).awaiting(Key::Closing(dir.dataset()))
    }

    pub(crate) fn reads_tree(dir: &Location) -> Self {
        let dir = Lineage::new(dir);
        Self::default().reading(&dir).awaiting(Key::Below(dir.path()))
    }

    /// Another program could tell if any file were unwritten or still open.
    pub(crate) fn hands_over(path: &Location) -> Self {
        Self::reads_tree(path).awaiting(Key::AnyFile)
    }

    pub(crate) fn after_files() -> Self {
        Self::default().awaiting(Key::AnyFile)
    }

    pub(crate) fn changes(path: &Location) -> Self {
        let order = Self { changes_a_path: true, ..Self::default() };
        order.changing(&Lineage::new(path))
    }

    pub(crate) fn writes(path: &Location) -> Self {
        let path = Lineage::new(path);
        let order = Self { changes_a_path: true, ..Self::default() };
        order.changing(&path).marking(Key::Content(path.dataset()))
    }

    pub(crate) fn unlinks(path: &Location) -> Self {
        Self { unlinks: true, ..Self::changes(path) }
    }

    /// Creates any part of the path that is missing, and nothing below it.
    pub(crate) fn creates_all(dir: &Location) -> Self {
        let (mut order, dir) = (Self::lists(dir), Lineage::new(dir));
        order.marks.extend(dir.keys(Key::Path).skip(1));
        order.marking(Key::Below(dir.dataset()))
    }

    pub(crate) fn renames(from: &Location, to: &Location) -> Self {
        Self::unlinks(from).changing(&Lineage::new(to))
    }

    /// Others may read the source meanwhile, and must wait to change it.
    pub(crate) fn copies(from: &Location, to: &Location) -> Self {
        let from = Lineage::new(from);
        let mut order = Self::writes(to).reading(&from);
        order.marks.extend(from.keys(Key::Below));
        order
    }

    pub(in crate::io) fn after_everything() -> Self {
        Self { awaits_everything: true, ..Self::default() }
    }
}

/// The parts that orders are made of.
impl Order {
    pub(in crate::io) fn marking(mut self, key: Key) -> Self {
        self.marks.push(key);
        self
    }

    pub(in crate::io) fn awaiting(mut self, key: Key) -> Self {
        self.awaits.push(key);
        self
    }

    pub(in crate::io) fn reading(mut self, path: &Lineage) -> Self {
        self.awaits.extend(path.keys(Key::Path));
        self
    }

    pub(in crate::io) fn changing(self, path: &Lineage) -> Self {
        self.reading(path)
            .awaiting(Key::Below(path.path()))
            .awaiting(Key::Closing(path.dataset()))
            .affecting(path)
    }

    /// Makes later jobs on `path` wait, without waiting for earlier ones.
    pub(in crate::io) fn affecting(mut self, path: &Lineage) -> Self {
        self.marks.extend(path.keys(Key::Below));
        self.marking(Key::Path(path.path()))
    }
}
