mod pod;
mod scaling;
mod serving;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use warmlane_config::Problems;
use warmlane_director::{DirectorSettings, Dispatch, Limits, LocalReply, Request, Trust};
use warmlane_plugin::runtime::{Objective, Policies};
use warmlane_plugin::{Endpoint, EndpointId, Failure, Host};
use warmlane_pool::PoolSettings;
use warmlane_routes::{Catalog, CatalogSettings, Profiles, Routes};
use warmlane_sim::engine::Engine;
use warmlane_sim::kv_events::PORT_LABELS;
use warmlane_workload::{Class, Turn, Workload};
use xxhash_rust::xxh3::xxh3_64;

use self::pod::{Pod, TurnId};
use crate::autoscaler::Autoscaler;
use crate::ceiling::PooledCache;
use crate::world::{Executor, VirtualWorld};
use crate::{Fleet, Report, wire};

/// Once nothing has been in flight for this long, the clock skips the scrapes until the next
/// arrival.
const IDLE_TIME: Duration = Duration::from_secs(1);

/// The longest that requests may wait while every pod is idle. Without a TTL they could wait for ever.
const LONGEST_STALL: Duration = Duration::from_mins(10);

/// The longest that virtual time may run: over a century.
const MAX_TIME: Duration = Duration::from_secs(1 << 32);

/// One run of a workload through a profile.
#[derive(Clone, Copy, Debug)]
pub struct Replay<'a> {
    /// The traffic.
    pub workload: &'a Workload,
    /// The pods.
    pub fleet: &'a Fleet,
    /// The profile's name, for its errors.
    pub profile_name: &'a str,
    /// The profile's text. Its discovery is not used.
    pub profile: &'a [u8],
    /// Every start time and pause is divided by this.
    pub speed: f64,
    /// The seed of the router's randomness.
    pub seed: u64,
}

/// Why a replay could not run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    /// The profile does not load.
    #[error(transparent)]
    Profile(#[from] Problems),
    /// The fleet or the speed is out of range.
    #[error("{0}")]
    Settings(String),
    /// The profile holds requests back from idle pods, and does not let them expire.
    #[error(
        "requests wait for over {LONGEST_STALL:?} while every pod is idle; check `flowControl`"
    )]
    Stalled,
    /// The profile sends a request through several pods.
    #[error("the profile has other pods work on a request first, which a replay does not model")]
    Disaggregated,
}

impl Replay<'_> {
    /// Plays the workload to its end, calling `on_request_ended` as it goes.
    pub fn run(self, mut on_request_ended: impl FnMut()) -> Result<Report, ReplayError> {
        let mut run = Run::new(self)?;
        let objective = |class: &Class| {
            Some(Objective { name: class.objective.clone()?, priority: class.priority? })
        };
        let objectives = self.workload.classes().iter().filter_map(objective).collect();
        let policies = Policies::new(objectives, Vec::new());
        run.routes.director().set_policies(&PoolSettings::default().name, &policies);
        for (conversation, first) in self.workload.conversations().iter().enumerate() {
            run.schedule_turn(TurnId { conversation, turn: 0 }, run.scaled(first.start));
        }
        let (mut ended, requests) = (0, self.workload.requests());
        while ended < requests {
            run.step()?;
            while ended < run.report.samples.len() + run.report.refused + run.report.bypassed {
                ended += 1;
                on_request_ended();
            }
        }
        run.report.ceiling = run.pooled_cache.hit_rate();
        if let [first, .., last] = self.workload.conversations() {
            let (start, end) = (run.scaled(first.start), run.scaled(last.start));
            run.report.steady = start + end.saturating_sub(start) / 4..end;
        }
        Ok(run.report)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    StepEnds { pod: usize },
    Arrives(TurnId),
    Autoscale,
}

/// A request, when it arrived, and the router's answer.
type Routed = (TurnId, Duration, Result<(Request, Dispatch), LocalReply>);

struct Run<'a> {
    settings: Replay<'a>,
    pods: Vec<Pod>,
    /// How many of them, from the first on, the router knows of.
    ready_pods: usize,
    autoscaler: Option<Autoscaler>,
    actions: BinaryHeap<Reverse<(Duration, Action)>>,
    routed: (mpsc::Sender<Routed>, mpsc::Receiver<Routed>),
    /// The requests that have arrived and not ended, in the router's queue too.
    in_flight: usize,
    last_action: Duration,
    last_end: Duration,
    pooled_cache: PooledCache,
    /// Whether the router has subscribed to KV events.
    is_publishing: bool,
    report: Report,
    routes: Routes,
    host: Host,
    world: Arc<VirtualWorld>,
    executor: Executor,
}

