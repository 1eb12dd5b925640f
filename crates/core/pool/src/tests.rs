use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use warmlane_plugin::runtime::{DataLayer, Named, Source};
use warmlane_plugin::{
    Bytes, DataSource, Discovery, EndpointSink, EndpointWatcher, Error, Extractor, Host, Worker,
};
use warmlane_testkit::TestWorld;
use warmlane_types::{Endpoint, EndpointId, EndpointMetrics, Labels, Load, TokenCost};

use crate::{Booking, DiscoveryRunner, Pool, PoolSettings};

/// Every pod's engine, and a record of what the pool did.
#[derive(Default)]
struct Engine {
    /// `None` while scrapes fail.
    metrics: Mutex<Option<EndpointMetrics>>,
    scrapes: Mutex<Vec<String>>,
    events: Mutex<Vec<String>>,
}

impl Engine {
    fn report(&self, change: impl FnOnce(&mut EndpointMetrics)) {
        change(self.metrics.lock().get_or_insert_default());
    }

    fn note(&self, event: &str, endpoint: &Endpoint) {
        self.events.lock().push(format!("{event} {}", endpoint.id().name()));
    }
}

#[async_trait]
impl DataSource for Engine {
    async fn fetch(&self, endpoint: &Endpoint) -> Result<Bytes, Error> {
        self.scrapes.lock().push(endpoint.id().name().to_owned());
        Ok(Bytes::new())
    }
}

impl Extractor for Engine {
    fn extract(&self, _: &Endpoint, _: &[u8], metrics: &mut EndpointMetrics) -> Result<(), Error> {
        *metrics = self.metrics.lock().clone().ok_or("down")?;
        Ok(())
    }
}

impl EndpointWatcher for Engine {
    fn on_added(&self, endpoint: &Endpoint, _: &EndpointMetrics) {
        self.note("added", endpoint);
    }

    fn on_restarted(&self, endpoint: &Endpoint) {
        self.note("restarted", endpoint);
    }

    fn on_removed(&self, endpoint: &Endpoint) {
        self.note("removed", endpoint);
    }
}

/// A discovery that takes a step each second: it reports a list, or fails at `!`.
struct Script(&'static [&'static str]);

#[async_trait]
impl Discovery for Script {
    async fn run(&self, sink: EndpointSink) -> Result<(), Error> {
        for step in self.0 {
            sink.replace(step.split(' ').map(str::parse).collect::<Result<_, _>>()?);
            TestWorld::new().host().sleep(millis(1000)).await;
        }
        Ok(())
    }
}

fn reporting(steps: &'static [&'static str]) -> Named<dyn Discovery> {
    named(Arc::new(Script(steps)))
}

fn named<R: ?Sized>(plugin: Arc<R>) -> Named<R> {
    Named { name: "engine".into(), type_name: "engine", plugin }
}

fn plugins(engine: &Arc<Engine>) -> DataLayer {
    let source = Source {
        source: named(engine.clone()),
        extractors: vec![named(engine.clone())],
        settings: "engine".into(),
    };
    DataLayer {
        sources: vec![source],
        watchers: vec![named(engine.clone())],
        ..DataLayer::default()
    }
}

fn runner_for(pool: Pool) -> DiscoveryRunner {
    DiscoveryRunner::new(&pool.host().clone(), move |list| pool.set_endpoints(list))
}

fn pool_in(world: &TestWorld) -> (Pool, Arc<Engine>, Host) {
    let engine = Arc::new(Engine::default());
    (Pool::new(&world.host(), &plugins(&engine), PoolSettings::default()), engine, world.host())
}

