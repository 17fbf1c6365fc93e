//! Finding out which zvol a device number belongs to.
//!
//! Only the links under `/dev/zvol` tell. On illumos they are costly to read.
//! Every dataset is a directory there, each lookup asks ZFS under one lock that
//! all pools share, and a suspended pool looks empty (`sdev_zvolops.c`). So the
//! search starts from the devices that are open, stops once it has named them
//! all, and tries first the links that earlier searches found.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::errors::unless_gone;
use super::files::Files;

pub(super) struct ZvolFinder {
    files: Arc<dyn Files>,
    /// The last link that led to each device. A search that outlasts its scan
    /// still fills this in, so a later scan passes however large the pools are.
    known: Mutex<BTreeMap<u64, Link>>,
}

#[derive(Clone)]
struct Link {
    path: PathBuf,
    /// The path below the zvol directory, which is the zvol's ZFS name.
    name: PathBuf,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Zvol {
    pub(super) device: u64,
    pub(super) name: PathBuf,
}

impl ZvolFinder {
    pub(super) fn new(files: Arc<dyn Files>) -> Self {
        Self { files, known: Mutex::default() }
    }

    /// Searches `directories` for links to `devices`. This can block.
    pub(super) fn find(
        &self,
        directories: &BTreeSet<PathBuf>,
        devices: &BTreeSet<u64>,
    ) -> io::Result<BTreeSet<Zvol>> {
        // A known link is followed again, since device numbers are reused.
        let known = self.known.lock().unwrap();
        let mut queue: VecDeque<Link> =
            devices.iter().filter_map(|d| known.get(d)).cloned().collect();
        drop(known);
        for path in directories.iter().cloned() {
            queue.push_back(Link { path, name: PathBuf::new() });
        }

        let (mut found, mut unnamed) = (BTreeSet::new(), devices.clone());
        while !unnamed.is_empty()
            && let Some(link) = queue.pop_front()
        {
            let file = unless_gone(self.files.stat(&link.path))?;
            if file.is_directory {
                for entry in unless_gone(self.files.list(&link.path))? {
                    let (path, name) =
                        (link.path.join(&entry), link.name.join(&entry));
                    queue.push_back(Link { path, name });
                }
            } else if let Some(device) = file.device {
                unnamed.remove(&device);
                found.insert(Zvol { device, name: link.name.clone() });
                self.known.lock().unwrap().insert(device, link);
            }
        }
        Ok(found)
    }
}
