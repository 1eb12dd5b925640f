//! Roles that work apart from any request.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use warmlane_types::{Endpoint, EndpointMetrics, EndpointSpec};

use crate::Error;

/// Finds the pool's endpoints.
///
/// ```
/// use warmlane_plugin::*;
/// use warmlane_testkit::Harness;
///
/// /// Takes the pool from the numbered pods of a stateful set.
/// #[config]
/// struct NumberedDiscovery {
///     /// What each pod's host name starts with.
///     prefix: String,
///     /// How many pods there are.
///     replicas: u16,
/// }
///
/// impl Plugin for NumberedDiscovery {
///     type Config = Self;
///
///     fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
///         Ok(config)
///     }
/// }
///
/// #[async_trait]
/// impl Discovery for NumberedDiscovery {
///     async fn run(&self, sink: EndpointSink) -> Result<(), Error> {
///         let pods = (0..self.replicas).map(|pod| format!("{}-{pod}:8000", self.prefix).parse());
///         sink.replace(pods.collect::<Result<_, AddressError>>()?);
///         Ok(())
///     }
/// }
///
/// register!("numbered-discovery", NumberedDiscovery: Discovery);
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), warmlane_plugin::Error> {
/// let (sender, reports) = std::sync::mpsc::channel();
/// let sink = EndpointSink::new(move |pool| sender.send(pool).unwrap());
/// let discovery = Harness::new("numbered-discovery", "{prefix: vllm, replicas: 2}");
/// discovery.role::<dyn Discovery>().run(sink).await?;
/// assert_eq!(reports.try_recv()?[1].host, "vllm-1");
/// # Ok(())
/// # }
/// ```
#[async_trait]
pub trait Discovery: Send + Sync {
    /// Reports the pool to `sink`, and again whenever it changes. It may return once nothing more will.
    ///
    /// An error before the first report stops start-up, or fails a reload. The future is dropped when a
    /// reload replaces the plugin.
    async fn run(&self, sink: EndpointSink) -> Result<(), Error>;
}

/// Where a [`Discovery`] reports.
///
/// ```
/// # use warmlane_plugin::*;
/// let (sender, reports) = std::sync::mpsc::channel();
/// let sink = EndpointSink::new(move |pool| sender.send(pool.len()).unwrap());
///
/// sink.replace(vec!["vllm-0:8000".parse()?, "vllm-1:8000".parse()?]);
/// sink.replace(Vec::new());
/// assert_eq!(Vec::from_iter(reports.try_iter()), [2, 0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct EndpointSink(Arc<Receive>);

type Receive = dyn Fn(Result<Vec<EndpointSpec>, Error>) + Send + Sync;

impl EndpointSink {
    /// A sink that hands each list to `receive`, for a test.
    pub fn new(receive: impl Fn(Vec<EndpointSpec>) + Send + Sync + 'static) -> Self {
        Self::with_errors(move |report| report.map(&receive).unwrap_or_default())
    }

    #[doc(hidden)]
    pub fn with_errors(
        receive: impl Fn(Result<Vec<EndpointSpec>, Error>) + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(receive))
    }

    /// Makes `endpoints` the whole pool. Of two with one id, the later wins.
    pub fn replace(&self, endpoints: Vec<EndpointSpec>) {
        (self.0)(Ok(endpoints));
    }

    /// Says that a new list was wrong. The pool stays as it is, and until the next list `error` shows
    /// as a failed reload: in the log, on the status page and in the metrics.
    pub fn report_error(&self, error: impl Into<Error>) {
        (self.0)(Err(error.into()));
    }
}

impl fmt::Debug for EndpointSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EndpointSink").finish_non_exhaustive()
    }
}

