//! The limit on copies from one disk to another.
//!
//! Each pair of disks has its own, so a hung disk uses up no other pair's. It is
//! not a semaphore, which would hand slots to futures that nobody is polling, and
//! so let them stall every other copy.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::names::PoolName;
use crate::tasks::wait_for;

const MAX_COPIES: usize = 16;

/// The copies from one disk, by the pool that they go to.
#[derive(Default)]
pub(crate) struct CopySlots(Mutex<BTreeMap<PoolName, Arc<Pair>>>);

#[derive(Default)]
struct Pair {
    running: AtomicUsize,
    has_room: Notify,
}

pub(crate) struct CopySlot(Arc<Pair>);

impl CopySlots {
    pub(crate) async fn take(&self, to: PoolName) -> CopySlot {
        let pair = self.0.lock().unwrap().entry(to).or_default().clone();
        let one_more = |running| (running < MAX_COPIES).then_some(running + 1);
        let try_take =
            || pair.running.fetch_update(SeqCst, SeqCst, one_more).ok();
        wait_for(&pair.has_room, try_take).await;
        CopySlot(pair)
    }
}

impl Drop for CopySlot {
    fn drop(&mut self) {
        // This wakes every waiter, so it first lets several slots come free.
        if self.0.running.fetch_sub(1, SeqCst) <= MAX_COPIES / 2 {
            self.0.has_room.notify_waiters();
        }
    }
}
