//! The one thread that reads the kernel's mount table, which a sick pool can
//! block, and the record of the filesystems that it has seen there.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use camino::Utf8PathBuf;

use super::system;
use super::table::{Mount, Table};
use crate::names::PoolName;
use crate::threads::{ClockHold, Pool, timer};

/// How long the kernel is given to answer a question.
pub(crate) const PATIENCE: Duration = Duration::from_secs(3);

/// Only Linux can unmount a filesystem and leave it in use. Elsewhere a record
/// would only grow, since illumos is slow to reuse a device number.
const REMEMBERS: bool = cfg!(target_os = "linux");

type Reply = Box<dyn FnOnce(Reading) + Send>;

/// The answer to a request for the table.
pub(crate) struct Reading {
    /// A table that was read after the request. If that read failed, this is the
    /// last table that was read, or an empty one.
    pub(crate) table: Arc<Table>,
    pub(crate) error: Option<io::Error>,
}

pub(super) struct Reader {
    root: Utf8PathBuf,
    thread: Pool,
    state: Mutex<ReaderState>,
}

#[derive(Default)]
struct ReaderState {
    last: Arc<Table>,
    /// The filesystems that were once mounted, by device number, until that number
    /// is seen reused. A lazy unmount leaves them in use.
    remembered: BTreeMap<u64, Mount>,
    /// The requests that await an answer, numbered in the order of asking.
    requests: VecDeque<(u64, Reply, Option<ClockHold>)>,
    last_request: u64,
    is_read_queued: bool,
    reading_since: Option<Instant>,
}

impl Reading {
    pub(super) fn fresh(self) -> io::Result<Arc<Table>> {
        self.error.map_or(Ok(self.table), Err)
    }
}

impl Reader {
    pub(super) fn new(root: Utf8PathBuf) -> Arc<Self> {
        let thread = Pool::new("disk-mounts", 1);
        Arc::new(Self { root, thread, state: Mutex::default() })
    }

    pub(super) fn last_table(&self) -> Arc<Table> {
        self.state.lock().unwrap().last.clone()
    }

    pub(super) fn remembered(&self) -> Vec<Mount> {
        self.state.lock().unwrap().remembered.values().cloned().collect()
    }

    /// Records a filesystem that the library has used. Returns false if it was
    /// recorded already.
    pub(super) fn remember(&self, mount: &Mount) -> bool {
        if !REMEMBERS {
            return false;
        }
        let remembered = &mut self.state.lock().unwrap().remembered;
        let before = remembered.insert(mount.device, mount.clone());
        before.is_none_or(|before| before.source != mount.source)
    }

    /// Calls `reply`, which must not block, within [`PATIENCE`]. While an
    /// earlier read is overdue, it does so at once.
    pub(super) fn ask(self: &Arc<Self>, reply: Reply) {
        let clock = ClockHold::take();
        let mut state = self.state.lock().unwrap();
        state.last_request += 1;
        let number = state.last_request;
        state.requests.push_back((number, reply, clock));
        let was_queued = std::mem::replace(&mut state.is_read_queued, true);
        let waited = state.reading_since.map(|since| since.elapsed());
        drop(state);

        if !was_queued {
            let reader = self.clone();
            self.thread.push(Box::new(move || reader.read()));
        }
        let reader = Arc::downgrade(self);
        let give_up = move || {
            let error = (io::ErrorKind::TimedOut, "it does not answer".into());
            reader.upgrade().inspect(|r| r.answer(number, Some(error)));
        };
        match waited {
            Some(waited) if waited >= PATIENCE => give_up(),
            _ => timer::after(PATIENCE, give_up),
        }
    }

    fn read(&self) {
        let mut state = self.state.lock().unwrap();
        let asked_before = state.last_request;
        state.is_read_queued = false;
        state.reading_since = Some(Instant::now());
        drop(state);

        let table = system::read_mounts().map(|m| Table::new(&self.root, m));
        let mut state = self.state.lock().unwrap();
        state.reading_since = None;
        let error = table.map(|table| state.record(table)).err();
        drop(state);
        self.answer(asked_before, error.map(|e| (e.kind(), e.to_string())));
    }

    fn answer(&self, through: u64, error: Option<(io::ErrorKind, String)>) {
        let mut state = self.state.lock().unwrap();
        let count = state.requests.partition_point(|r| r.0 <= through);
        let requests: Vec<_> = state.requests.drain(..count).collect();
        let table = state.last.clone();
        drop(state);
        for (_, reply, _clock) in requests {
            let error = error.as_ref().map(|(kind, why)| {
                let message = format!("cannot read the mount table: {why}");
                io::Error::new(*kind, message)
            });
            reply(Reading { table: table.clone(), error });
        }
    }
}

impl ReaderState {
    fn record(&mut self, table: Table) {
        let by_device = &mut self.remembered;
        // A filesystem's first mount says which dataset it is. Any later mounts
        // of it are bind mounts.
        let mut devices = BTreeSet::new();
        for mount in table
            .mounts
            .iter()
            .filter(|m| REMEMBERS && devices.insert(m.device))
        {
            // A stand-in such as tmpfs has nothing but its place to tell it
            // from the next filesystem to get its number.
            let is_on_device = mount.source.starts_with("/dev/");
            let pool = mount.owner.as_ref().map(|owner| owner.pool);
            let is_in_pool = mount.is_whole()
                && pool.is_some_and(|pool| pool != PoolName::Ramdisk);
            let is_another = |known: &Mount| {
                known.source != mount.source
                    || (known.point != mount.point && !is_on_device)
            };
            if mount.is_named() || (is_on_device && is_in_pool) {
                by_device.insert(mount.device, mount.clone());
            } else if by_device.get(&mount.device).is_some_and(is_another) {
                by_device.remove(&mount.device);
            }
        }
        self.last = Arc::new(table);
    }
}
