//! Time limits on watches. `kube`'s watcher restarts one that is silent or ends at once, and tells nobody.

use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use kube::Client;
use kube::client::Body;
use tokio::time::{Instant, sleep_until, timeout};

use crate::api::TIME_LIMIT;

/// The server is asked to end each watch after this.
pub(crate) const WATCH_SECONDS: u32 = 25;

/// A watch that is silent for longer is dead. `kube` would drop it after 5 s more than it asked for.
pub(crate) const MAX_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 4);

/// No watch ends sooner, so that a proxy which closes each at once is not called in a tight loop.
pub(crate) const MIN_WATCH: Duration = Duration::from_millis(250);

type Error = Box<dyn std::error::Error + Send + Sync>;

/// `client`, with an error for a watch that does not start or falls silent.
pub(crate) fn with_watch_limits(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    Client::new(WatchLimits(client), namespace)
}

struct WatchLimits(Client);

impl tower_service::Service<Request<Body>> for WatchLimits {
    type Response = Response<UnsyncBoxBody<Bytes, Error>>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let client = self.0.clone();
        Box::pin(async move {
            if !request.uri().query().is_some_and(|query| query.contains("watch=true")) {
                return Ok(client
                    .send(request)
                    .await?
                    .map(|body| body.map_err(Error::from).boxed_unsync()));
            }
            let earliest_end = Instant::now() + MIN_WATCH;
            let response = timeout(TIME_LIMIT, client.send(request)).await;
            let response =
                response.map_err(|_| format!("no watch began within {TIME_LIMIT:?}"))??;
            Ok(response.map(|body| limited(body, earliest_end)))
        })
    }
}

fn limited(body: Body, earliest_end: Instant) -> UnsyncBoxBody<Bytes, Error> {
    let frames = stream::try_unfold(body, move |mut body| async move {
        let frame = timeout(MAX_SILENCE, body.frame()).await;
        let frame = frame.map_err(|_| format!("the watch was silent for {MAX_SILENCE:?}"))?;
        if !matches!(frame, Some(Ok(_))) {
            sleep_until(earliest_end).await;
        }
        Ok(frame.transpose()?.map(|frame| (frame, body)))
    });
    StreamBody::new(frames).boxed_unsync()
}
