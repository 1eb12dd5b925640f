//! Learns from a recording what work cost on its engines, with the default scorer's own model.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use warmlane_cost::{EngineModel, Work};
use warmlane_replay::Fleet;
use warmlane_workload::Observation;

use crate::table::{counted, rounded};

const MIN_TIMINGS: usize = 20;

/// The timings are drawn so often in all, since the model follows the latest few thousand.
const DRAWS: usize = 200_000;

/// A stream with fewer steps than this is too short to time.
const MIN_STEPS: f64 = 8.0;

/// A recording with less of its pods' load than this lacks other replicas or clients.
const LEAST_SHARE: f64 = 0.7;

/// The first tokens of one step may reach Warmlane this far apart.
const JITTER: Duration = Duration::from_millis(2);

/// How many pods most requests met, if the recording says.
pub(super) fn recorded_pods(observations: &[Observation]) -> Result<Option<u16>> {
    let Some(first) = observations.first() else { return Ok(None) };
    ensure!(
        observations.iter().all(|it| it.served.model == first.served.model),
        "the recording has several models, and a plan is for one: record it with /api/v1/recording?model=NAME"
    );
    let share = recorded_share(observations);
    ensure!(
        share >= LEAST_SHARE,
        "the recording has only about {:.0}% of its pods' load; record on every replica at once, and give their folder",
        100.0 * share
    );
    let pods = median(observations.iter().map(|it| it.served.pods.into()));
    Ok(pods.map(|pods| pods.try_into().unwrap_or(u16::MAX).max(1)))
}

/// The default fleet, with the costs and the cache size that the `observations` show.
pub(super) fn learn(observations: &[Observation]) -> Result<Fleet> {
    let timings: Vec<(Work, f64)> =
        by_pod(observations).flat_map(|requests| timings(&requests)).collect();
    ensure!(
        timings.len() >= MIN_TIMINGS,
        "the recording has only {} to learn the engines' costs from; record for longer, or give --fleet",
        counted(timings.len(), "timing")
    );
    let (mut model, mut rng) = (EngineModel::default(), fastrand::Rng::with_seed(1));
    for _ in 0..DRAWS {
        let (work, seconds) = timings[rng.usize(..timings.len())];
        model.observe(work, seconds);
    }

    let (costs, mut fleet) = (model.costs(), Fleet::default());
    let (engine, ms) = (&mut fleet.engine, |seconds: f64| rounded(1e3 * seconds));
    (engine.request_ms, engine.step_ms) = (ms(costs.request), ms(costs.step));
    engine.prefill_token_ms = ms(costs.prefilled_token);
    engine.prefill_attention_ms = ms(costs.prefill_attention);
    engine.decode_token_ms = ms(costs.decoded_token);
    engine.decode_attention_ms = ms(costs.decode_attention);
    if let Some(tokens) = median(observations.iter().filter_map(|it| it.served.kv_tokens)) {
        engine.kv_blocks = (usize::try_from(tokens)? / engine.block_tokens).max(1);
    }
    Ok(fleet)
}

/// What [`learn`] sets, as a file for `--fleet`.
pub(super) fn to_yaml(Fleet { engine, .. }: &Fleet) -> String {
    format!(
        "engine: {{kvBlocks: {}, requestMs: {}, stepMs: {}, prefillTokenMs: {}, prefillAttentionMs: {:e}, \
         decodeTokenMs: {}, decodeAttentionMs: {:e}}}",
        engine.kv_blocks,
        engine.request_ms,
        engine.step_ms,
        engine.prefill_token_ms,
        engine.prefill_attention_ms,
        engine.decode_token_ms,
        engine.decode_attention_ms
    )
}

fn by_pod(observations: &[Observation]) -> impl Iterator<Item = Vec<&Observation>> {
    let mut pods = BTreeMap::<u32, Vec<&Observation>>::new();
    for observation in observations {
        pods.entry(observation.served.pod).or_default().push(observation);
    }
    pods.into_values()
}

/// How much of the load that each request met on its pod is in the recording too. Its first half is left out,
/// since requests from before it may still have run then.
fn recorded_share(observations: &[Observation]) -> f64 {
    let (mut recorded, mut met) = (1.0, 1.0);
    for requests in by_pod(observations) {
        let mut ends: Vec<Duration> = requests.iter().map(|it| it.end).collect();
        let mut starts: Vec<(Duration, u32)> =
            requests.iter().map(|it| (it.sent, it.served.load)).collect();
        ends.sort_unstable();
        starts.sort_unstable();
        for (earlier, &(sent, load)) in starts.iter().enumerate().skip(starts.len() / 2) {
            recorded +=
                1.0 + earlier.saturating_sub(ends.partition_point(|&end| end < sent)) as f64;
            met += 1.0 + f64::from(load);
        }
    }
    recorded / met
}

