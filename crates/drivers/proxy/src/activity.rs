//! Whether a client's connection is in use.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// A connection is idle while it has no [`Busy`]. Half a request's headers are not yet a request.
#[derive(Clone)]
pub(crate) struct Activity(Arc<Mutex<State>>);

struct State {
    guards: usize,
    last_busy: Instant,
}

/// Keeps a connection from being idle.
pub(crate) struct Busy(Activity);

impl Activity {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(State { guards: 0, last_busy: Instant::now() })))
    }

    pub(crate) fn begin(&self) -> Busy {
        self.0.lock().guards += 1;
        Busy(self.clone())
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.0.lock().guards == 0
    }

    pub(crate) fn idle_time(&self) -> Duration {
        let state = self.0.lock();
        if state.guards == 0 { state.last_busy.elapsed() } else { Duration::ZERO }
    }

    /// Returns once the connection has been idle for `time`, and no sooner than that from now.
    pub(crate) async fn idle_for(&self, time: Duration) {
        let mut left = time;
        while !left.is_zero() {
            sleep(left).await;
            left = time.saturating_sub(self.idle_time());
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.guards -= 1;
        state.last_busy = Instant::now();
    }
}

/// A response's body, or a chunk of it, that keeps its connection busy. The server drops a body
/// before a slow client has taken the last chunks.
pub(crate) struct Unsent<T>(T, Arc<Busy>);

impl<T> Unsent<T> {
    pub(crate) fn new(body: T, busy: Busy) -> Self {
        Self(body, Arc::new(busy))
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for Unsent<B> {
    type Data = Unsent<Bytes>;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, Self::Error>>> {
        let next = Pin::new(&mut self.0).poll_frame(context);
        next.map_ok(|frame| frame.map_data(|chunk| Unsent(chunk, self.1.clone())))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

impl Buf for Unsent<Bytes> {
    fn remaining(&self) -> usize {
        self.0.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.0
    }

    fn advance(&mut self, count: usize) {
        self.0.advance(count);
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::{BodyExt, Full};
    use tokio::time::timeout;
    use warmlane_director::Limits;

    use super::*;

    /// The idle times of AWS's and of Google's balancers.
    #[tokio::test(start_paused = true)]
    async fn by_default_a_connection_outlasts_the_idle_time_of_a_balancer() {
        let (activity, limit) = (Activity::new(), Limits::default().http_idle_timeout);
        let mut expiry = Box::pin(activity.idle_for(limit));
        for minutes in [1, 10, 10] {
            assert!(timeout(Duration::from_mins(minutes), &mut expiry).await.is_err());
            drop(activity.begin());
        }
        expiry.await;
        assert_eq!(activity.idle_time(), limit);
    }

    #[tokio::test(start_paused = true)]
    async fn a_chunk_that_outlives_its_body_keeps_the_connection_busy() {
        let activity = Activity::new();
        let chunk = Unsent::new(Full::new(Bytes::from("Hi")), activity.begin()).frame().await;
        let expiry = activity.idle_for(Duration::from_secs(1));
        assert!(timeout(Duration::from_mins(1), expiry).await.is_err());
        drop(chunk);
        assert!(activity.is_idle());
    }
}
