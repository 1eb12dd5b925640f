//! Waits that fail the test instead of hanging it.

use std::fmt::Debug;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

/// Only a failing test waits this long, so it allows for a very busy machine.
const TIMEOUT: Duration = Duration::from_mins(1);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The output of `future`, which is `what` the test is waiting for.
pub(crate) async fn bounded<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(TIMEOUT, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// The first value that `probe` finds.
pub(crate) async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            match probe().await {
                Some(value) => return value,
                None => sleep(POLL_INTERVAL).await,
            }
        }
    };
    bounded(what, poll).await
}

/// Returns once `read` gives `expected`, or fails showing what it gave last.
pub(crate) async fn eventually_eq<T: Debug + PartialEq>(
    expected: T,
    mut read: impl AsyncFnMut() -> T,
) {
    let deadline = Instant::now() + TIMEOUT;
    let mut actual = read().await;
    while actual != expected && Instant::now() < deadline {
        sleep(POLL_INTERVAL).await;
        actual = read().await;
    }
    assert_eq!(actual, expected);
}