fn median(values: impl Iterator<Item = u64>) -> Option<u64> {
    let mut values: Vec<u64> = values.collect();
    values.sort_unstable();
    values.get(values.len() / 2).copied()
}

/// Stretches of one pod's time, each with all the work that it did meanwhile for its `requests`.
fn timings(requests: &[&Observation]) -> Vec<(Work, f64)> {
    let (ledger, mut timings) = (Ledger::of(requests), Vec::new());
    for request in requests.iter().filter(|it| it.is_complete) {
        let (at_send, start) = (ledger.at(request.sent), decoding_start(request));
        let start_up = Work::start_up(at_send.batch[0].max(0.0), at_send.batch[1].max(0.0));
        if let Some(first_token) = request.first_token {
            let ttft = first_token.saturating_sub(request.sent);
            let [before, after] =
                [request.sent.saturating_sub(ttft), first_token + JITTER].map(|it| ledger.at(it));
            // With any other prefill near, it is not known who waited for whom.
            if after.prefills - before.prefills == 1 {
                timings.push((prefill(request) + start_up, ttft.as_secs_f64()));
            }
        }
        let steps = f64::from(request.output_tokens) - 1.0;
        let ([from, to], is_whole) =
            ([start, request.end].map(|it| ledger.at(it)), request.first_token.is_none());
        if steps > MIN_STEPS || is_whole {
            let [tokens, context] =
                [0, 1].map(|it| (to.decoded[it] - from.decoded[it]).max(0.0) / steps.max(1.0));
            let work =
                Work::steps(steps.max(0.0), tokens, context) + (to.prefilled - from.prefilled);
            let own = if is_whole { prefill(request) + start_up } else { Work::default() };
            timings.push((work + own, request.end.saturating_sub(start).as_secs_f64()));
        }
    }
    timings
}

fn prefill(request: &Observation) -> Work {
    Work::prefill(request.served.cached_tokens.into(), request.prompt_tokens.into())
}

/// It is only known of a stream. Warmlane sends a request when its engine is about to start on it.
fn decoding_start(request: &Observation) -> Duration {
    request.first_token.unwrap_or(request.sent)
}

/// One pod's work so far, after each start and end of a request's decoding.
struct Ledger(Vec<Totals>);

/// The pairs are of tokens, and of the context that those attend to.
#[derive(Clone, Copy, Default)]
struct Totals {
    time: Duration,
    prefills: usize,
    prefilled: Work,
    decoded: [f64; 2],
    /// What is decoded in a second. Each answer is taken to come at an even pace.
    rates: [f64; 2],
    /// What is decoded in a step.
    batch: [f64; 2],
}

impl Ledger {
    fn of(requests: &[&Observation]) -> Self {
        let mut changes: Vec<(Duration, f64, &Observation)> = requests
            .iter()
            .flat_map(|&it| [(decoding_start(it), 1.0, it), (it.end, -1.0, it)])
            .collect();
        changes.sort_by_key(|change| change.0);
        let next = |totals: &mut Totals, (time, sign, request): (Duration, f64, &Observation)| {
            *totals = totals.until(time);
            if sign > 0.0 {
                (totals.prefills, totals.prefilled) =
                    (totals.prefills + 1, totals.prefilled + prefill(request));
            }
            let tokens = f64::from(request.output_tokens);
            let seconds =
                request.end.saturating_sub(decoding_start(request)).max(JITTER).as_secs_f64();
            for (kind, amount) in
                [1.0, f64::from(request.prompt_tokens) + tokens / 2.0].into_iter().enumerate()
            {
                totals.batch[kind] += sign * amount;
                totals.rates[kind] += sign * amount * (tokens - 1.0).max(0.0) / seconds;
            }
            Some(*totals)
        };
        Self(changes.into_iter().scan(Totals::default(), next).collect())
    }

    fn at(&self, time: Duration) -> Totals {
        let earlier = &self.0[..self.0.partition_point(|it| it.time <= time)];
        earlier.last().copied().unwrap_or_default().until(time)
    }
}

impl Totals {
    fn until(self, time: Duration) -> Self {
        let seconds = time.saturating_sub(self.time).as_secs_f64();
        Self {
            time,
            decoded: [0, 1].map(|kind| self.decoded[kind] + self.rates[kind] * seconds),
            ..self
        }
    }
}