impl<'a> Run<'a> {
    fn new(settings: Replay<'a>) -> Result<Self, ReplayError> {
        if !(1e-6..=1e6).contains(&settings.speed) {
            return Err(ReplayError::Settings(
                "the speed must be from 0.000001 to 1000000".to_owned(),
            ));
        }
        let configs =
            settings.fleet.engines().map_err(|cause| ReplayError::Settings(cause.to_owned()))?;
        let mut models = settings.workload.classes().iter().filter_map(|it| it.model.as_deref());
        if let Some(model) = models.find(|it| settings.fleet.pods_of(it).is_empty()) {
            return Err(ReplayError::Settings(format!(
                "no pod serves {model}; list it in the fleet's `models`"
            )));
        }
        let pod = |config: &_| {
            Ok(Pod {
                engine: Engine::new(Clone::clone(config))?,
                is_stepping: false,
                requests: Vec::new(),
            })
        };
        let pods = configs
            .iter()
            .map(pod)
            .collect::<Result<Vec<_>, warmlane_sim::engine::InvalidConfig>>();
        let mut pods = pods.map_err(|error| ReplayError::Settings(error.to_string()))?;

        let world = VirtualWorld::new(settings.seed, &configs, settings.fleet.clone());
        let (host, mut executor) = (Host::new(world.clone()), Executor::new(world.clone()));
        let (main_host, name, text) =
            (host.child(), settings.profile_name.to_owned(), settings.profile.to_vec());
        let pipeline = warmlane_config::load(&name, &text, &main_host)?.pipeline;
        let has_index = pipeline.prefix_match.is_some();
        let profiles = Profiles {
            main: Arc::new(move |host, _| Ok(warmlane_config::load(&name, &text, host)?.pipeline)),
            by_model: BTreeMap::new(),
        };
        let catalog = Catalog::new(&host, CatalogSettings::default());
        let fleet = settings.fleet;
        let autoscaler = fleet.autoscaling.clone().map(|it| Autoscaler::new(it, fleet.pods));
        let ready_pods = autoscaler.as_ref().map_or(pods.len(), Autoscaler::pods);
        catalog.set_endpoints(
            0,
            (1..=fleet.pods).take(ready_pods).map(|port| endpoint(fleet, port)).collect(),
        );
        executor.run();
        let (most, usual) = (usize::MAX, Limits::default());
        let limits =
            Limits { max_body_bytes: most, max_buffered_bytes: most, max_streams: most, ..usual };
        let routes = Routes::start(
            &host,
            (catalog, vec![PoolSettings::default()]),
            (profiles, (main_host, pipeline)),
            DirectorSettings { limits, trusts_front_hop: true, ..DirectorSettings::default() },
        );
        executor.run();
        let is_publishing = world.publishers.has_subscribers();
        for pod in pods.iter_mut().filter(|_| is_publishing) {
            pod.engine.take_cache_events();
        }

        let engine = &settings.fleet.engine;
        Ok(Self {
            pooled_cache: PooledCache::new(
                endpoint(fleet, 1).key(),
                engine.kv_blocks * pods.len(),
                engine.block_tokens,
            ),
            routes,
            settings,
            pods,
            ready_pods,
            autoscaler,
            is_publishing,
            actions: [Reverse((Duration::ZERO, Action::Autoscale))].into(),
            routed: mpsc::channel(),
            in_flight: 0,
            last_action: Duration::ZERO,
            last_end: Duration::ZERO,
            report: Report {
                has_index,
                refused_by_class: vec![0; settings.workload.classes().len()],
                ..Report::default()
            },
            host,
            world,
            executor,
        })
    }

