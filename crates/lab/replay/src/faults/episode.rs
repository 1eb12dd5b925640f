//! One seed's run: the clock, the scheduled actions, and the audit after every step.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::hash::{Hash, Hasher};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use warmlane_director::{Director, DirectorSettings, Limits};
use warmlane_plugin::Host;
use warmlane_pool::{Pool, PoolSettings};
use warmlane_sim::EngineConfig;
use warmlane_telemetry::Metrics;
use xxhash_rust::xxh3::Xxh3;

use super::client::Client;
use super::disruptions::Disruption;
use super::fault_injector::FaultInjector;
use super::queue_model::{Admission, QueueModel};
use super::resource_model::{self, ResourceModel};
use super::rules::{Capacity, Detector, Rules};
use super::{Event, History, Id, Leak};
use crate::world::{Executor, VirtualWorld};

/// How many requests arrive among the faults.
pub(super) const REQUESTS: usize = 1000;

/// Pods on later ports do not answer scrapes.
pub(super) const SCRAPED_PODS: u16 = 8;

/// No episode comes near this, unless a request never ends.
const TIME_LIMIT: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Action {
    Arrival,
    Disruption,
    /// A client or its pod does the next thing.
    Step(Id),
    /// A client that is still waiting for its dispatch disconnects.
    ClientTimeout(Id),
}

pub(super) struct Episode {
    pub(super) rng: Rng,
    pub(super) leak: Option<Leak>,
    pub(super) clients: BTreeMap<Id, Client>,
    pub(super) arrived: usize,
    /// The longest time between arrivals, in milliseconds.
    pub(super) arrival_gap: u64,
    pub(super) last_port: u16,
    /// The clients that the director has woken, in order.
    pub(super) woken: Arc<Mutex<Vec<Id>>>,
    pub(super) resources: ResourceModel,
    pub(super) queue: QueueModel,
    pub(super) injector: Arc<FaultInjector>,
    pub(super) director: Director,
    pub(super) host: Host,
    pub(super) world: Arc<VirtualWorld>,
    ends_in_shutdown: bool,
    actions: BinaryHeap<Reverse<(Duration, Action)>>,
    counts: BTreeMap<Event, usize>,
    digest: Xxh3,
    executor: Executor,
}

impl Episode {
    pub(super) fn new(seed: u64, leak: Option<Leak>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let engines = vec![EngineConfig::default(); SCRAPED_PODS.into()];
        let world = VirtualWorld::new(rng.u64(..), &engines, crate::Fleet::default());
        let (host, rules) = (Host::new(world.clone()), Rules::draw(&mut rng));
        let injector = FaultInjector::new(&host);
        let loaded = warmlane_config::load("rules", rules.to_yaml().as_bytes(), &host).unwrap();
        let pipeline = injector.install(loaded.pipeline);
        let scrape_interval = Duration::from_millis(250);
        let settings = PoolSettings { scrape_interval, ..PoolSettings::default() };
        let pool = Pool::new(&host, &pipeline.data_layer, settings);
        let limits = Limits {
            max_buffered_bytes: rng.usize(12_000..30_000),
            max_streams: rng.usize(20..40),
            ..Limits::default()
        };
        // A body counts twice.
        let room = Capacity { requests: limits.max_streams, bytes: limits.max_buffered_bytes / 2 };
        let observers = vec![Arc::new(Metrics::new(host.metrics())) as _];
        let settings = DirectorSettings { limits, observers, ..DirectorSettings::default() };
        Self {
            rng,
            leak,
            clients: BTreeMap::new(),
            arrived: 0,
            arrival_gap: 20,
            last_port: 0,
            woken: Arc::default(),
            resources: ResourceModel::default(),
            queue: QueueModel::new(rules, room),
            injector,
            director: Director::new(&host, pipeline, pool, settings),
            host,
            executor: Executor::new(world.clone()),
            world,
            ends_in_shutdown: seed % 2 == 1,
            actions: BinaryHeap::new(),
            counts: BTreeMap::new(),
            digest: Xxh3::new(),
        }
    }

