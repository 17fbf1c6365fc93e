//! Running a caller's async code, and waiting on several futures.

use std::future::poll_fn;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use tokio::sync::Notify;
use tokio::task::JoinError;

/// An async closure whose future is `Send`, which Rust has no direct way to ask
/// for.
pub trait GivesSendFuture<Argument, T>:
    FnOnce(Argument) -> Self::Future + Send
{
    type Future: Future<Output = T> + Send;
}

impl<Argument, T, F, Fut> GivesSendFuture<Argument, T> for F
where
    F: FnOnce(Argument) -> Fut + Send,
    Fut: Future<Output = T> + Send,
{
    type Future = Fut;
}

/// Runs `work` as a task, so that dropping this future stops only the waiting.
/// A panic in `work` is resumed here. Fails if the runtime ends first.
pub(crate) async fn detach<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T, JoinError> {
    // The model checker's locks work only on its own threads.
    if cfg!(all(test, disk_lease_shuttle)) {
        return Ok(work.await);
    }
    tokio::spawn(work).await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => resume_unwind(panic),
        Err(ended) => ended,
    })
}

/// Keeps `guard` until `work` returns or panics.
///
/// A runtime that shuts down drops its tasks partway, and a `zpool` that one
/// had started runs on. Nobody will learn when that ends, so the guard is then
/// leaked, and the disk stays held (invariant 10).
pub(crate) async fn guarding<G, T>(
    guard: G,
    work: impl Future<Output = T>,
) -> (G, T) {
    let (guard, mut work) = (ManuallyDrop::new(guard), pin!(work));
    let outcome = poll_fn(|cx| {
        match catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(cx))) {
            Ok(poll) => poll.map(Ok),
            Err(panic) => Poll::Ready(Err(panic)),
        }
    })
    .await;
    let guard = ManuallyDrop::into_inner(guard);
    (guard, outcome.unwrap_or_else(|panic| resume_unwind(panic)))
}

pub(crate) type Signal<'a, T = ()> =
    Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Returns once any of `signals` does. The earlier ones are polled first.
pub(crate) async fn first_of<T>(mut signals: Vec<Signal<'_, T>>) -> T {
    poll_fn(|cx| {
        let mut polls = signals.iter_mut().map(|one| one.as_mut().poll(cx));
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    })
    .await
}

/// Returns once `check` gives a value. Whatever could change its answer must
/// call `notify_waiters` on `changed`.
pub(crate) async fn wait_for<T>(
    changed: &Notify,
    check: impl Fn() -> Option<T>,
) -> T {
    loop {
        // A `Notified` sees `notify_waiters` from the moment it is made.
        let notified = changed.notified();
        if let Some(value) = check() {
            return value;
        }
        notified.await;
    }
}

/// Runs `work`, unless `stop` returns first.
pub(crate) async fn run_until<T, S>(
    stop: impl Future<Output = S>,
    work: impl Future<Output = T>,
) -> Result<T, S> {
    let (mut stop, mut work) = (pin!(stop), pin!(work));
    poll_fn(|cx| match stop.as_mut().poll(cx) {
        Poll::Ready(why) => Poll::Ready(Err(why)),
        Poll::Pending => work.as_mut().poll(cx).map(Ok),
    })
    .await
}

/// Runs a future to its end on this thread.
///
/// Blocking callers run their own jobs, and seldom wait for another thread's,
/// so the first try needs no waker.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    // On a runtime's thread, tokio's budget could otherwise ask `work` to yield
    // to a scheduler that cannot run until this returns.
    let mut work = pin!(tokio::task::coop::unconstrained(work));
    let mut poll = |cx: &mut Context<'_>| work.as_mut().poll(cx);
    if let Poll::Ready(result) = poll(&mut Context::from_waker(Waker::noop())) {
        return result;
    }
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    loop {
        match poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(result) => return result,
            Poll::Pending => std::thread::park(),
        }
    }
}

struct Unpark(std::thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
