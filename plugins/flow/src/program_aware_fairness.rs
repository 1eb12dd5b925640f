use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use warmlane_plugin::{
    BYTES_PER_TOKEN, Departure, Error, FairnessPolicy, Host, InferenceRequest, InferenceResponse,
    Key, Outcome, Plugin, PostResponse, PreRequest, QueuedBand, QueuedFlow, RequestState, Setup,
    config, register,
};

use crate::parameters::{check_not_negative, check_positive};
use crate::programs::{Programs, Retention, Session};

register!(
    "program-aware-fairness",
    ProgramAwareFairness: FairnessPolicy + PreRequest + PostResponse,
);

/// What a generated token costs, in tokens of a prompt.
const OUTPUT_WEIGHT: f64 = 2.0;

struct ProgramAwareFairness {
    config: Config,
    retention: Retention,
    host: Host,
    programs: Arc<Mutex<Programs>>,
    usage: Key<TokenEstimate>,
}

/// Serves first the flow that has used the fewest tokens recently.
///
/// The flow with the highest `lasWeightService` × (1 − service) + `lasWeightHeadWait` × wait goes
/// next, with both scaled from 0 to 1 among the waiting flows. Service is a decaying sum of prompt
/// tokens, counted at dispatch, and twice the generated ones. Where an engine reports no usage, 4
/// bytes are a token.
///
/// With the strategy `turn-priority` the highest turn + `turnPriorityTimeWeight` × wait goes
/// instead, where the turn is one more than the flow's requests so far. That favours long sessions,
/// whose prefixes are cached.
#[config]
struct Config {
    /// How flows are ranked: by least attained service, or by the number of turns in the session.
    #[default(Strategy::Las)]
    strategy: Strategy,
    /// The weight of the service term.
    #[default(0.8)]
    las_weight_service: f64,
    /// The weight of how long the flow's first request has waited.
    #[default(0.2)]
    las_weight_head_wait: f64,
    /// The half-life of past service. With 0 it never decays.
    #[default(60.0)]
    las_half_life_seconds: f64,
    /// The turns that a second of waiting is worth.
    #[default(0.05)]
    turn_priority_time_weight: f64,
    /// A request that comes after its flow was idle for this long counts as turn 1. With 0 none does.
    #[default(120.0)]
    turn_priority_inactivity_seconds: f64,
    /// A flow that has not been served for this long goes next, regardless of its score.
    #[default(10.0)]
    starvation_seconds: f64,
    /// How long an idle flow is remembered.
    #[default(3600.0)]
    eviction_ttl_seconds: f64,
    /// How many flows to remember. Beyond it, the one that has been idle longest is forgotten.
    #[default(50_000)]
    max_programs: usize,
    /// Ignored: idle flows are forgotten as others are served, with no sweep.
    eviction_sweep_seconds: Option<f64>,
}

#[config]
enum Strategy {
    Las,
    #[serde(rename = "turn-priority")]
    TurnPriority,
}

/// A request's estimated tokens, for when the engine reports no usage.
struct TokenEstimate {
    prompt_tokens: f64,
    generated_bytes: usize,
}

impl Plugin for ProgramAwareFairness {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        check_not_negative("lasWeightService", config.las_weight_service)?;
        check_not_negative("lasWeightHeadWait", config.las_weight_head_wait)?;
        check_not_negative("lasHalfLifeSeconds", config.las_half_life_seconds)?;
        check_not_negative("turnPriorityTimeWeight", config.turn_priority_time_weight)?;
        check_not_negative(
            "turnPriorityInactivitySeconds",
            config.turn_priority_inactivity_seconds,
        )?;
        check_positive("starvationSeconds", config.starvation_seconds)?;
        check_positive("evictionTtlSeconds", config.eviction_ttl_seconds)?;
        check_positive("maxPrograms", config.max_programs as f64)?;
        Ok(Self {
            retention: Retention {
                half_life_seconds: never_if_zero(config.las_half_life_seconds),
                ttl_seconds: config.eviction_ttl_seconds,
                programs: config.max_programs,
            },
            host: setup.host().clone(),
            programs: setup.lasting_state(Mutex::default),
            usage: setup.request_state(),
            config,
        })
    }
}