/// Fetches a page from an endpoint, again and again.
///
/// ```
/// use std::time::Duration;
///
/// use warmlane_plugin::*;
/// use warmlane_testkit::{Harness, Pod, TestWorld};
///
/// /// Fetches each endpoint's `/load` page once a second.
/// #[config]
/// struct Config {}
///
/// struct LoadSource(Host);
///
/// impl Plugin for LoadSource {
///     type Config = Config;
///
///     fn build(_: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
///         Ok(Self(setup.host().clone()))
///     }
/// }
///
/// #[async_trait]
/// impl DataSource for LoadSource {
///     async fn fetch(&self, endpoint: &Endpoint) -> Result<Bytes, Error> {
///         let call = self.0.call(PodRequest::get(endpoint.address(), "/load"));
///         match self.0.timeout(Duration::from_millis(500), call).await?? {
///             PodResponse { status: 200, body, .. } => Ok(body),
///             PodResponse { status, .. } => Err(format!("the status is {status}").into()),
///         }
///     }
///
///     fn interval(&self) -> Option<Duration> {
///         Some(Duration::from_secs(1))
///     }
/// }
///
/// register!("load-source", LoadSource: DataSource);
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), warmlane_plugin::Error> {
/// let world = TestWorld::new();
/// world.on_call(|_| Ok(PodResponse::new(200, "3".into())));
/// let source = Harness::in_world(&world, "load-source", "").role::<dyn DataSource>();
/// assert_eq!(source.fetch(Pod::new("a").endpoint()).await?, "3");
/// # Ok(())
/// # }
/// ```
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
///
/// ```
/// use warmlane_plugin::*;
/// use warmlane_testkit::{Harness, Pod};
///
/// /// Keeps the GPU's temperature, which a scorer finds in `Candidate::metrics`.
/// #[config]
/// struct HeatExtractor {}
///
/// impl Plugin for HeatExtractor {
///     type Config = Self;
///
///     fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
///         Ok(config)
///     }
/// }
///
/// impl Extractor for HeatExtractor {
///     fn extract(
///         &self,
///         _: &Endpoint,
///         page: &[u8],
///         metrics: &mut EndpointMetrics,
///     ) -> Result<(), Error> {
///         let mut lines = str::from_utf8(page)?.lines();
///         let value = lines.find_map(|line| line.strip_prefix("gpu_celsius "));
///         let celsius = value.ok_or("the page has no gpu_celsius")?.parse()?;
///         metrics.custom.insert("celsius".into(), celsius);
///         Ok(())
///     }
/// }
///
/// register!("heat-extractor", HeatExtractor: Extractor);
///
/// let extractor = Harness::new("heat-extractor", "").role::<dyn Extractor>();
/// let mut metrics = EndpointMetrics::default();
/// extractor.extract(Pod::new("a").endpoint(), b"gpu_celsius 71\n", &mut metrics)?;
/// assert_eq!(metrics.custom["celsius"], 71.0);
/// # Ok::<(), Error>(())
/// ```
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
///
/// ```
/// use warmlane_plugin::*;
/// use warmlane_testkit::{Harness, Pod};
///
/// /// Counts the engines that restart, by zone.
/// #[config]
/// struct Config {}
///
/// struct RestartWatcher(Family<Counter, 1>);
///
/// impl Plugin for RestartWatcher {
///     type Config = Config;
///
///     fn build(_: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
///         Ok(Self(setup.counters("engine_restarts", "Engines that started anew.", ["zone"])))
///     }
/// }
///
/// impl EndpointWatcher for RestartWatcher {
///     fn on_restarted(&self, endpoint: &Endpoint) {
///         self.0.with([endpoint.label("zone").unwrap_or("")]).increment();
///     }
/// }
///
/// register!("restart-watcher", RestartWatcher: EndpointWatcher);
///
/// let watcher = Harness::new("restart-watcher", "");
/// let pod = Pod::new("a").label("zone", "west");
/// watcher.role::<dyn EndpointWatcher>().on_restarted(pod.endpoint());
/// assert_eq!(watcher.metric("engine_restarts_total", &[("zone", "west")]), 1.0);
/// ```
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
    ///
    /// This comes a minute after it was last a candidate, or once another has its name or its address.
    /// If it comes back before that, no hook runs.
    fn on_removed(&self, endpoint: &Endpoint) {}
}

/// Works in the background for as long as its pipeline is in use.
///
/// This is the place for a loop. One spawned from [`Plugin::build`](crate::Plugin::build) would also
/// run for a profile that is only checked, and again after each reload.
///
/// ```
/// use std::sync::Mutex;
/// use std::time::Duration;
///
/// use warmlane_plugin::{Error, Host, Worker, async_trait, tracing};
///
/// struct Billing {
///     host: Host,
///     unreported_tokens: Mutex<u64>,
/// }
///
/// #[async_trait]
/// impl Worker for Billing {
///     async fn run(&self) -> Result<(), Error> {
///         loop {
///             self.host.sleep(Duration::from_secs(60)).await;
///             let tokens = std::mem::take(&mut *self.unreported_tokens.lock().unwrap());
///             tracing::info!(tokens, "used in the last minute");
///         }
///     }
/// }
/// ```
#[async_trait]
pub trait Worker: Send + Sync {
    /// Runs once. The future is dropped when a reload replaces the plugin, or Warmlane stops. An error
    /// is logged and counted.
    async fn run(&self) -> Result<(), Error>;
}
