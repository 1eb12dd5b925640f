//! Keeps long picks off the workers.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};
use std::{future, panic};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::task::{JoinError, JoinSet};

/// A pick that takes less stays on its worker, since a move costs two wake-ups of another thread.
const SLOW_PICK: Duration = Duration::from_micros(500);

/// Parsing and hashing a body of this size take most of [`SLOW_PICK`].
const LARGE_BODY_BYTES: usize = 512 << 10;

thread_local! {
    /// Only a worker has one.
    static BACKGROUND: RefCell<Option<Handle>> = const { RefCell::new(None) };
    /// A moving average of the time that this thread's picks for smaller bodies have run.
    static AVERAGE_PICK: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

pub(crate) fn set_background(runtime: Handle) {
    BACKGROUND.set(Some(runtime));
}

/// Runs `pick`, which parses a body of `body_bytes` and chooses its endpoint.
///
/// It runs on the background runtime if the body is large, or if recent picks were slow, as with a huge
/// pool or a slow plugin. The worker's other streams then go on, and the picks of one connection can
/// use every core. Dropping the future drops `pick`, wherever it runs.
pub async fn run_pick<T: Send + 'static>(body_bytes: usize, pick: BoxFuture<'static, T>) -> T {
    let is_large = body_bytes >= LARGE_BODY_BYTES;
    let is_long = is_large || AVERAGE_PICK.get() >= SLOW_PICK;
    let (output, time) = match BACKGROUND.with_borrow(|it| it.as_ref().filter(|_| is_long).cloned())
    {
        Some(background) => run_on(&background, timed(pick)).await,
        None => timed(pick).await,
    };
    if !is_large {
        AVERAGE_PICK.set((AVERAGE_PICK.get() * 7 + time) / 8);
    }
    output
}

/// The output of `work`, and the time that it ran. Its waits, such as in the queue, do not count.
async fn timed<T>(mut work: BoxFuture<'static, T>) -> (T, Duration) {
    let mut time = Duration::ZERO;
    future::poll_fn(|context| {
        let start = Instant::now();
        let poll = work.as_mut().poll(context);
        time += start.elapsed();
        poll.map(|output| (output, time))
    })
    .await
}

async fn run_on<T: Send + 'static>(
    runtime: &Handle,
    work: impl Future<Output = T> + Send + 'static,
) -> T {
    // A set aborts its tasks when it is dropped.
    let mut task = JoinSet::new();
    task.spawn_on(work, runtime);
    match task.join_next().await.map(|result| result.map_err(JoinError::try_into_panic)) {
        Some(Ok(output)) => output,
        Some(Err(Ok(payload))) => panic::resume_unwind(payload),
        // The runtime has shut down, and the workers are about to.
        _ => future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use futures_util::FutureExt;
    use tokio::runtime::Runtime;
    use tokio::sync::oneshot;

    use super::*;

    /// Runs `test` on this thread, as if it were a worker.
    fn as_worker(test: impl Future<Output = ()>) {
        let background = Runtime::new().unwrap();
        set_background(background.handle().clone());
        background.block_on(test);
    }

    /// Whether a pick that blocks its thread for `time` is moved to another.
    async fn is_moved(body_bytes: usize, time: Duration) -> bool {
        let pick = async move {
            thread::sleep(time);
            thread::current().id()
        };
        run_pick(body_bytes, pick.boxed()).await != thread::current().id()
    }

    #[test]
    fn a_large_body_is_moved_and_the_next_small_one_is_not() {
        as_worker(async {
            assert!(is_moved(LARGE_BODY_BYTES, SLOW_PICK * 8).await);
            assert!(!is_moved(LARGE_BODY_BYTES - 1, Duration::ZERO).await);
        });
    }

    #[test]
    fn picks_are_moved_after_a_slow_one_until_they_are_quick_again() {
        as_worker(async {
            assert!(!is_moved(1, SLOW_PICK * 8).await);
            assert!(is_moved(1, Duration::ZERO).await);
            let mut moves = 0;
            while is_moved(1, Duration::ZERO).await {
                moves += 1;
                assert!(moves < 1000);
            }
        });
    }

    #[test]
    fn a_moved_pick_is_dropped_with_its_caller() {
        as_worker(async {
            let (request, ended) = oneshot::channel::<()>();
            let pick = future::pending().map(|()| request).boxed();
            assert!(run_pick(LARGE_BODY_BYTES, pick).now_or_never().is_none());
            assert!(ended.await.is_err());
        });
    }
}