fn never_if_zero(seconds: f64) -> f64 {
    if seconds > 0.0 { seconds } else { f64::INFINITY }
}

/// What one waiting flow is ranked by. The times are in seconds.
struct FlowStats {
    service: f64,
    turn: f64,
    waited: f64,
    passed_over: f64,
}

impl FairnessPolicy for ProgramAwareFairness {
    fn next(&self, &QueuedBand { flows, .. }: &QueuedBand<'_>) -> usize {
        let (mut programs, now) = (self.programs.lock(), self.host.now());
        let stats = |flow: &QueuedFlow<'_>| {
            let (service, last_turn) = programs.get(flow.id, now, self.retention);
            let passed_over = last_turn.map_or(flow.waited, |turn| flow.waited.min(now - turn));
            let (waited, passed_over) = (flow.waited.as_secs_f64(), passed_over.as_secs_f64());
            FlowStats {
                service,
                turn: self.turn(programs.session(flow.id), waited, now),
                waited,
                passed_over,
            }
        };
        let all_stats: Vec<_> = flows.iter().map(stats).collect();
        let Some(position) = self.choose(&all_stats) else { return 0 };
        programs.note_turn(flows[position].id, now, self.retention);
        position
    }
}

impl PreRequest for ProgramAwareFairness {
    /// Charges the prompt now, or a flow would be served repeatedly until its first request ended.
    fn pre_request(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        _: &mut Departure<'_>,
    ) -> Result<(), Error> {
        // A request is charged once, however many attempts it takes.
        if state.get(self.usage).is_some() {
            return Ok(());
        }
        let prompt_tokens = request.prompt.tokens() as f64;
        state.insert(self.usage, TokenEstimate { prompt_tokens, generated_bytes: 0 });
        self.charge(request, prompt_tokens, |session| {
            session.dispatched = session.dispatched.saturating_add(1);
            session.in_flight += 1;
        });
        Ok(())
    }
}

impl PostResponse for ProgramAwareFairness {
    fn wants_chunks(&self) -> bool {
        true
    }

    fn on_chunk(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
    ) {
        if let Some(usage) = state.get_mut(self.usage) {
            usage.generated_bytes += response.deltas.iter().map(|it| it.text.len()).sum::<usize>();
        }
    }

    fn on_end(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
        _: Outcome,
    ) {
        let Some(usage) = state.get(self.usage) else { return };
        let estimate = usage.generated_bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        let output = response.usage.output_tokens.unwrap_or(estimate) as f64;
        let correction =
            response.usage.input_tokens.map_or(0.0, |it| it as f64 - usage.prompt_tokens);
        self.charge(request, correction + OUTPUT_WEIGHT * output, |session| {
            session.in_flight = session.in_flight.saturating_sub(1);
            session.last_end = Some(self.host.now());
        });
    }
}

impl ProgramAwareFairness {
    fn choose(&self, all_stats: &[FlowStats]) -> Option<usize> {
        // Scaled scores hide the absolute wait, so new flows could starve an old one without this.
        let longest = highest(all_stats, |stats| stats.passed_over)?;
        if all_stats[longest].passed_over >= self.config.starvation_seconds {
            return Some(longest);
        }
        if matches!(self.config.strategy, Strategy::TurnPriority) {
            return highest(all_stats, |it| {
                it.turn + self.config.turn_priority_time_weight * it.waited
            });
        }
        let (service, wait) =
            (scaled(all_stats, |it| it.service), scaled(all_stats, |it| it.waited));
        highest(all_stats, |stats| {
            self.config.las_weight_service * (1.0 - service(stats))
                + self.config.las_weight_head_wait * wait(stats)
        })
    }

    /// The turn number, within its session, of a request that has `waited` for so many seconds.
    fn turn(&self, session: Session, waited: f64, now: Instant) -> f64 {
        let idle = session.last_end.map_or(0.0, |end| (now - end).as_secs_f64() - waited);
        let is_dormant = session.in_flight == 0
            && idle > never_if_zero(self.config.turn_priority_inactivity_seconds);
        if is_dormant { 1.0 } else { f64::from(session.dispatched) + 1.0 }
    }

