//! The world behind the router's `Host`, on a clock that moves only when it is told to.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::future::{self, BoxFuture};
use futures_util::stream::{BoxStream, FuturesUnordered};
use parking_lot::Mutex;
use tokio::task::coop::unconstrained;
use warmlane_plugin::runtime::{World, Zmq};
use warmlane_plugin::{Bytes, PodRequest, PodResponse};
use warmlane_sim::EngineConfig;
use warmlane_sim::engine::Stats;

use crate::Fleet;
use crate::publishers::Publishers;
use crate::wire;

pub(crate) struct VirtualWorld {
    epoch: Instant,
    nanoseconds: AtomicU64,
    rng: Mutex<fastrand::Rng>,
    timers: Mutex<Timers>,
    /// `None` once the replay is over.
    spawned: Mutex<Option<Vec<BoxFuture<'static, ()>>>>,
    /// What each pod would answer a scrape with. Pod 0 is on port 1.
    pods: Vec<(EngineConfig, Mutex<Stats>)>,
    pub(crate) publishers: Arc<Publishers>,
    /// For its tokenizer and its models.
    fleet: Fleet,
    has_work: Arc<Flag>,
}

#[derive(Default)]
struct Timers {
    /// By when they are due, and then in the order that they were set.
    wakers: BTreeMap<(Duration, u64), Waker>,
    set: u64,
}

/// A sleeper's entry among the timers. A sleep that is given up must wake nobody.
struct Timer<'a> {
    timers: &'a Mutex<Timers>,
    key: Option<(Duration, u64)>,
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.timers.lock().wakers.remove(&key);
        }
    }
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl VirtualWorld {
    pub(crate) fn new(seed: u64, engines: &[EngineConfig], fleet: Fleet) -> Arc<Self> {
        #[expect(clippy::disallowed_methods, reason = "only differences from it are ever seen")]
        let epoch = Instant::now();
        Arc::new(Self {
            epoch,
            nanoseconds: AtomicU64::new(0),
            rng: Mutex::new(fastrand::Rng::with_seed(seed)),
            timers: Mutex::default(),
            spawned: Mutex::new(Some(Vec::new())),
            pods: engines.iter().map(|engine| (engine.clone(), Mutex::default())).collect(),
            publishers: Arc::new(Publishers::new(engines.len())),
            fleet,
            has_work: Arc::default(),
        })
    }

    pub(crate) fn time(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds.load(Relaxed))
    }

    pub(crate) fn next_timer(&self) -> Option<Duration> {
        self.timers.lock().wakers.first_key_value().map(|(&(due, _), _)| due)
    }

    /// Moves the clock on to `time`, and wakes the sleepers that are due.
    pub(crate) fn advance_to(&self, time: Duration) {
        self.nanoseconds.fetch_max(time.as_nanos().try_into().unwrap_or(u64::MAX), Relaxed);
        let mut timers = self.timers.lock();
        while let Some(timer) = timers.wakers.first_entry().filter(|timer| timer.key().0 <= time) {
            timer.remove().wake();
        }
    }

    pub(crate) fn set_stats(&self, pod: usize, stats: Stats) {
        *self.pods[pod].1.lock() = stats;
    }

    fn page(&self, port: u16, path: &str) -> Option<Bytes> {
        let pod = usize::from(port).checked_sub(1)?;
        let ((engine, stats), model) = (self.pods.get(pod)?, self.fleet.model_of(pod));
        if path == "/v1/models" {
            return Some(format!(r#"{{"data":[{{"id":"{model}"}}]}}"#).into());
        }
        let Stats { waiting, running, kv_usage, .. } = *stats.lock();
        let page = format!(
            "vllm:num_requests_running{{model_name=\"{model}\"}} {running}\n\
             vllm:num_requests_waiting{{model_name=\"{model}\"}} {waiting}\n\
             vllm:kv_cache_usage_perc{{model_name=\"{model}\"}} {kv_usage}\n\
             vllm:cache_config_info{{block_size=\"{}\",num_gpu_blocks=\"{}\"}} 1\n",
            engine.block_tokens, engine.kv_blocks
        );
        Some(page.into())
    }
}

#[async_trait]
impl World for VirtualWorld {
    fn now(&self) -> Instant {
        self.epoch + self.time()
    }

    fn random(&self) -> u64 {
        self.rng.lock().u64(..)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        if let Some(spawned) = &mut *self.spawned.lock() {
            spawned.push(task);
        }
        self.has_work.0.store(true, Relaxed);
    }

    async fn sleep(&self, duration: Duration) {
        let due = self.time().saturating_add(duration);
        let mut timer = Timer { timers: &self.timers, key: None };
        future::poll_fn(|context| {
            if self.time() >= due {
                return Poll::Ready(());
            }
            let timers = &mut *self.timers.lock();
            timers.set += 1;
            timers
                .wakers
                .insert(*timer.key.get_or_insert((due, timers.set)), context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    async fn call(&self, request: PodRequest) -> io::Result<PodResponse> {
        if let Some(body) =
            request.json.as_ref().filter(|_| request.path.ends_with(wire::RENDER_PATH))
        {
            let ids = wire::token_ids(wire::prompt_of(body), self.fleet.bytes_per_token.into());
            self.sleep(self.fleet.tokenize_time(ids.len())).await;
            return Ok(PodResponse::new(200, format!(r#"[{{"token_ids":{ids:?}}}]"#).into()));
        }
        let page =
            self.page(request.address.port(), &request.path).filter(|_| request.json.is_none());
        Ok(page.map_or(PodResponse::new(404, Bytes::new()), |page| PodResponse::new(200, page)))
    }

    /// Every name resolves to the pods' address, so any configured tokenizer is reachable.
    async fn resolve(&self, _: &str) -> io::Result<Vec<IpAddr>> {
        Ok(vec![wire::address(0).ip()])
    }

    async fn read_file(&self, _: &Path, _: usize) -> io::Result<Vec<u8>> {
        Err(absent("files"))
    }

    fn watch_file(&self, _: &Path) -> io::Result<BoxStream<'static, ()>> {
        Err(absent("files"))
    }

    fn zmq(self: Arc<Self>) -> Arc<dyn Zmq> {
        self.publishers.clone()
    }
}

fn absent(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("a simulation has no {what}"))
}

/// Runs the world's tasks in a deterministic order. Dropping it drops them, which frees the world.
pub(crate) struct Executor {
    world: Arc<VirtualWorld>,
    tasks: FuturesUnordered<BoxFuture<'static, ()>>,
}

impl Executor {
    pub(crate) fn new(world: Arc<VirtualWorld>) -> Self {
        Self { world, tasks: FuturesUnordered::new() }
    }

    /// Runs until every task waits.
    pub(crate) fn run(&mut self) {
        while self.world.has_work.0.swap(false, Relaxed) {
            self.tasks
                .extend(self.world.spawned.lock().iter_mut().flat_map(|spawned| spawned.drain(..)));
            let waker = Waker::from(self.world.has_work.clone());
            // Called from a tokio task, these would use up its budget and then wait for its runtime.
            let all = unconstrained(async { while self.tasks.next().await.is_some() {} });
            _ = pin!(all).poll(&mut Context::from_waker(&waker));
        }
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        // Taken first and dropped after the lock, since a task's destructor may spawn.
        let never_started = self.world.spawned.lock().take();
        drop(never_started);
        self.world.timers.lock().wakers.clear();
    }
}
