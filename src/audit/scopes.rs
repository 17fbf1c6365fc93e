//! What an audit covers, and which of a scan's audits cover a given dataset.

use std::collections::BTreeMap;

use crate::mounts::table::Mount;
use crate::names::{DatasetName, PoolName};

/// What one audit covers: a pool, or one dataset and those nested in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Scope {
    pub(crate) pool: PoolName,
    pub(crate) dataset: Option<DatasetName>,
}

/// Finds a scan's scopes by name, and gives their positions in its list. A scan
/// can have thousands of scopes and of mounts, so it cannot try every pair.
pub(super) struct ScopeIndex<'a> {
    /// The name of a whole pool's scope is empty.
    by_name: BTreeMap<(PoolName, &'a str), Vec<usize>>,
}

impl<'a> ScopeIndex<'a> {
    pub(super) fn new(scopes: &'a [Scope]) -> Self {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (index, Scope { pool, dataset }) in scopes.iter().enumerate() {
            let name = dataset.as_ref().map_or("", DatasetName::as_str);
            by_name.entry((*pool, name)).or_default().push(index);
        }
        Self { by_name }
    }

    /// The scopes that cover the dataset or snapshot that is mounted.
    pub(super) fn covering_mount(&self, mount: &Mount) -> Vec<usize> {
        let Some(owner) = &mount.owner else { return Vec::new() };
        let name = owner.dataset.as_ref().map_or("", DatasetName::as_str);
        self.covering(owner.pool, name)
    }

    /// The scopes that cover the zvol whose link has this name.
    ///
    /// A zvol's snapshots have links named `zvol@snapshot`, and on Linux its
    /// partitions have links named `zvol-part1`. Both count as the zvol.
    pub(super) fn covering_zvol(&self, link: &str) -> Vec<usize> {
        let name = link.split('@').next().unwrap_or(link);
        let Some((Ok(pool), name)) =
            name.split_once('/').map(|(pool, name)| (pool.parse(), name))
        else {
            return Vec::new();
        };
        let mut scopes = self.covering(pool, name);
        if let Some((whole, number)) = name.rsplit_once("-part")
            && number.parse::<u8>().is_ok()
        {
            scopes.extend(self.covering(pool, whole));
        }
        scopes
    }

    fn covering(&self, pool: PoolName, name: &str) -> Vec<usize> {
        let parents = name.match_indices('/').map(|(end, _)| &name[..end]);
        let names = parents.chain(["", name]);
        let found = names.filter_map(|name| self.by_name.get(&(pool, name)));
        found.flatten().copied().collect()
    }
}
