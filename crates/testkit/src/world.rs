use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use futures_util::StreamExt;
use futures_util::future::{self, BoxFuture};
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use tokio::sync::watch;
use warmlane_plugin::runtime::{World, Zmq};
use warmlane_plugin::{Host, PodRequest, PodResponse, async_trait};

/// A world whose pods, names and files are what the test says. It touches no real ones.
///
/// It runs on Tokio's clock, so `#[tokio::test(start_paused = true)]` gives virtual time. Clones
/// share one world.
///
/// ```
/// # use warmlane_plugin::{PodRequest, PodResponse};
/// # use warmlane_testkit::TestWorld;
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), warmlane_plugin::Error> {
/// let world = TestWorld::new();
/// world.set_name("vllm-0", vec![[192, 0, 2, 1].into()]);
/// world.on_call(|_| Ok(PodResponse::new(200, "ok".into())));
/// world.write_file("token", "secret");
///
/// // `Harness::in_world` gives a plugin this host.
/// let host = world.host();
/// let address = (host.resolve("vllm-0").await?[0], 8000).into();
/// assert_eq!(host.call(PodRequest::get(address, "/health")).await?.body, "ok");
/// assert_eq!(world.calls()[0].path, "/health");
///
/// assert_eq!(host.read_file("token".as_ref(), 64).await?, b"secret");
/// world.remove_file("token");
/// assert!(host.read_file("token".as_ref(), 64).await.is_err());
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct TestWorld {
    script: Arc<Script>,
    host: Host,
}

impl TestWorld {
    /// A world with nothing in it, and the same random numbers on every run.
    pub fn new() -> Self {
        Self::seeded(0)
    }

    /// A world whose random numbers come from `seed`.
    pub fn seeded(seed: u64) -> Self {
        let script = Arc::new(Script {
            stopped_at: Mutex::default(),
            rng: Mutex::new(fastrand::Rng::with_seed(seed)),
            responder: Mutex::new(Arc::new(|_| Err(io::ErrorKind::ConnectionRefused.into()))),
            calls: Mutex::default(),
            names: Mutex::default(),
            files: Mutex::default(),
            zmq: Mutex::new(Arc::new(())),
        });
        Self { host: Host::new(script.clone()), script }
    }

    /// Its one [`Host`], with the same metrics every time.
    pub fn host(&self) -> Host {
        self.host.clone()
    }

    /// Stops the clock at `now`. From then on no timer fires, and none needs a runtime.
    pub(crate) fn set_time(&self, now: Instant) {
        *self.script.stopped_at.lock() = Some(now);
    }

    /// Answers all later calls to pods. Until this is set, they are refused.
    pub fn on_call(
        &self,
        respond: impl Fn(&PodRequest) -> io::Result<PodResponse> + Send + Sync + 'static,
    ) {
        *self.script.responder.lock() = Arc::new(respond);
    }

    #[doc(hidden)]
    pub fn set_zmq(&self, zmq: Arc<dyn Zmq>) {
        *self.script.zmq.lock() = zmq;
    }

    /// Every call to a pod so far, oldest first.
    pub fn calls(&self) -> Vec<PodRequest> {
        self.script.calls.lock().clone()
    }

    /// Makes the host `name` resolve to `addresses`. With none, it fails to resolve.
    pub fn set_name(&self, name: &str, addresses: Vec<IpAddr>) {
        self.script.names.lock().insert(name.to_owned(), addresses);
    }

    /// Creates or replaces a file, and wakes those who watch it.
    pub fn write_file(&self, path: impl AsRef<Path>, bytes: impl Into<Vec<u8>>) {
        self.script.file(path.as_ref()).send_replace(Some(bytes.into()));
    }

    /// Removes a file, and wakes those who watch it.
    pub fn remove_file(&self, path: impl AsRef<Path>) {
        self.script.file(path.as_ref()).send_replace(None);
    }
}

impl Default for TestWorld {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for TestWorld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestWorld").finish_non_exhaustive()
    }
}

/// The [`World`] itself. It is apart from [`TestWorld`] so that it does not own its own host.
struct Script {
    /// The time, if it is not Tokio's.
    stopped_at: Mutex<Option<Instant>>,
    rng: Mutex<fastrand::Rng>,
    responder: Mutex<Arc<Responder>>,
    calls: Mutex<Vec<PodRequest>>,
    names: Mutex<BTreeMap<String, Vec<IpAddr>>>,
    files: Mutex<BTreeMap<PathBuf, File>>,
    zmq: Mutex<Arc<dyn Zmq>>,
}

