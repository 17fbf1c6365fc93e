//! Watching the registry change.

use std::fmt;
use std::sync::Arc;

use tokio::sync::watch;

use super::Inventory;
use super::shared::Shared;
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
    changes: InventoryWatch,
    dataset: DatasetName,
    /// Each disk has a number that changes whenever it is managed anew, so that a
    /// disk that left and came back counts as a change.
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
pub struct InventoryWatch {
    shared: Arc<Shared>,
    news: watch::Receiver<()>,
}

impl DiskWatch {
    pub(super) fn new(shared: &Arc<Shared>, dataset: DatasetName) -> Self {
        let changes = InventoryWatch::new(shared);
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
        let disks = state.offering(&self.dataset);
        disks.map(|(disk, opening)| (disk.spec.id(), *opening)).collect()
    }
}

impl InventoryWatch {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        Self { shared: shared.clone(), news: shared.changed.subscribe() }
    }

    /// Returns the inventory after the owner's next call, the next change of
    /// state, or the next time that a holder lets go of a disk or dataset that
    /// is leaving. Changes close together are
    /// merged, and leases that come and go on a managed disk are not
    /// changes.
    ///
    /// Cancel-safe.
    pub async fn changed(&mut self) -> Inventory {
        self.next().await;
        self.shared.inventory()
    }

    async fn next(&mut self) {
        self.news.changed().await.expect("`shared` has the sender");
    }
}

impl fmt::Debug for DiskWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DiskWatch({})", self.dataset)
    }
}

impl fmt::Debug for InventoryWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InventoryWatch").finish_non_exhaustive()
    }
}
