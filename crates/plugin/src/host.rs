use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::{self, BoxFuture, Either};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use warmlane_metrics::Registry;
use warmlane_types::Headers;

use crate::zmq::Zmq;

/// A plugin's only access to time, randomness, tasks, pods and files.
///
/// Whatever goes through it can be simulated and replayed from a seed. Clones are cheap.
///
/// ```
/// # use std::time::Duration;
/// # use warmlane_testkit::TestWorld;
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), warmlane_plugin::Error> {
/// // A plugin gets its host from `Setup::host`.
/// let world = TestWorld::new();
/// let host = world.host();
///
/// let (start, background) = (host.now(), host.clone());
/// host.spawn(async move {
///     background.sleep(Duration::from_secs(1)).await;
///     world.set_name("vllm-0", vec![[192, 0, 2, 1].into()]);
/// });
/// while host.resolve("vllm-0").await.is_err() {
///     host.sleep(Duration::from_secs(5)).await;
/// }
/// assert_eq!(host.now() - start, Duration::from_secs(5));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Host(Arc<Shared>);

struct Shared {
    world: Arc<dyn World>,
    metrics: Registry,
}

/// What a [`Host`] calls: the operating system, or a simulation of it.
#[async_trait]
pub trait World: Send + Sync + 'static {
    /// See [`Host::now`].
    fn now(&self) -> Instant;
    /// 64 random bits.
    fn random(&self) -> u64;
    /// See [`Host::spawn`].
    fn spawn(&self, task: BoxFuture<'static, ()>);
    /// See [`Host::sleep`].
    async fn sleep(&self, duration: Duration);
    /// See [`Host::call`].
    async fn call(&self, request: PodRequest) -> io::Result<PodResponse>;
    /// See [`Host::resolve`].
    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>>;
    /// See [`Host::read_file`].
    async fn read_file(&self, path: &Path, max_bytes: usize) -> io::Result<Vec<u8>>;
    /// See [`Host::watch_file`].
    fn watch_file(&self, path: &Path) -> io::Result<BoxStream<'static, ()>>;
    /// Its ZeroMQ sockets.
    fn zmq(self: Arc<Self>) -> Arc<dyn Zmq>;
}

impl Host {
    #[doc(hidden)]
    pub fn new(world: Arc<dyn World>) -> Self {
        Self(Arc::new(Shared { world, metrics: Registry::default() }))
    }

    /// The same world, with a child of its registry.
    #[doc(hidden)]
    #[must_use]
    pub fn child(&self) -> Self {
        Self(Arc::new(Shared { world: self.0.world.clone(), metrics: self.0.metrics.child() }))
    }

    #[doc(hidden)]
    pub fn metrics(&self) -> &Registry {
        &self.0.metrics
    }

    #[doc(hidden)]
    pub fn zmq(&self) -> Arc<dyn Zmq> {
        self.0.world.clone().zmq()
    }

    /// The time. Subtract two of these; [`Instant::elapsed`] would read the real clock.
    pub fn now(&self) -> Instant {
        self.0.world.now()
    }

    /// A new source of random numbers. It is cheap enough to take one for each request.
    pub fn rng(&self) -> Rng {
        Rng(fastrand::Rng::with_seed(self.0.world.random()))
    }

    /// Runs `task` in the background until it ends or Warmlane stops. For work that never ends, be a
    /// [`Worker`](crate::Worker).
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.world.spawn(task.boxed());
    }

    /// Waits for `duration`.
    pub async fn sleep(&self, duration: Duration) {
        self.0.world.sleep(duration).await;
    }

    /// Waits for `future`, but no longer than `limit`. One that is ready at once sets no timer.
    pub async fn timeout<T>(
        &self,
        limit: Duration,
        future: impl Future<Output = T>,
    ) -> Result<T, TimedOut> {
        match future::select(pin!(future), pin!(self.sleep(limit))).await {
            Either::Left((value, _)) => Ok(value),
            Either::Right(_) => Err(TimedOut(limit)),
        }
    }

    /// Sends an HTTP request to a pod and reads the whole response. Wrap it in [`Host::timeout`].
    pub async fn call(&self, request: PodRequest) -> io::Result<PodResponse> {
        self.0.world.call(request).await
    }

    /// The addresses of a host name.
    pub async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        self.0.world.resolve(name).await
    }

    /// Reads a file, or fails if it is larger than `max_bytes`.
    pub async fn read_file(&self, path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
        self.0.world.read_file(path, max_bytes).await
    }

    /// Follows a file through writes, renames and swaps of a symbolic link, as in a ConfigMap.
    pub fn watch_file(&self, path: &Path) -> io::Result<FileChanges> {
        self.0.world.watch_file(path).map(FileChanges)
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").finish_non_exhaustive()
    }
}

