//! One seed's run: the clock, the agenda, and the audit after every step.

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
use super::ledger::{self, Ledger};
use super::referee::{Referee, Ruling};
use super::rules::{Capacity, Detector, Rules};
use super::saboteur::Saboteur;
use super::upsets::Upset;
use super::{Event, History, Id, Leak};
use crate::world::{Executor, VirtualWorld};

/// How many requests arrive among the faults.
pub(super) const REQUESTS: usize = 1000;

/// Pods on later ports do not answer scrapes.
pub(super) const SCRAPED_PODS: u16 = 8;

/// No episode comes near this, unless a request never ends.
const TIME_LIMIT: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Happening {
    Arrival,
    Upset,
    /// A client or its pod does the next thing.
    Step(Id),
    /// A client that is still waiting for its route gives up.
    Impatience(Id),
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
    pub(super) ledger: Ledger,
    pub(super) referee: Referee,
    pub(super) saboteur: Arc<Saboteur>,
    pub(super) director: Director,
    pub(super) host: Host,
    pub(super) world: Arc<VirtualWorld>,
    ends_in_shutdown: bool,
    agenda: BinaryHeap<Reverse<(Duration, Happening)>>,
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
        let saboteur = Saboteur::new(&host);
        let loaded = warmlane_config::load("rules", rules.to_yaml().as_bytes(), &host).unwrap();
        let pipeline = saboteur.infiltrate(loaded.pipeline);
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
        let observers = vec![Arc::new(Metrics::new(host.metrics(), "pool")) as _];
        let settings = DirectorSettings { limits, observers, ..DirectorSettings::default() };
        Self {
            rng,
            leak,
            clients: BTreeMap::new(),
            arrived: 0,
            arrival_gap: 20,
            last_port: 0,
            woken: Arc::default(),
            ledger: Ledger::default(),
            referee: Referee::new(rules, room),
            saboteur,
            director: Director::new(&host, pipeline, pool, settings),
            host,
            executor: Executor::new(world.clone()),
            world,
            ends_in_shutdown: seed % 2 == 1,
            agenda: BinaryHeap::new(),
            counts: BTreeMap::new(),
            digest: Xxh3::new(),
        }
    }

    pub(super) fn play(mut self) -> History {
        self.upset(Upset::PodsJoin);
        self.schedule(Happening::Arrival, 0);
        self.schedule(Happening::Upset, 200);
        self.run_while(|it| it.arrived < REQUESTS - 50);

        // From here on the referee can work out every ruling, and every request can end.
        self.agenda.retain(|&Reverse((_, happening))| happening != Happening::Upset);
        let rules = Rules::draw(&mut self.rng);
        let detector = Detector::Requests(2);
        self.reload(Rules { is_queueing: true, detector, ceiling: 1.0, ..rules });
        self.upset(Upset::PluginsRecover);
        self.upset(Upset::PodsJoin);
        self.arrival_gap = 4;
        self.run_while(|it| it.arrived < REQUESTS - 10);
        if self.ends_in_shutdown {
            self.director.close_queue();
            self.referee.is_closed = true;
            self.settle();
            self.run_while(|it| it.arrived < REQUESTS);
            self.director.stop();
            while let Some(&id) = self.clients.keys().next() {
                self.cut_off(id);
                self.settle();
            }
        }
        self.run_while(|it| it.arrived < REQUESTS || !it.clients.is_empty());

        ledger::audit_at_rest(&self.host.metrics().render());
        self.fill_the_idle_pool();
        History { digest: self.digest.finish(), counts: self.counts }
    }

    /// Has `happening` come within so many `milliseconds`.
    pub(super) fn schedule(&mut self, happening: Happening, milliseconds: u64) {
        // Whole milliseconds make things coincide, with each other and with timers.
        let time = self.world.time() + Duration::from_millis(self.rng.u64(..=milliseconds));
        self.agenda.push(Reverse((time, happening)));
    }

    pub(super) fn count(&mut self, event: Event) {
        *self.counts.entry(event).or_default() += 1;
        self.record(event);
    }

    pub(super) fn record(&mut self, fact: impl Hash) {
        (self.world.time(), fact).hash(&mut self.digest);
    }

    /// Whether this is the moment to plant `leak`.
    pub(super) fn plants(&mut self, leak: Leak) -> bool {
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
            // The queue gave all these verdicts before any client could act on one.
            let rulings: Vec<_> = (woken.iter())
                .map(|&id| {
                    self.referee.is_waiting(id).then(|| self.referee.dismiss(id, &self.ledger))
                })
                .collect();
            for (id, ruling) in woken.into_iter().zip(rulings) {
                self.wake(id, ruling);
            }
        }
        let done = mem::take(&mut self.saboteur.notes.lock().done);
        for sabotage in done {
            self.count(Event::Sabotage(sabotage));
        }
        assert_eq!(self.saboteur.notes.lock().sightings, [], "hooks ran out of turn");
        self.ledger.audit(&self.director);
        self.referee.audit(&self.ledger);
    }

    fn run_while(&mut self, goes_on: impl Fn(&Self) -> bool) {
        while goes_on(self) {
            let next = self.agenda.peek().map(|&Reverse((time, _))| time);
            let timer = self.world.next_timer().filter(|&due| next.is_none_or(|time| due <= time));
            let time = timer.or(next).filter(|&time| time < TIME_LIMIT);
            self.referee.now = time.expect("a request never ends");
            self.world.advance_to(self.referee.now);
            if timer.is_none()
                && let Some(Reverse((_, happening))) = self.agenda.pop()
            {
                self.handle(happening);
            }
            self.settle();
        }
    }

    fn handle(&mut self, happening: Happening) {
        match happening {
            Happening::Arrival => {
                self.arrive();
                if self.arrived < REQUESTS {
                    self.schedule(happening, self.arrival_gap);
                }
            }
            Happening::Upset => {
                let upset = Upset::draw(&mut self.rng);
                self.upset(upset);
                self.schedule(happening, 250);
            }
            Happening::Step(id) => self.step(id),
            Happening::Impatience(id) => self.lose_patience(id),
        }
    }

    /// Nothing may be left reserved: the pool takes all that it has room for at once.
    fn fill_the_idle_pool(&mut self) {
        let (before, room) =
            (self.counts[&Event::Ruling(Ruling::GoesAtOnce)], 2 * self.ledger.serving().len());
        for _ in 0..room {
            self.arrive_whole();
            self.settle();
        }
        assert_eq!(self.counts[&Event::Ruling(Ruling::GoesAtOnce)] - before, room, "the idle pool");
    }
}
