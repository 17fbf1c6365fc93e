//! Watching the registry change.

use std::sync::Arc;

use tokio::sync::watch;

use super::Inventory;
use super::state::Shared;
use crate::names::{DatasetName, DiskId};

/// Follows the set of managed disks that offer one dataset. It holds no disk.
///
/// ```
/// # use disk_lease::{DatasetName, testing::TestSled};
/// # #[tokio::main] async fn main() {
/// # let sled = TestSled::new(2).await;
/// let mut watch = sled.registry().consumer("example").watch(DatasetName::DEBUG);
/// assert_eq!(watch.disks().len(), 2);
/// sled.expunge(sled.disk_ids()[0]).await;
/// assert_eq!(watch.changed().await, [sled.disk_ids()[1]]);
/// # }
/// ```
pub struct DiskWatch {
    changes: Changes,
    dataset: DatasetName,
    /// With adoption numbers, so that a disk that left and came back is a
    /// change.
    seen: Vec<(DiskId, u64)>,
}

/// Follows the [`Inventory`].
///
/// ```
/// # use disk_lease::testing::TestSled;
/// # #[tokio::main] async fn main() {
/// # let sled = TestSled::new(1).await;
/// let mut watch = sled.registry().watch();
/// sled.expunge(sled.disk_ids()[0]).await;
/// while let inventory = watch.changed().await
///     && inventory.relinquished_through < inventory.generation
/// {
///     println!("{inventory}");
/// }
/// # }
/// ```
pub struct InventoryWatch(Changes);

pub(super) struct Changes {
    shared: Arc<Shared>,
    receiver: watch::Receiver<()>,
}

impl Changes {
    pub(super) fn from_now(shared: &Arc<Shared>) -> Self {
        Self { shared: shared.clone(), receiver: shared.changed.subscribe() }
    }

    pub(super) async fn next(&mut self) {
        self.receiver.changed().await.expect("`shared` has the sender");
    }
}

impl DiskWatch {
    pub(super) fn new(shared: &Arc<Shared>, dataset: DatasetName) -> Self {
        let changes = Changes::from_now(shared);
        let mut watch = Self { changes, dataset, seen: Vec::new() };
        watch.seen = watch.current();
        watch
    }

    /// The set when this was made, or when [`changed`](Self::changed) last
    /// returned.
    pub fn disks(&self) -> Vec<DiskId> {
        self.seen.iter().map(|(id, _)| *id).collect()
    }

    /// Returns the set once it differs from [`disks`](Self::disks), or once a
    /// disk in it has been adopted anew.
    ///
    /// Cancel-safe.
    pub async fn changed(&mut self) -> Vec<DiskId> {
        loop {
            self.changes.next().await;
            let current = self.current();
            if current != self.seen {
                self.seen = current;
                return self.disks();
            }
        }
    }

    fn current(&self) -> Vec<(DiskId, u64)> {
        let state = self.changes.shared.read();
        let adoptions = state.offering(&self.dataset).filter_map(|disk| {
            Some((
                disk.spec.id(),
                state.adoptions[state.index_of(disk)?].number,
            ))
        });
        adoptions.collect()
    }
}

impl InventoryWatch {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        Self(Changes::from_now(shared))
    }

    /// Returns the inventory after the owner's next call, the next change of
    /// state, or the next progress of a drain. Changes close together are
    /// merged, and leases that come and go on a managed disk are not
    /// changes.
    ///
    /// Cancel-safe.
    pub async fn changed(&mut self) -> Inventory {
        self.0.next().await;
        self.0.shared.read().inventory()
    }
}

impl std::fmt::Debug for DiskWatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "DiskWatch({})", self.dataset)
    }
}

impl std::fmt::Debug for InventoryWatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("InventoryWatch").finish_non_exhaustive()
    }
}
