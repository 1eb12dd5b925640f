//! Roles that work on the pool, apart from any request.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use warmlane_types::{Endpoint, EndpointMetrics, EndpointSpec};

use crate::Error;

/// Finds the pool's endpoints.
#[async_trait]
pub trait Discovery: Send + Sync {
    /// Reports the pool to `sink`, and again whenever it changes. It may return once nothing more will.
    ///
    /// An error before the first report stops start-up, or fails a reload. The future is dropped when a
    /// reload replaces the plugin.
    async fn run(&self, sink: EndpointSink) -> Result<(), Error>;
}

/// Where a [`Discovery`] reports.
#[derive(Clone)]
pub struct EndpointSink(Arc<dyn Fn(Vec<EndpointSpec>) + Send + Sync>);

impl EndpointSink {
    /// A sink that hands each list to `receive`, for a test.
    pub fn new(receive: impl Fn(Vec<EndpointSpec>) + Send + Sync + 'static) -> Self {
        Self(Arc::new(receive))
    }

    /// Makes `endpoints` the whole pool. Of two with one id, the later wins.
    pub fn replace(&self, endpoints: Vec<EndpointSpec>) {
        (self.0)(endpoints);
    }
}

impl fmt::Debug for EndpointSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EndpointSink").finish_non_exhaustive()
    }
}

/// Fetches a page from an endpoint, again and again.
#[async_trait]
pub trait DataSource: Send + Sync {
    /// Fetches the page once. On an error the endpoint keeps its last values until they are stale.
    async fn fetch(&self, endpoint: &Endpoint) -> Result<Bytes, Error>;

    /// The time between fetches from a busy endpoint, if longer than `--refresh-metrics-interval`.
    fn interval(&self) -> Option<Duration> {
        None
    }
}

/// Reads the pages of a [`DataSource`].
pub trait Extractor: Send + Sync {
    /// Updates `metrics`, which starts as the endpoint's last values, from `page`. An error says
    /// that the page was of no use, and discards the changes.
    fn extract(
        &self,
        endpoint: &Endpoint,
        page: &[u8],
        metrics: &mut EndpointMetrics,
    ) -> Result<(), Error>;
}

/// Follows the pool, to keep state for each endpoint.
#[expect(unused_variables, reason = "the default methods name their parameters for the docs")]
pub trait EndpointWatcher: Send + Sync {
    /// The endpoint has joined. No request is offered it before this returns.
    ///
    /// After a reload the new instance hears this of every endpoint, with the `metrics` last scraped,
    /// and the old one hears no more.
    fn on_added(&self, endpoint: &Endpoint, metrics: &EndpointMetrics) {}

    /// The endpoint has been scraped.
    fn on_scraped(&self, endpoint: &Endpoint, metrics: &EndpointMetrics) {}

    /// The endpoint's engine has started anew, with an empty cache.
    fn on_restarted(&self, endpoint: &Endpoint) {}

    /// The endpoint has left. Requests that it was given may still end later.
    fn on_removed(&self, endpoint: &Endpoint) {}
}
