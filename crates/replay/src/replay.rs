use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use warmlane_config::Problems;
use warmlane_director::{Director, DirectorSettings, Dispatch, Flight, Limits};
use warmlane_plugin::{Endpoint, EndpointId, Headers, Host};
use warmlane_pool::{Pool, PoolSettings};
use warmlane_sim::engine::{Engine, Event, JobId};
use warmlane_workload::{Turn, Workload};

use crate::ceiling::PooledCache;
use crate::world::{Executor, VirtualWorld};
use crate::{Fleet, Report, Sample, wire};

/// With nothing in flight for this long, scrapes have nothing more to tell, and the clock skips ahead.
const SETTLING_TIME: Duration = Duration::from_secs(1);

/// The longest that requests may wait while every pod is idle. Without a TTL they could wait for ever.
const LONGEST_STALL: Duration = Duration::from_mins(10);

/// The longest that virtual time may run: over a century.
const END_OF_TIME: Duration = Duration::from_secs(1 << 32);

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
}

impl Replay<'_> {
    /// Plays the workload to its end, calling `on_request_ended` as it goes.
    pub fn run(self, mut on_request_ended: impl FnMut()) -> Result<Report, ReplayError> {
        let mut run = Run::new(self)?;
        for (conversation, first) in self.workload.conversations().iter().enumerate() {
            run.schedule_turn(TurnId { conversation, turn: 0 }, run.scaled(first.start));
        }
        let (mut ended, requests) = (0, self.workload.requests());
        while ended < requests {
            run.step()?;
            while ended < run.report.samples.len() + run.report.refused {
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
struct TurnId {
    conversation: usize,
    turn: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Happening {
    StepEnds { pod: usize },
    Arrives(TurnId),
}

struct Pod {
    engine: Engine,
    is_stepping: bool,
    /// Sorted by job.
    requests: Vec<Request>,
}

/// A request that an engine has taken.
struct Request {
    job: JobId,
    id: TurnId,
    flight: Flight,
    is_streaming: bool,
    answer: Vec<u8>,
    generated: usize,
    sample: Sample,
}

/// A request, when it arrived, and its dispatch unless it was refused.
type Routed = (TurnId, Duration, Option<Dispatch>);

struct Run<'a> {
    settings: Replay<'a>,
    pods: Vec<Pod>,
    agenda: BinaryHeap<Reverse<(Duration, Happening)>>,
    routed: (mpsc::Sender<Routed>, mpsc::Receiver<Routed>),
    /// The requests that have arrived and not ended, in the router's queue too.
    in_flight: usize,
    last_happening: Duration,
    last_end: Duration,
    pooled_cache: PooledCache,
    report: Report,
    director: Director,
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
        let pods = pods.map_err(|error| ReplayError::Settings(error.to_string()))?;

        let world = VirtualWorld::new(settings.seed, &configs);
        let (host, mut executor) = (Host::new(world.clone()), Executor::new(world.clone()));
        let pipeline =
            warmlane_config::load(settings.profile_name, settings.profile, &host)?.pipeline;
        let pool = Pool::new(&host, &pipeline.data_layer, PoolSettings::default());
        let endpoint = |port: u16| {
            Endpoint::new(
                EndpointId::new("sim", format!("pod-{port}")),
                ([127, 0, 0, 1], port).into(),
                warmlane_sim::pod_labels(usize::from(port - 1)),
            )
        };
        pool.set_endpoints((1..=settings.fleet.pods).map(endpoint));
        executor.run();

        let engine = &settings.fleet.engine;
        Ok(Self {
            pooled_cache: PooledCache::new(
                endpoint(1).key(),
                engine.kv_blocks * pods.len(),
                engine.block_tokens,
            ),
            director: Director::new(
                &host,
                pipeline,
                pool,
                DirectorSettings {
                    limits: Limits {
                        max_body_bytes: usize::MAX,
                        max_buffered_bytes: usize::MAX,
                        max_streams: usize::MAX,
                        ..Limits::default()
                    },
                    ..DirectorSettings::default()
                },
            ),
            settings,
            pods,
            agenda: BinaryHeap::new(),
            routed: mpsc::channel(),
            in_flight: 0,
            last_happening: Duration::ZERO,
            last_end: Duration::ZERO,
            report: Report {
                refused_by_class: vec![0; settings.workload.classes().len()],
                ..Report::default()
            },
            host,
            world,
            executor,
        })
    }

    /// Handles the next timer or happening.
    fn step(&mut self) -> Result<(), ReplayError> {
        let next = self.agenda.peek().map(|&Reverse(next)| next);
        let is_quiet = self.in_flight == 0 && self.world.time() > self.last_end + SETTLING_TIME;
        let timer = self
            .world
            .next_timer()
            .filter(|&due| !is_quiet && next.is_none_or(|(time, _)| due < time));
        let time = timer.or(next.map(|(time, _)| time)).ok_or(ReplayError::Stalled)?;
        if self.in_flight > 0
            && time.saturating_sub(self.last_happening) > LONGEST_STALL
            && self.pods.iter().all(|pod| !pod.is_stepping)
        {
            return Err(ReplayError::Stalled);
        }
        if time > END_OF_TIME {
            return Err(ReplayError::Settings("the replay would last over a century".to_owned()));
        }
        self.world.advance_to(time);
        self.executor.run();
        if let (None, Some((_, happening))) = (timer, next) {
            self.agenda.pop();
            self.last_happening = time;
            match happening {
                Happening::Arrives(id) => self.send(id),
                Happening::StepEnds { pod } => self.end_step(pod),
            }
            self.executor.run();
        }
        while let Ok((id, arrival, dispatch)) = self.routed.1.try_recv() {
            self.forward(id, arrival, dispatch);
            // If the engine refused it, its place is free for one that waits.
            self.executor.run();
        }
        Ok(())
    }

    fn send(&mut self, id: TurnId) {
        let class = self.class(id).map(|position| &self.settings.workload.classes()[position]);
        let mut intake = self.director.begin(wire::PATH.to_owned(), wire::headers(class));
        let body = wire::request(self.turn(id), self.settings.fleet.bytes_per_token.into());
        let (routed, arrival) = (self.routed.0.clone(), self.world.time());
        self.in_flight += 1;
        self.host.spawn(async move {
            let dispatch =
                if intake.push(body.into()).is_ok() { intake.route(None).await.ok() } else { None };
            // The receiver outlives every task.
            let _ = routed.send((id, arrival, dispatch));
        });
    }

    fn forward(&mut self, id: TurnId, arrival: Duration, dispatch: Option<Dispatch>) {
        let Some(Dispatch { address, mut flight, .. }) = dispatch else {
            return self.end(id, None);
        };
        let (pod, turn, fleet) =
            (usize::from(address.port()) - 1, self.turn(id), self.settings.fleet);
        let job = wire::job(turn, fleet.engine.block_tokens);
        let prompt_tokens = job.prompt_tokens;
        let Ok(accepted) = self.pods[pod].engine.submit(job.clone(), self.world.time()) else {
            flight.on_headers(400, Headers::default(), None);
            drop(flight);
            return self.end(id, None);
        };
        self.pooled_cache.serve(&job);
        // An engine opens a stream at once, and says nothing of a whole response until it is whole.
        if turn.is_streaming {
            flight.on_headers(
                200,
                Headers::from_iter([("content-type", "text/event-stream")]),
                None,
            );
        }
        let mut answer = Vec::new();
        turn.answer.write_text(fleet.bytes_per_token.into(), &mut answer);
        let sample = Sample {
            arrival,
            ttft: Duration::ZERO,
            e2e: Duration::ZERO,
            pod,
            prompt_tokens,
            cached_tokens: 0,
            output_tokens: job.output_tokens,
            class: self.class(id),
        };
        let request = Request {
            job: accepted,
            id,
            flight,
            is_streaming: turn.is_streaming,
            answer,
            generated: 0,
            sample,
        };
        self.pods[pod].requests.push(request);
        if !self.pods[pod].is_stepping {
            self.begin_step(pod);
        }
    }

    fn begin_step(&mut self, number: usize) {
        let (pod, now) = (&mut self.pods[number], self.world.time());
        let length = pod.engine.begin_step(now);
        pod.is_stepping = length.is_some();
        self.world.set_stats(number, pod.engine.stats());
        self.agenda.extend(length.map(|length| {
            Reverse((now.saturating_add(length), Happening::StepEnds { pod: number }))
        }));
    }

    fn end_step(&mut self, number: usize) {
        let (Pod { engine, requests, .. }, now) = (&mut self.pods[number], self.world.time());
        let token_bytes = usize::from(self.settings.fleet.bytes_per_token);
        let (mut chunk, mut finished) = (Vec::with_capacity(64), Vec::new());
        for &(job, event) in engine.end_step() {
            let Ok(position) = requests.binary_search_by_key(&job, |request| request.job) else {
                continue;
            };
            let request = &mut requests[position];
            match event {
                Event::FirstToken { cached_tokens } => {
                    request.sample.ttft = now.saturating_sub(request.sample.arrival);
                    request.sample.cached_tokens = cached_tokens;
                }
                Event::Token => {}
                Event::Finished => {
                    finished.push(requests.remove(position));
                    continue;
                }
            }
            if request.is_streaming {
                wire::token_event(
                    &request.answer[request.generated * token_bytes..][..token_bytes],
                    &mut chunk,
                );
                request.flight.on_chunk(&chunk, false);
            }
            request.generated += 1;
        }
        for request in finished {
            self.finish(request);
        }
        self.begin_step(number);
    }

    fn finish(&mut self, Request { id, mut flight, answer, mut sample, .. }: Request) {
        let (turn, fleet) = (self.turn(id), self.settings.fleet);
        if !turn.is_streaming {
            flight.on_headers(
                200,
                Headers::from_iter([("content-type", "application/json")]),
                None,
            );
        }
        let has_usage = fleet.reports_usage && (turn.asks_for_usage || !turn.is_streaming);
        let usage = has_usage.then(|| {
            wire::usage(turn, fleet.reports_cached_tokens.then_some(sample.cached_tokens))
        });
        flight.on_chunk(&wire::ending(turn, &answer, usage.as_deref()), true);
        drop(flight);
        sample.e2e = self.world.time().saturating_sub(sample.arrival);
        self.end(id, Some(sample));
    }

    /// Records a request that was answered or refused, and lets its conversation go on.
    fn end(&mut self, id: TurnId, sample: Option<Sample>) {
        self.report.refused += usize::from(sample.is_none());
        if let (None, Some(class)) = (sample, self.class(id)) {
            self.report.refused_by_class[class] += 1;
        }
        self.report.samples.extend(sample);
        self.in_flight -= 1;
        self.last_end = self.world.time();
        self.schedule_turn(TurnId { turn: id.turn + 1, ..id }, self.last_end);
    }

    fn schedule_turn(&mut self, id: TurnId, after: Duration) {
        if let Some(turn) =
            self.settings.workload.conversations()[id.conversation].turns.get(id.turn)
        {
            self.agenda.push(Reverse((
                after.saturating_add(self.scaled(turn.think_time)),
                Happening::Arrives(id),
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