    /// Handles the next timer or scheduled action.
    fn step(&mut self) -> Result<(), ReplayError> {
        let next = self.actions.peek().map(|&Reverse(next)| next);
        let is_quiet = self.in_flight == 0 && self.world.time() > self.last_end + IDLE_TIME;
        let timer = self
            .world
            .next_timer()
            .filter(|&due| !is_quiet && next.is_none_or(|(time, _)| due < time));
        let time = timer.or(next.map(|(time, _)| time)).ok_or(ReplayError::Stalled)?;
        if self.in_flight > 0
            && time.saturating_sub(self.last_action) > LONGEST_STALL
            && self.pods.iter().all(|pod| !pod.is_stepping)
        {
            return Err(ReplayError::Stalled);
        }
        if time > MAX_TIME {
            return Err(ReplayError::Settings("the replay would last over a century".to_owned()));
        }
        self.world.advance_to(time);
        self.executor.run();
        if let (None, Some((_, action))) = (timer, next) {
            self.actions.pop();
            self.last_action = if action == Action::Autoscale { self.last_action } else { time };
            match action {
                Action::Arrives(id) => self.send(id),
                Action::StepEnds { pod } => self.end_step(pod),
                Action::Autoscale => self.autoscale(),
            }
            self.executor.run();
        }
        while let Ok((id, arrival, dispatch)) = self.routed.1.try_recv() {
            match dispatch {
                Ok((_, it)) if it.has_stages => return Err(ReplayError::Disaggregated),
                Ok(it) => self.submit(id, usize::from(it.1.address.port()) - 1, arrival, Some(it)),
                Err(refusal) => self.refuse(id, wire::cause(&refusal)),
            }
            // If the engine refused it, a queued request may now be admitted.
            self.executor.run();
        }
        Ok(())
    }

    fn send(&mut self, id: TurnId) {
        self.in_flight += 1;
        // The draw depends on nothing that a profile does, so all profiles meet the same traffic.
        let seed =
            [self.settings.seed, id.conversation as u64, id.turn as u64].map(u64::to_le_bytes);
        let mut rng = fastrand::Rng::with_seed(xxh3_64(seed.as_flattened()));
        let Replay { fleet, workload, .. } = self.settings;
        let class = self.class(id).map(|position| &workload.classes()[position]);
        let by_share = || fleet.model_of(id.conversation % self.pods.len());
        let model = class.and_then(|it| it.model.as_deref()).unwrap_or_else(by_share);
        if rng.f64() < fleet.bypass_share {
            let pods = fleet.pods_of(model);
            return self.submit(id, pods[rng.usize(..pods.len())], self.world.time(), None);
        }
        let mut request = self.routes.director().begin(
            wire::PATH.to_owned(),
            wire::headers(class),
            Trust::Trusted,
        );
        let body = wire::request(model, self.turn(id), fleet.bytes_per_token.into());
        let (routed, arrival) = (self.routed.0.clone(), self.world.time());
        let unreachable = self.settings.fleet.unreachable_pods;
        self.host.spawn(async move {
            let dispatch = async {
                request.push(body.into())?;
                let mut dispatch = request.dispatch().await?;
                while dispatch.address.port() <= unreachable {
                    match request.retry(Some(dispatch.body), Failure::Unreachable).await? {
                        Some(next) => dispatch = next,
                        None => return Err(request.fail("connection refused")),
                    }
                }
                Ok((request, dispatch))
            }
            .await;
            // The receiver outlives every task.
            let _ = routed.send((id, arrival, dispatch));
        });
    }

    fn refuse(&mut self, id: TurnId, cause: String) {
        self.report.refused += 1;
        *self.report.refusals.entry(cause).or_default() += 1;
        if let Some(class) = self.class(id) {
            self.report.refused_by_class[class] += 1;
        }
        self.end(id);
    }

    fn end_bypassed(&mut self, id: TurnId) {
        self.report.bypassed += 1;
        self.end(id);
    }

    /// Ends a request, and schedules its conversation's next turn.
    fn end(&mut self, id: TurnId) {
        self.in_flight -= 1;
        self.last_end = self.world.time();
        self.schedule_turn(TurnId { turn: id.turn + 1, ..id }, self.last_end);
    }

    fn schedule_turn(&mut self, id: TurnId, after: Duration) {
        if let Some(turn) =
            self.settings.workload.conversations()[id.conversation].turns.get(id.turn)
        {
            self.actions.push(Reverse((
                after.saturating_add(self.scaled(turn.think_time)),
                Action::Arrives(id),
            )));
        }
    }

    fn turn(&self, id: TurnId) -> &'a Turn {
        &self.settings.workload.conversations()[id.conversation].turns[id.turn]
    }

    fn class(&self, id: TurnId) -> Option<usize> {
        self.settings.workload.class_of(id.conversation)
    }

    fn scaled(&self, time: Duration) -> Duration {
        Duration::try_from_secs_f64(time.as_secs_f64() / self.settings.speed)
            .unwrap_or(Duration::MAX)
    }
}

/// The endpoint of the pod on this `port`. The first pod's is 1.
fn endpoint(fleet: &Fleet, port: u16) -> Endpoint {
    let mut labels = fleet.labels_of(usize::from(port - 1));
    labels.insert(PORT_LABELS[0].to_owned(), port.to_string());
    Endpoint::new(EndpointId::new("sim", format!("pod-{port}")), wire::address(port), labels)
}
