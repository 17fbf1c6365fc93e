//! Threads that put questions to the kernel, and that are left behind if it
//! does not answer.
//!
//! A question that has stuck one thread is not asked again until that thread
//! returns, so repeating a scan takes no more of them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::names::PoolName;

pub(super) const MAX_THREADS: usize = 64;
/// Kept back from inspecting processes, so that those stuck can be named.
const RESERVED_THREADS: usize = 4;
/// Nearly all of a scan's time is the kernel's, one descriptor at a time.
const MAX_PARALLEL: usize = 4;
const QUESTIONS_PER_THREAD: usize = 32;
/// After this long with no progress, another thread takes over the queue.
const STALL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Question {
    Pool(PoolName),
    Files(u32),
    Mappings(u32),
    Command(u32),
}

pub(super) struct Workers {
    patience: Duration,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    being_asked: Mutex<BTreeSet<Question>>,
    progress: Progress,
}

/// Shows that a long answer is still coming.
#[derive(Default)]
pub(super) struct Progress(AtomicUsize);

pub(super) struct Answers<K, A> {
    pub(super) answered: BTreeMap<K, A>,
    pub(super) stuck: Vec<K>,
    /// Why some questions were never asked.
    pub(super) error: Option<io::Error>,
}

impl Progress {
    pub(super) fn step(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    fn steps(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl Workers {
    pub(super) fn new(patience: Duration) -> Self {
        Self { patience, shared: Arc::default() }
    }

    /// Each has a reference.
    pub(super) fn threads(&self) -> usize {
        Arc::strong_count(&self.shared) - 1
    }

    /// Asks `question` about each of `keys` by calling `ask`. Returns when all
    /// are answered, or nothing has moved for as long as its patience.
    pub(super) fn ask_each<K, A>(
        &self,
        keys: impl IntoIterator<Item = K>,
        question: fn(K) -> Question,
        ask: impl Fn(K, &Progress) -> A + Send + Sync + 'static,
    ) -> Answers<K, A>
    where
        K: Copy + Ord + Send + 'static,
        A: Send + 'static,
    {
        let mut keys: BTreeSet<K> = keys.into_iter().collect();
        let being_asked = self.shared.being_asked.lock().unwrap().clone();
        let is_new = |key: &K| !being_asked.contains(&question(*key));
        let queue: VecDeque<K> = keys.iter().copied().filter(is_new).collect();
        let expected = queue.len();
        let limit = match queue.front().map(|key| question(*key)) {
            Some(Question::Pool(_) | Question::Command(_)) => MAX_THREADS,
            _ => MAX_THREADS - RESERVED_THREADS,
        };

        let (queue, ask) = (Arc::new(Mutex::new(queue)), Arc::new(ask));
        let (reply, replies) = mpsc::channel();
        let start_thread = || {
            if self.threads() >= limit {
                return Err(io::Error::other("too many processes are stuck"));
            }
            let (shared, queue) = (self.shared.clone(), queue.clone());
            let (ask, reply) = (ask.clone(), reply.clone());
            let builder = thread::Builder::new().name("disk-inspect".into());
            builder.spawn(move || {
                while let Some(key) = shared.take(&queue, question) {
                    let answer = ask(key, &shared.progress);
                    shared.being_asked.lock().unwrap().remove(&question(key));
                    _ = reply.send((key, answer));
                }
            })
        };
        let parallel = match expected.div_ceil(QUESTIONS_PER_THREAD) {
            few @ ..=1 => few,
            many => {
                let cores = thread::available_parallelism();
                many.min(cores.map_or(1, usize::from)).min(MAX_PARALLEL)
            }
        };
        let mut error = (0..parallel).find_map(|_| start_thread().err());

        let mut answered = BTreeMap::new();
        let mut moved = (Instant::now(), self.shared.progress.steps());
        while answered.len() < expected && moved.0.elapsed() < self.patience {
            let reply = replies.recv_timeout(STALL);
            let steps = self.shared.progress.steps();
            if let Ok((key, answer)) = reply {
                answered.insert(key, answer);
            } else if steps == moved.1 {
                if queue.lock().unwrap().is_empty() {
                    continue;
                } else if let Err(why) = start_thread() {
                    error = Some(why);
                    continue;
                }
            }
            moved = (Instant::now(), steps);
        }

        let unasked = std::mem::take(&mut *queue.lock().unwrap());
        let late = || io::Error::from(io::ErrorKind::TimedOut);
        let error = (!unasked.is_empty()).then(|| error.unwrap_or_else(late));
        answered.extend(replies.try_iter());
        for key in answered.keys().chain(&unasked) {
            keys.remove(key);
        }
        Answers { answered, stuck: keys.into_iter().collect(), error }
    }
}

impl Shared {
    fn take<K: Copy>(
        &self,
        queue: &Mutex<VecDeque<K>>,
        question: fn(K) -> Question,
    ) -> Option<K> {
        let mut queue = queue.lock().unwrap();
        let key = queue.pop_front()?;
        self.being_asked.lock().unwrap().insert(question(key));
        Some(key)
    }
}
