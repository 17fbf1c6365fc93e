//! Threads that make the system calls of a scan, which a sick pool can block.
//!
//! A blocked call cannot be cancelled, so its thread is left behind and another
//! takes over the queue. The same question is not asked again until that thread
//! returns, so repeating a scan uses no more threads.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::names::PoolName;

pub(super) const MAX_THREADS: usize = 64;
/// These threads never inspect a process, so that some are always left to read
/// the names of the processes that are stuck.
const RESERVED_THREADS: usize = 4;
/// A scan spends nearly all of its time in the kernel, one descriptor at a time,
/// so a long queue is shared among up to this many threads.
const MAX_PARALLEL: usize = 4;
const QUESTIONS_PER_THREAD: usize = 32;
/// After this long with no progress, another thread takes over the queue.
const STALL: Duration = Duration::from_millis(20);

/// Identifies one piece of work, so that it is not begun twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Question {
    Directory(PoolName),
    Files(u32),
    Mappings(u32),
    Command(u32),
    Zvols,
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

/// A counter that workers advance, to show that a slow answer is still coming.
#[derive(Default)]
pub(super) struct Progress(AtomicUsize);

pub(super) struct Answers<K, A> {
    pub(super) answered: BTreeMap<K, A>,
    /// The keys whose questions are still being asked.
    pub(super) stuck: Vec<K>,
    /// Why the remaining questions were never asked.
    pub(super) error: Option<io::Error>,
}

impl<K: Ord, A> Answers<K, A> {
    /// Removes one answer, or says why there is none.
    pub(super) fn take(&mut self, key: K) -> io::Result<A> {
        self.answered.remove(&key).ok_or_else(|| match &self.error {
            Some(error) => io::Error::new(error.kind(), error.to_string()),
            None => io::ErrorKind::TimedOut.into(),
        })
    }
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

    /// Counts the live threads, each of which has a reference to `shared`.
    pub(super) fn threads(&self) -> usize {
        Arc::strong_count(&self.shared) - 1
    }

    /// Asks `question` about each of `keys` by calling `ask`. Returns when all
    /// are answered, or when there has been no progress for `patience`.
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
            Some(Question::Files(_) | Question::Mappings(_)) => {
                MAX_THREADS - RESERVED_THREADS
            }
            _ => MAX_THREADS,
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
                while let Some(key) = shared.begin_next(&queue, question) {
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
        let mut last_progress = Instant::now();
        let mut last_steps = self.shared.progress.steps();
        while answered.len() < expected
            && last_progress.elapsed() < self.patience
        {
            let reply = replies.recv_timeout(STALL);
            let steps = self.shared.progress.steps();
            if let Ok((key, answer)) = reply {
                answered.insert(key, answer);
            } else if steps == last_steps {
                // Every thread is stalled. Starting another counts as progress.
                if queue.lock().unwrap().is_empty() {
                    continue;
                } else if let Err(why) = start_thread() {
                    error = Some(why);
                    continue;
                }
            }
            (last_progress, last_steps) = (Instant::now(), steps);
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
    /// Takes the next key from the queue, and marks its question as being asked.
    fn begin_next<K: Copy>(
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