fn endpoint(name: &str, port: u16) -> Endpoint {
    Endpoint::new(EndpointId::new("test", name), ([127, 0, 0, 1], port).into(), Labels::new())
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[tokio::test(start_paused = true)]
async fn a_booking_gives_back_what_it_took() {
    let (pool, _, _) = pool_in(&TestWorld::new());
    pool.set_endpoints([endpoint("a", 1), endpoint("b", 2)]);
    let members = pool.snapshot();
    let loads = || [members[0].load(), members[1].load()];

    let mut booking = Booking::new(members[0].clone(), TokenCost::new(100, 7));
    assert_eq!(loads(), [Load::new(1, 107), Load::default()]);
    booking.move_to(members[1].clone());
    assert_eq!(loads(), [Load::default(), Load::new(1, 107)]);
    booking.end_prefill();
    assert_eq!(loads(), [Load::default(), Load::new(1, 7)]);
    booking.set_cost(TokenCost::new(u64::MAX, u64::MAX));
    drop(booking);
    assert_eq!(loads(), [Load::default(); 2]);
}

#[tokio::test(start_paused = true)]
async fn new_labels_keep_an_endpoint_and_a_new_address_replaces_it() {
    let (pool, engine, host) = pool_in(&TestWorld::new());
    pool.set_endpoints([endpoint("a", 1), endpoint("b", 2), endpoint("c", 3)]);
    let _bookings: Vec<_> = pool
        .snapshot()
        .iter()
        .map(|member| Booking::new(member.clone(), TokenCost::default()))
        .collect();
    engine.events.lock().clear();

    let labels = Labels::from([("zone".to_owned(), "x".to_owned())]);
    pool.set_endpoints([
        Endpoint::new(endpoint("a", 1).id().clone(), endpoint("a", 1).address(), labels),
        endpoint("b", 9),
    ]);
    assert_eq!(*engine.events.lock(), ["removed b", "added b"]);
    let members = pool.snapshot();
    assert_eq!(members.iter().map(|member| member.load().requests).collect::<Vec<_>>(), [1, 0]);
    assert_eq!(members[0].endpoint().label("zone"), Some("x"));

    host.sleep(millis(10)).await;
    assert_eq!(*engine.scrapes.lock(), ["a", "b"]);
    assert!(!host.metrics().render().contains(r#"endpoint_name="c""#));
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_leaves_is_kept_for_a_minute() {
    let (pool, engine, host) = pool_in(&TestWorld::new());
    pool.set_endpoints([endpoint("a", 1)]);
    let _booking = Booking::new(pool.snapshot()[0].clone(), TokenCost::new(5, 0));
    for _ in 0..2 {
        pool.set_endpoints([]);
        engine.scrapes.lock().clear();
        host.sleep(millis(59_000)).await;
        assert!(pool.snapshot().is_empty() && engine.scrapes.lock().is_empty());
        pool.set_endpoints([endpoint("a", 1)]);
        host.sleep(millis(2000)).await;
        assert_eq!(pool.snapshot()[0].load(), Load::new(1, 5));
    }
    assert_eq!(*engine.events.lock(), ["added a"]);

    pool.set_endpoints([]);
    host.sleep(millis(30_000)).await;
    pool.set_endpoints([]);
    host.sleep(millis(30_001)).await;
    pool.set_endpoints([endpoint("a", 1)]);
    assert_eq!(*engine.events.lock(), ["added a", "removed a", "added a"]);
    assert_eq!(pool.snapshot()[0].load(), Load::default());
}

#[tokio::test(start_paused = true)]
async fn an_absent_endpoint_is_forgotten_once_another_has_its_name_or_its_address() {
    let (pool, _, _) = pool_in(&TestWorld::new());
    pool.set_endpoints([endpoint("a", 1), endpoint("b", 2)]);
    pool.set_endpoints([]);
    let reloaded = Arc::new(Engine::default());
    pool.set_plugins(&plugins(&reloaded));
    pool.set_endpoints([endpoint("a", 9), endpoint("c", 2)]);
    let events = ["added a", "added b", "removed a", "removed b", "added a", "added c"];
    assert_eq!(*reloaded.events.lock(), events);
}

#[tokio::test(start_paused = true)]
async fn a_restart_during_an_absence_shows_even_if_the_counter_is_gone() {
    let (pool, engine, host) = pool_in(&TestWorld::new());
    engine.report(|metrics| metrics.work_done = Some(5.0));
    pool.set_endpoints([endpoint("a", 1)]);
    host.sleep(millis(10)).await;
    pool.set_endpoints([]);
    engine.report(|metrics| metrics.work_done = None);
    pool.set_endpoints([endpoint("a", 1)]);
    host.sleep(millis(500)).await;
    assert_eq!(*engine.events.lock(), ["added a", "restarted a"]);
}

#[tokio::test(start_paused = true)]
async fn picks_since_the_scrape_show_in_the_gauges() {
    let (pool, engine, host) = pool_in(&TestWorld::new());
    pool.set_endpoints([endpoint("a", 1)]);
    let member = pool.snapshot()[0].clone();
    for (waiting, expected) in [(0, (Some(0), Some(5))), (2, (Some(3), Some(4)))] {
        engine.report(|metrics| (metrics.waiting, metrics.running) = (Some(waiting), Some(4)));
        host.sleep(millis(60)).await;
        let _booking = Booking::new(member.clone(), TokenCost::default());
        assert_eq!((member.candidate(0).waiting(), member.candidate(0).running()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn gauges_outlive_a_missed_scrape_but_not_the_threshold() {
    let (pool, engine, host) = pool_in(&TestWorld::new());
    pool.set_endpoints([endpoint("a", 1)]);
    let kv_usage = || pool.snapshot()[0].candidate(0).kv_usage();
    assert_eq!(kv_usage(), None);
    for _ in 0..2 {
        engine.report(|metrics| metrics.kv_usage = Some(0.5));
        host.sleep(millis(60)).await;
        *engine.metrics.lock() = None;
        host.sleep(millis(1900)).await;
        assert_eq!(kv_usage(), Some(0.5));
        host.sleep(millis(200)).await;
        assert_eq!(kv_usage(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_shows_in_the_start_time_or_in_a_counter() {
    let (pool, engine, host) = pool_in(&TestWorld::new());
    pool.set_endpoints([endpoint("a", 1)]);
    for (start_time, work_done, events) in
        [(10.0, 5.0, 1), (10.5, 9.0, 1), (99.0, 9.0, 2), (99.0, 1.0, 3)]
    {
        engine.report(|metrics| {
            (metrics.start_time, metrics.work_done) = (Some(start_time), Some(work_done));
        });
        host.sleep(millis(60)).await;
        assert_eq!(engine.events.lock().len(), events);
    }
    assert_eq!(engine.events.lock()[2], "restarted a");
}

#[tokio::test(start_paused = true)]
async fn in_a_large_pool_idle_endpoints_are_scraped_less_and_stay_fresh() {
    let (pool, engine, host) = pool_in(&TestWorld::new());
    engine.report(|metrics| metrics.waiting = Some(0));
    pool.set_endpoints((1000..1500).map(|port| endpoint(&port.to_string(), port)));
    host.sleep(millis(100)).await;
    let _booking = Booking::new(pool.snapshot()[0].clone(), TokenCost::default());
    engine.scrapes.lock().clear();

    host.sleep(millis(3990)).await;
    let scrapes =
        |name: &str| engine.scrapes.lock().iter().filter(|&scraped| scraped == name).count();
    assert_eq!((scrapes("1000"), scrapes("1001")), (80, 5));
    assert_eq!(pool.snapshot()[1].candidate(0).waiting(), Some(0));
}

#[tokio::test(start_paused = true)]
async fn host_names_are_resolved_and_followed() {
    let world = TestWorld::new();
    let (pool, _, host) = pool_in(&world);
    let addresses = || {
        pool.snapshot()
            .iter()
            .map(|member| member.endpoint().address().to_string())
            .collect::<Vec<_>>()
    };
    let mut runner = runner_for(pool.clone());
    runner.follow(reporting(&["[::1]:1 vllm:2"]), None).await.unwrap();
    assert_eq!(addresses(), ["[::1]:1"]);

    for (answers, expected) in [
        (vec!["::2", "127.0.0.5"], "127.0.0.5:2"),
        (vec!["127.0.0.4", "127.0.0.5"], "127.0.0.5:2"),
        (vec!["127.0.0.6"], "127.0.0.6:2"),
    ] {
        world.set_name("vllm", answers.iter().map(|address| address.parse().unwrap()).collect());
        host.sleep(millis(5001)).await;
        assert_eq!(addresses(), ["[::1]:1", expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_discovery_takes_over_only_once_it_has_reported() {
    let (pool, _, host) = pool_in(&TestWorld::new());
    let port = || pool.snapshot()[0].endpoint().address().port();
    let mut runner = runner_for(pool.clone());
    runner.follow(reporting(&["[::1]:1", "[::1]:2", "[::1]:3"]), None).await.unwrap();
    assert!(
        runner.follow(reporting(&["!"]), None).await.unwrap_err().to_string().contains("host:port")
    );
    assert!(runner.follow(reporting(&[]), None).await.unwrap_err().to_string().contains("without"));
    assert_eq!(port(), 1);
    host.sleep(millis(1500)).await;
    assert_eq!(port(), 2);

    runner.follow(reporting(&["[::1]:9", "!"]), None).await.unwrap();
    host.sleep(millis(10_000)).await;
    assert_eq!(port(), 9);
    assert!(host.metrics().render().contains(r#"failures_total{extension_point="run""#));
}

/// On another thread it can do both between the runner's two polls.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_discovery_may_report_and_end_at_once() {
    struct Once;

    #[async_trait]
    impl Discovery for Once {
        async fn run(&self, sink: EndpointSink) -> Result<(), Error> {
            sink.replace(Vec::new());
            Ok(())
        }
    }

    let mut runner = runner_for(pool_in(&TestWorld::new()).0);
    for _ in 0..20_000 {
        runner.follow(named(Arc::new(Once)), None).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn new_plugins_hear_of_every_member_and_its_load_stays() {
    let (pool, old, host) = pool_in(&TestWorld::new());
    old.report(|metrics| metrics.kv_usage = Some(0.25));
    pool.set_endpoints([endpoint("a", 1)]);
    let member = pool.snapshot()[0].clone();
    let _booking = Booking::new(member.clone(), TokenCost::new(5, 0));
    host.sleep(millis(10)).await;

    let new = Arc::new(Engine::default());
    new.report(|metrics| metrics.kv_usage = Some(0.5));
    pool.set_plugins(&plugins(&new));
    assert_eq!((member.load(), member.candidate(0).kv_usage()), (Load::new(1, 5), Some(0.25)));
    host.sleep(millis(60)).await;
    assert_eq!(member.candidate(0).kv_usage(), Some(0.5));
    pool.set_endpoints([endpoint("a", 1), endpoint("b", 2)]);
    assert_eq!(*new.events.lock(), ["added a", "added b"]);
    assert_eq!((old.events.lock().len(), old.scrapes.lock().len()), (1, 1));

    let unread = Source {
        extractors: Vec::new(),
        settings: "other".into(),
        ..plugins(&new).sources.remove(0)
    };
    pool.set_plugins(&DataLayer { sources: vec![unread], ..DataLayer::default() });
    host.sleep(millis(60)).await;
    assert_eq!(member.candidate(0).kv_usage(), None);
}

#[async_trait]
impl Worker for Engine {
    async fn run(&self) -> Result<(), Error> {
        self.events.lock().push("running".into());
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_runs_until_it_is_replaced() {
    let (pool, _, host) = pool_in(&TestWorld::new());
    let worker = Arc::new(Engine::default());
    pool.set_plugins(&DataLayer { workers: vec![named(worker.clone())], ..DataLayer::default() });
    host.sleep(millis(1)).await;
    pool.set_plugins(&DataLayer::default());
    host.sleep(millis(1)).await;
    assert_eq!(Arc::into_inner(worker).unwrap().events.into_inner(), ["running"]);
}

fn strike(pool: &Pool, member: &crate::Member) {
    pool.apply(warmlane_plugin::Verdict::Strike(member.endpoint().key()));
}

#[tokio::test(start_paused = true)]
async fn the_limit_on_demotions_holds_for_each_role() {
    let (pool, _, _) = pool_in(&TestWorld::new());
    pool.set_endpoints((1..=8).map(|port| {
        let role = if port <= 2 { "prefill" } else { "decode" };
        let labels = [("llm-d.ai/role".to_owned(), role.to_owned())].into();
        let id = warmlane_types::EndpointId::new("test", port.to_string());
        Endpoint::new(id, ([127, 0, 0, 1], port).into(), labels)
    }));
    let members = pool.snapshot();
    for member in members.iter().flat_map(|member| [member; 5]) {
        strike(&pool, member);
    }
    let demoted = [&members[..2], &members[2..]]
        .map(|role| role.iter().filter(|member| member.is_demoted()).count());
    assert_eq!(demoted, [1, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_failing_endpoint_is_demoted_probed_ever_more_rarely_and_restored() {
    let (pool, _, host) = pool_in(&TestWorld::new());
    pool.set_endpoints([endpoint("a", 1), endpoint("b", 2)]);
    let (sick, long_ago) = (pool.snapshot()[0].clone(), host.now());
    host.sleep(millis(1)).await;
    for _ in 0..3 {
        assert!(!sick.is_demoted());
        strike(&pool, &sick);
    }
    pool.report_success(&sick, long_ago);
    for backoff in [5, 10, 20, 40, 60, 60] {
        host.sleep(millis(backoff * 1000 - 1)).await;
        assert!(sick.is_backing_off(host.now()));
        host.sleep(millis(1)).await;
        assert!(!sick.is_backing_off(host.now()), "after {backoff} s");
        pool.report_pick(&sick, "model");
        strike(&pool, &sick);
    }
    // A probe whose client leaves has shown nothing.
    host.sleep(millis(60_000)).await;
    pool.report_pick(&sick, "model");
    assert!(sick.is_backing_off(host.now()) && !sick.is_backing_off(host.now() + millis(5000)));
    pool.report_success(&sick, host.now());
    assert!(!sick.is_demoted());
}

#[tokio::test(start_paused = true)]
async fn at_most_half_are_demoted_while_they_answer_scrapes_and_never_all() {
    let (pool, engine, host) = pool_in(&TestWorld::new());
    engine.report(|_| {});
    pool.set_endpoints((1..=8).map(|port| endpoint(&port.to_string(), port)));
    for demoted in [4, 7] {
        host.sleep(millis(3000)).await;
        for member in pool.snapshot().iter().flat_map(|member| [member; 5]) {
            strike(&pool, member);
        }
        assert_eq!(pool.snapshot().iter().filter(|member| member.is_demoted()).count(), demoted);
        *engine.metrics.lock() = None;
    }
}

#[tokio::test(start_paused = true)]
async fn made_up_models_leave_a_served_one_its_own_count_of_picks() {
    let (pool, _, host) = pool_in(&TestWorld::new());
    pool.set_endpoints([endpoint("a", 1)]);
    host.metrics().add_served_model("served");
    for model in (0..100).map(|number| format!("made-up-{number}")).chain(["served".into()]) {
        pool.report_pick(&pool.snapshot()[0], &model);
    }
    let page = host.metrics().render();
    assert!(page.contains(r#"target_model_name="served""#) && !page.contains("made-up-99"));
}

#[tokio::test(start_paused = true)]
async fn a_source_that_does_not_read_the_queue_leaves_picks_in_the_gauges() {
    let (engine, host) = (Arc::new(Engine::default()), TestWorld::new().host());
    let mut plugins = plugins(&engine);
    let other = named::<dyn DataSource>(engine.clone());
    plugins.sources.push(Source { source: other, extractors: vec![], settings: "gpu".into() });
    let pool = Pool::new(&host, &plugins, PoolSettings::default());
    engine.report(|metrics| (metrics.waiting, metrics.running) = (Some(0), Some(4)));
    pool.set_endpoints([endpoint("a", 1)]);
    host.sleep(millis(60)).await;

    *engine.metrics.lock() = None;
    let member = pool.snapshot()[0].clone();
    let _booking = Booking::new(member.clone(), TokenCost::default());
    host.sleep(millis(200)).await;
    assert_eq!(member.candidate(0).running(), Some(5));
}