/// The error of [`Host::timeout`].
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), warmlane_plugin::Error> {
/// # let host = warmlane_testkit::TestWorld::new().host();
/// let slow = host.sleep(Duration::from_secs(60));
/// let error = host.timeout(Duration::from_secs(1), slow).await.unwrap_err();
/// assert_eq!(error.to_string(), "no answer within 1s");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no answer within {0:?}")]
pub struct TimedOut(Duration);

/// Random numbers from [`Host::rng`]. They are not fit for secrets.
///
/// ```
/// # let host = warmlane_testkit::TestWorld::new().host();
/// let mut rng = host.rng();
/// assert!(rng.below(6) < 6);
/// assert!((0.0..1.0).contains(&rng.fraction()));
/// assert_ne!(rng.bits(), rng.bits());
/// ```
#[derive(Clone, Debug)]
pub struct Rng(fastrand::Rng);

impl Rng {
    /// 64 random bits.
    pub fn bits(&mut self) -> u64 {
        self.0.u64(..)
    }

    /// A number below `bound`, or 0 if `bound` is 0.
    pub fn below(&mut self, bound: usize) -> usize {
        self.0.usize(..bound.max(1))
    }

    /// A number from 0 up to, but not including, 1.
    pub fn fraction(&mut self) -> f64 {
        self.0.f64()
    }
}

/// The changes to a file, from [`Host::watch_file`].
///
/// ```
/// # use std::path::Path;
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), warmlane_plugin::Error> {
/// # let world = warmlane_testkit::TestWorld::new();
/// # let host = world.host();
/// let path = Path::new("tenants.txt");
/// let mut changes = host.watch_file(path)?;
///
/// world.write_file(path, "blue");
/// assert!(changes.changed().await);
/// assert_eq!(host.read_file(path, 1024).await?, b"blue");
/// # Ok(())
/// # }
/// ```
pub struct FileChanges(BoxStream<'static, ()>);

impl FileChanges {
    /// Waits until the file may have changed. Returns `false` if the watch has ended.
    pub async fn changed(&mut self) -> bool {
        self.0.next().await.is_some()
    }
}

impl fmt::Debug for FileChanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileChanges").finish_non_exhaustive()
    }
}

/// An HTTP request for [`Host::call`].
///
/// ```
/// # use warmlane_plugin::*;
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), warmlane_plugin::Error> {
/// # let world = warmlane_testkit::TestWorld::new();
/// # world.on_call(|_| Ok(PodResponse::new(200, Bytes::new())));
/// # let (host, pod) = (world.host(), warmlane_testkit::Pod::new("a"));
/// # let endpoint = pod.endpoint();
/// let mut request = PodRequest::get(endpoint.address(), "/tokenize");
/// request.json = Some(r#"{"prompt": "Hello"}"#.into());
/// request.max_response_bytes = 64 << 10;
/// assert_eq!(host.call(request).await?.status, 200);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PodRequest {
    /// Where to connect.
    pub address: SocketAddr,
    /// The path, with its query.
    pub path: String,
    /// Further headers, such as `authorization`.
    pub headers: Headers,
    /// JSON to POST. Without it the request is a GET.
    pub json: Option<Bytes>,
    /// Makes it HTTPS.
    pub tls: Option<Tls>,
    /// The largest response body to accept: 8 MiB unless changed.
    pub max_response_bytes: usize,
}

impl PodRequest {
    /// A plain GET of `path`.
    pub fn get(address: SocketAddr, path: impl Into<String>) -> Self {
        let (path, headers) = (path.into(), Headers::default());
        Self { address, path, headers, json: None, tls: None, max_response_bytes: 8 << 20 }
    }
}

/// How a [`PodRequest`] uses TLS.
///
/// ```
/// # use warmlane_plugin::*;
/// let mut tls = Tls::default();
/// tls.authorities = Some("/etc/warmlane/ca.pem".into());
/// tls.identity = Some(("/etc/warmlane/tls.crt".into(), "/etc/warmlane/tls.key".into()));
///
/// let mut request = PodRequest::get(([192, 0, 2, 1], 8443).into(), "/metrics");
/// request.tls = Some(tls);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Tls {
    /// A PEM file of the authorities to trust. Without one they are the system's, or those of
    /// `$SSL_CERT_FILE` and `$SSL_CERT_DIR`.
    pub authorities: Option<PathBuf>,
    /// Leaves the pod's certificate unchecked.
    pub accepts_any_certificate: bool,
    /// PEM files of a client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The name that the server's certificate must have, in place of its IP address.
    pub server_name: Option<String>,
}

/// The answer to a [`PodRequest`].
///
/// ```
/// # use warmlane_plugin::*;
/// fn page(response: PodResponse) -> Result<Bytes, Error> {
///     match response.status {
///         200 => Ok(response.body),
///         status => Err(format!("the status is {status}, not 200").into()),
///     }
/// }
///
/// assert!(page(PodResponse::new(503, "starting".into())).is_err());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PodResponse {
    /// The HTTP status.
    pub status: u16,
    /// The whole body.
    pub body: Bytes,
}

impl PodResponse {
    /// A response with this `status` and `body`.
    pub fn new(status: u16, body: Bytes) -> Self {
        Self { status, body }
    }
}
