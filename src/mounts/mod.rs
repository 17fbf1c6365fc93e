//! Where datasets are mounted: from a name to its root directory, and from an
//! outside path to its name.

mod open;
mod place;
mod reader;
mod shortcuts;
#[cfg(feature = "testing")]
pub(crate) mod simulated;
pub(crate) mod stat;
pub(crate) mod system;
pub(crate) mod table;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::{Arc, OnceLock, RwLock, mpsc};

use camino::{Utf8Path, Utf8PathBuf};
use tokio::sync::oneshot;

pub(crate) use self::open::{Boundaries, Dir};
pub(crate) use self::place::Place;
use self::reader::Reader;
pub(crate) use self::reader::{PATIENCE, Reading};
use self::table::{Mount, Table};
use crate::names::{DatasetName, Fault, Location, PoolName, Result};

pub(crate) struct Mounts {
    root: Utf8PathBuf,
    source: Source,
    shortcuts: RwLock<HashMap<Location, shortcuts::Shortcut>>,
    observer: OnceLock<Arc<dyn Fn() + Send + Sync>>,
}

enum Source {
    Kernel(Arc<Reader>),
    /// There is no table, and a dataset is the directory at its usual place.
    Directories,
    #[cfg(feature = "testing")]
    Simulated(Arc<simulated::SimulatedTable>),
}

impl Mounts {
    /// `root` must be canonical, as the kernel's paths are.
    pub(crate) fn new(root: Utf8PathBuf, require_mounts: bool) -> Arc<Self> {
        let source = match require_mounts {
            true => Source::Kernel(Reader::new(root.clone())),
            false => Source::Directories,
        };
        Self::with_source(root, source)
    }

    fn with_source(root: Utf8PathBuf, source: Source) -> Arc<Self> {
        let (shortcuts, observer) = Default::default();
        Arc::new(Self { root, source, shortcuts, observer })
    }

    pub(crate) fn root(&self) -> &Utf8Path {
        &self.root
    }

    /// Whether each dataset is a filesystem of its own.
    pub(crate) fn are_real(&self) -> bool {
        matches!(self.source, Source::Kernel(_))
    }

    /// Has the table read soon, so that the audit knows of a filesystem that is
    /// later unmounted lazily. Does not block.
    pub(crate) fn refresh(&self) {
        self.ask(|_| ());
    }

    /// Has `observer` called after each read of the table, with no lock held,
    /// and before whoever asked for the read is answered.
    pub(crate) fn observe(&self, observer: impl Fn() + Send + Sync + 'static) {
        assert!(self.observer.set(Arc::new(observer)).is_ok(), "it has one");
    }

    /// The pools that the last table lists any part of. Does not block.
    pub(crate) fn mounted_pools(&self) -> BTreeSet<PoolName> {
        let table = self.last_table();
        table
            .mounts
            .iter()
            .filter_map(|m| Some(m.owner.as_ref()?.pool))
            .collect()
    }

    /// Whether the last table lists the location's dataset. Does not block.
    pub(crate) fn lists(&self, location: &Location) -> bool {
        location.is_in_global_zone()
            || !self.last_table().roots_of(location).is_empty()
    }

    /// Gives a table that was read after this call.
    pub(crate) fn read_table(
        &self,
    ) -> impl Future<Output = io::Result<Arc<Table>>> + Send + use<> {
        let (reply, reading) = oneshot::channel();
        self.ask(move |reading| _ = reply.send(reading));
        async move { reading.await.expect("every request is answered").fresh() }
    }

    /// The absolute path, by the last table read. Does not block.
    pub(crate) fn real_path(&self, location: &Location) -> Utf8PathBuf {
        path_from(self.dataset_directory(location), location)
    }

    /// Finds what holds an absolute path, without looking the path up.
    pub(crate) fn locate(
        self: &Arc<Self>,
        absolute: &Utf8Path,
    ) -> impl Future<Output = Result<Place>> + Send + use<> {
        let (mounts, absolute) = (self.clone(), absolute.to_owned());
        async move { Place::find(&mounts, mounts.read_table().await, &absolute) }
    }

    /// The datasets that are mounted at or below a real path. Blocks.
    pub(crate) fn datasets_below(
        &self,
        path: &Utf8Path,
    ) -> Result<Vec<(PoolName, DatasetName)>, Fault> {
        let table = self.read_blocking().fresh()?;
        let below = table.mounts.iter().filter(|m| m.point.starts_with(path));
        let owners = below.filter_map(|mount| mount.owner.clone());
        let mut names: Vec<_> =
            owners.filter_map(|o| Some((o.pool, o.dataset?))).collect();
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// The filesystems that may be in use although they have left the table.
    pub(crate) fn remembered(&self) -> Vec<Mount> {
        match &self.source {
            Source::Kernel(reader) => reader.remembered(),
            _ => Vec::new(),
        }
    }

    /// Reads the table, waiting for [`PATIENCE`] at most.
    pub(crate) fn read_blocking(&self) -> Reading {
        let (reply, reading) = mpsc::channel();
        self.ask(move |reading| _ = reply.send(reading));
        reading.recv().expect("every request is answered")
    }

    fn ask(&self, reply: impl FnOnce(Reading) + Send + 'static) {
        let observer = self.observer.get().cloned();
        let reply = move |reading: Reading| {
            if reading.error.is_none() && !reading.table.mounts.is_empty() {
                observer.inspect(|observer| observer());
            }
            reply(reading);
        };
        match &self.source {
            Source::Kernel(reader) => reader.ask(Box::new(reply)),
            _ => reply(Reading { table: self.last_table(), error: None }),
        }
    }

    fn last_table(&self) -> Arc<Table> {
        match &self.source {
            Source::Kernel(reader) => reader.last_table(),
            Source::Directories => Arc::default(),
            #[cfg(feature = "testing")]
            Source::Simulated(simulated) => simulated.table(),
        }
    }

    fn dataset_directory(&self, location: &Location) -> Utf8PathBuf {
        if location.is_in_global_zone() {
            return self.root.clone();
        }
        let (table, usual) = (self.last_table(), self.usual_place(location));
        let mut places = table.places(location, &usual);
        places.next().map_or_else(|| usual.clone(), Utf8Path::to_owned)
    }

    fn usual_place(&self, location: &Location) -> Utf8PathBuf {
        location.pool().directory(&self.root).join(location.dataset().as_str())
    }
}

/// The absolute path of `location`, if its dataset is mounted at `real`.
fn path_from(mut real: Utf8PathBuf, location: &Location) -> Utf8PathBuf {
    if let Some(snapshot) = location.snapshot() {
        real.extend([".zfs", "snapshot", snapshot]);
    }
    real.extend(Utf8Path::new(location.relative_path()));
    real
}