    fn charge(&self, request: &InferenceRequest, tokens: f64, advance: impl FnOnce(&mut Session)) {
        let mut programs = self.programs.lock();
        programs.charge(&request.fairness_id, tokens, self.host.now(), self.retention);
        if let Some(session) = programs.session_mut(&request.fairness_id) {
            advance(session);
        }
    }
}

fn highest(all_stats: &[FlowStats], value: impl Fn(&FlowStats) -> f64) -> Option<usize> {
    let values = all_stats.iter().map(value).enumerate();
    values.max_by(|(_, left), (_, right)| left.total_cmp(right)).map(|(position, _)| position)
}

/// `value`, as 0 for the lowest of `all_stats` and 1 for the highest.
fn scaled(all_stats: &[FlowStats], value: fn(&FlowStats) -> f64) -> impl Fn(&FlowStats) -> f64 {
    let low = all_stats.iter().map(value).fold(f64::INFINITY, f64::min);
    let high = all_stats.iter().map(value).fold(low, f64::max);
    move |stats| if high > low { (value(stats) - low) / (high - low) } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use warmlane_testkit::{Harness, Pod, Reply, chat};

    use super::*;

    /// The policy after each flow has had one reply to the same prompt.
    fn after<const N: usize>(replies: [(&str, Reply); N]) -> Harness {
        let mut policy = Harness::new("program-aware-fairness", "");
        for (id, reply) in replies {
            let mut request = chat("Hello");
            request.fairness_id = id.to_owned();
            policy.serve(request, &Pod::many(1), &reply);
        }
        policy
    }

    fn next<'a>(policy: &Harness, waits: [(&'a str, u64); 2]) -> &'a str {
        let flows = waits.map(|(id, seconds)| QueuedFlow::new(id, 0, Duration::from_secs(seconds)));
        flows[policy.role::<dyn FairnessPolicy>().next(&QueuedBand::new(&flows, None))].id
    }

    #[test]
    fn the_least_served_goes_first_even_after_a_reload() {
        let reply = |input, output| Reply::whole("Hi").usage(input, output);
        let policy = after([("a", reply(150, 0)), ("b", reply(0, 100))]).reload("");
        assert_eq!(next(&policy, [("a", 1), ("b", 5)]), "a");
    }

    #[tokio::test(start_paused = true)]
    async fn by_turns_the_deepest_session_goes_first_unless_it_was_dormant() {
        let policy = after(["deep", "deep", "new"].map(|id| (id, Reply::whole("Hi"))));
        let policy = policy.reload("strategy: turn-priority");
        assert_eq!(next(&policy, [("deep", 0), ("new", 5)]), "deep");
        tokio::time::advance(Duration::from_secs(121)).await;
        assert_eq!(next(&policy, [("deep", 0), ("new", 5)]), "new");
        assert_eq!(next(&policy, [("deep", 2), ("new", 5)]), "deep");
        let policy = policy.reload("{strategy: turn-priority, turnPriorityTimeWeight: 1}");
        assert_eq!(next(&policy, [("deep", 2), ("new", 5)]), "new");
    }

    #[test]
    fn among_equals_the_longest_wait_goes_first() {
        assert_eq!(next(&after([]), [("a", 2), ("b", 1)]), "a");
    }

    #[test]
    fn without_usage_the_text_is_counted() {
        let policy = after([("a", Reply::streamed(["Hi"])), ("b", Reply::streamed(["Hello"; 50]))]);
        assert_eq!(next(&policy, [("a", 1), ("b", 5)]), "a");
    }

    #[test]
    fn a_starving_flow_gets_one_turn() {
        let policy = after([("heavy", Reply::whole("Hi").usage(9000, 9000))]);
        assert_eq!(next(&policy, [("heavy", 9), ("new", 0)]), "new");
        assert_eq!(next(&policy, [("heavy", 30), ("new", 0)]), "heavy");
        assert_eq!(next(&policy, [("heavy", 30), ("new", 0)]), "new");
    }
}