type Responder = dyn Fn(&PodRequest) -> io::Result<PodResponse> + Send + Sync;

/// A file's contents, or `None` while it does not exist.
type File = watch::Sender<Option<Vec<u8>>>;

impl Script {
    fn file(&self, path: &Path) -> File {
        self.files.lock().entry(path.to_owned()).or_default().clone()
    }
}

#[async_trait]
impl World for Script {
    fn now(&self) -> Instant {
        self.stopped_at.lock().unwrap_or_else(|| tokio::time::Instant::now().into_std())
    }

    fn random(&self) -> u64 {
        self.rng.lock().u64(..)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    async fn sleep(&self, duration: Duration) {
        if self.stopped_at.lock().is_some() {
            return future::pending().await;
        }
        tokio::time::sleep(duration).await;
    }

    async fn call(&self, request: PodRequest) -> io::Result<PodResponse> {
        self.calls.lock().push(request.clone());
        // The responder runs unlocked, so that it may change the script.
        let respond = self.responder.lock().clone();
        let response = respond(&request)?;
        check_size(&response.body, request.max_response_bytes)?;
        Ok(response)
    }

    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let addresses = self.names.lock().get(name).filter(|found| !found.is_empty()).cloned();
        addresses.ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    async fn read_file(&self, path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
        let bytes = self.file(path).borrow().clone().ok_or(io::ErrorKind::NotFound)?;
        check_size(&bytes, max_bytes)?;
        Ok(bytes)
    }

    fn watch_file(&self, path: &Path) -> io::Result<BoxStream<'static, ()>> {
        let changes = stream::unfold(self.file(path).subscribe(), |mut file| async {
            file.changed().await.ok().map(|()| ((), file))
        });
        Ok(changes.fuse().boxed())
    }

    fn zmq(self: Arc<Self>) -> Arc<dyn Zmq> {
        self.zmq.lock().clone()
    }
}

fn check_size(bytes: &[u8], limit: usize) -> io::Result<()> {
    if bytes.len() <= limit {
        return Ok(());
    }
    Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("larger than {limit} bytes")))
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_seed_decides_the_random_numbers() {
        let draw = |seed| TestWorld::seeded(seed).host().rng().bits();
        assert_eq!(draw(1), draw(1));
        assert_ne!(draw(1), draw(2));
    }

    #[test]
    fn the_clock_needs_no_runtime() {
        let host = TestWorld::new().host();
        assert!(host.now() <= host.now());
    }

    #[tokio::test(start_paused = true)]
    async fn paused_time_is_virtual() {
        let host = TestWorld::new().host();
        let start = host.now();
        host.sleep(Duration::from_hours(1)).await;
        assert_eq!(host.now() - start, Duration::from_hours(1));
    }

    #[tokio::test]
    async fn calls_are_recorded_and_answered_by_the_script() {
        let world = TestWorld::new();
        let request = PodRequest::get(([127, 0, 0, 1], 8000).into(), "/metrics");
        let refusal = world.host().call(request.clone()).await.unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::ConnectionRefused);

        world.on_call(|request| Ok(PodResponse::new(200, request.path.clone().into())));
        assert_eq!(world.host().call(request.clone()).await.unwrap().body, "/metrics");
        assert_eq!(world.calls(), [request.clone(), request]);
    }

    #[tokio::test]
    async fn changes_to_a_file_wake_its_watcher() {
        let world = TestWorld::new();
        let (host, path) = (world.host(), Path::new("pods.yaml"));
        let read = async |limit| host.read_file(path, limit).await.map_err(|error| error.kind());
        let mut changes = host.watch_file(path).unwrap();
        assert_eq!(changes.changed().now_or_never(), None);

        world.write_file(path, "abc");
        assert!(changes.changed().await);
        assert_eq!(read(3).await, Ok(b"abc".to_vec()));
        assert_eq!(read(2).await, Err(io::ErrorKind::FileTooLarge));

        world.remove_file(path);
        assert!(changes.changed().await);
        assert_eq!(read(3).await, Err(io::ErrorKind::NotFound));
    }
}