    pub(super) fn play(mut self) -> History {
        self.disrupt(Disruption::PodsJoin);
        self.schedule(Action::Arrival, 0);
        self.schedule(Action::Disruption, 200);
        self.run_while(|it| it.arrived < REQUESTS - 50);

        // From here on the queue model can predict every admission, and every request can end.
        self.actions.retain(|&Reverse((_, action))| action != Action::Disruption);
        let rules = Rules::draw(&mut self.rng);
        let detector = Detector::Requests(2);
        self.reload(Rules { is_queueing: true, detector, ceiling: 1.0, ..rules });
        self.disrupt(Disruption::PluginsRecover);
        self.disrupt(Disruption::PodsJoin);
        self.arrival_gap = 4;
        self.run_while(|it| it.arrived < REQUESTS - 10);
        if self.ends_in_shutdown {
            self.director.close_queue();
            self.queue.is_closed = true;
            self.settle();
            self.run_while(|it| it.arrived < REQUESTS);
            self.director.stop();
            while let Some(&id) = self.clients.keys().next() {
                self.cut_off(id);
                self.settle();
            }
        }
        self.run_while(|it| it.arrived < REQUESTS || !it.clients.is_empty());

        resource_model::audit_at_rest(&self.host.metrics().render());
        self.fill_the_idle_pool();
        History { digest: self.digest.finish(), counts: self.counts }
    }

    /// Schedules `action` at a random time within so many `milliseconds`.
    pub(super) fn schedule(&mut self, action: Action, milliseconds: u64) {
        // Whole milliseconds make things coincide, with each other and with timers.
        let time = self.world.time() + Duration::from_millis(self.rng.u64(..=milliseconds));
        self.actions.push(Reverse((time, action)));
    }

    pub(super) fn count(&mut self, event: Event) {
        *self.counts.entry(event).or_default() += 1;
        self.record(event);
    }

    pub(super) fn record(&mut self, fact: impl Hash) {
        (self.world.time(), fact).hash(&mut self.digest);
    }

    /// Whether to inject `leak` now. It is true once at most.
    pub(super) fn injects(&mut self, leak: Leak) -> bool {
        self.leak.take_if(|planned| *planned == leak).is_some()
    }

    /// Lets the director react to what was just done, and then audits it.
    pub(super) fn settle(&mut self) {
        loop {
            self.executor.run();
            let woken = mem::take(&mut *self.woken.lock());
            if woken.is_empty() {
                break;
            }
            // The queue made all these decisions before any client could act on one.
            let admissions: Vec<_> = (woken.iter())
                .map(|&id| self.queue.is_waiting(id).then(|| self.queue.wake(id, &self.resources)))
                .collect();
            for (id, admission) in woken.into_iter().zip(admissions) {
                self.wake(id, admission);
            }
        }
        let done = mem::take(&mut self.injector.log.lock().done);
        for plugin_fault in done {
            self.count(Event::PluginFault(plugin_fault));
        }
        assert_eq!(self.injector.log.lock().hook_calls, [], "hooks ran out of turn");
        self.resources.audit(&self.director);
        self.queue.audit(&self.resources);
    }

    fn run_while(&mut self, goes_on: impl Fn(&Self) -> bool) {
        while goes_on(self) {
            let next = self.actions.peek().map(|&Reverse((time, _))| time);
            let timer = self.world.next_timer().filter(|&due| next.is_none_or(|time| due <= time));
            let time = timer.or(next).filter(|&time| time < TIME_LIMIT);
            self.queue.now = time.expect("a request never ends");
            self.world.advance_to(self.queue.now);
            if timer.is_none()
                && let Some(Reverse((_, action))) = self.actions.pop()
            {
                self.handle(action);
            }
            self.settle();
        }
    }

    fn handle(&mut self, action: Action) {
        match action {
            Action::Arrival => {
                self.arrive();
                if self.arrived < REQUESTS {
                    self.schedule(action, self.arrival_gap);
                }
            }
            Action::Disruption => {
                let disruption = Disruption::draw(&mut self.rng);
                self.disrupt(disruption);
                self.schedule(action, 250);
            }
            Action::Step(id) => self.step(id),
            Action::ClientTimeout(id) => self.time_out(id),
        }
    }

    /// Checks that no reservation has leaked: an idle pool must admit its full capacity at once.
    fn fill_the_idle_pool(&mut self) {
        let (before, room) = (
            self.counts[&Event::Admission(Admission::GoesAtOnce)],
            2 * self.resources.serving().len(),
        );
        for _ in 0..room {
            self.arrive_whole();
            self.settle();
        }
        assert_eq!(
            self.counts[&Event::Admission(Admission::GoesAtOnce)] - before,
            room,
            "the idle pool"
        );
    }
}
