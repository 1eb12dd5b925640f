//! `predicted-latency-producer`, on engines that it was not told of.

use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use warmlane_latency as _;
use warmlane_plugin::{
    Departure, Error, InferenceRequest, InferenceResponse, Key, Latency, LatencyPrediction,
    Outcome, Plugin, PostResponse, PreRequest, RequestState, Setup, config, register,
};
use warmlane_workload::{Conversation, Workload};

use super::{replay, turn};
use crate::Fleet;

const PLUGINS: &str = "{type: predicted-latency-producer}, {type: prefix-cache-affinity-filter, \
                       parameters: {ttftSource: latencyPredictor, maxTTFTPenaltyMs: 5000}}, \
                       {type: latency-scorer}, {type: weighted-random-picker}, {type: witness}";

const PODS: u16 = 4;
const CONVERSATIONS: u64 = 200;
const ANSWER_TOKENS: u32 = 16;

/// The share of the pods' time that goes on prefill.
const LOAD: f64 = 0.4;

/// Notes what was predicted on each request's pod, beside what came of it.
struct Witness {
    prediction: Key<LatencyPrediction>,
    /// The latency on the pick, and whether that had other requests.
    on_pick: Key<(Latency, bool)>,
}

/// Each time is the predicted one over the real one.
struct Sighting {
    first_token: f64,
    per_token: f64,
    was_busy: bool,
}

static SIGHTINGS: Mutex<Vec<Sighting>> = Mutex::new(Vec::new());

#[config]
struct Config {}

impl Plugin for Witness {
    type Config = Config;

    fn build(_: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(Self { prediction: setup.needs(None), on_pick: setup.request_state() })
    }
}

impl PreRequest for Witness {
    fn pre_request(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        let picked = departure.primary().first();
        if let Some(latency) = state.get(self.prediction).and_then(|it| it.on(picked)) {
            state.insert(self.on_pick, (latency, picked.load().requests > 0));
        }
        Ok(())
    }
}

impl PostResponse for Witness {
    fn on_end(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
        _: Outcome,
    ) {
        let Some((latency, was_busy)) = state.remove(self.on_pick) else { return };
        let first_token = response.first_chunk.unwrap();
        let per_token = response.elapsed.saturating_sub(first_token) / (ANSWER_TOKENS - 1);
        SIGHTINGS.lock().push(Sighting {
            first_token: latency.first_token.predicted.div_duration_f64(first_token),
            per_token: latency.per_token.predicted.div_duration_f64(per_token),
            was_busy,
        });
    }
}

register!("witness", Witness: PreRequest + PostResponse);

/// Conversations that start at random, with 200 to 3,000 tokens. Every other one has a short second turn.
fn workload(fleet: &Fleet) -> Workload {
    let (mut rng, mut start) = (fastrand::Rng::with_seed(1), 0.0);
    let mean_prefill = 1.7 * fleet.engine.prefill_token_ms * fleet.slowdowns[0];
    // The replay runs at twice the speed.
    let mean_gap = 2.0 * mean_prefill / (LOAD * f64::from(PODS));
    let conversation = |number: u64| {
        start -= mean_gap * (1.0 - rng.f64()).ln();
        let id = 4 * number;
        let (prompt, answer) = ((id, rng.u32(200..3000)), (id + 1, ANSWER_TOKENS));
        let mut turns = vec![turn(0, &[prompt], answer)];
        if number.is_multiple_of(2) {
            turns.push(turn(2, &[prompt, answer, (id + 2, 200)], (id + 3, ANSWER_TOKENS)));
        }
        Conversation { start: Duration::from_secs_f64(start), turns }
    };
    Workload::new((1..=CONVERSATIONS).map(conversation).collect())
}

/// The error that this `percent` of the `ratios` stay within.
fn error(ratios: impl Iterator<Item = f64>, percent: usize) -> f64 {
    let mut errors: Vec<f64> = ratios.map(|ratio| (ratio - 1.0).abs()).collect();
    errors.sort_by(f64::total_cmp);
    errors.get(errors.len() * percent / 100).copied().unwrap_or(f64::NAN)
}

#[test]
fn the_median_prediction_of_the_first_token_is_within_15_percent() {
    // As in `configs/suite.yaml`.
    let fleets = [
        ("slow", json!({"slowdowns": [3]})),
        (
            "other-engine",
            json!({"bytesPerToken": 3, "engine": {
                "maxBatchTokens": 2048, "stepMs": 6, "prefillTokenMs": 0.125,
                "prefillAttentionMs": 0, "decodeTokenMs": 0.35, "decodeAttentionMs": 0,
            }}),
        ),
        (
            "large-model",
            json!({"bypassShare": 0.1, "engine": {
                "kvBlocks": 40000, "maxSequences": 64, "maxBatchTokens": 4096, "stepMs": 16,
                "prefillTokenMs": 0.055, "prefillAttentionMs": 6e-7, "decodeTokenMs": 0.15,
                "decodeAttentionMs": 2.5e-5,
            }}),
        ),
    ];
    let medians = fleets.map(|(name, fleet)| {
        let fleet = Fleet { pods: PODS, ..serde_json::from_value(fleet).unwrap() };
        let served = replay(&workload(&fleet), &fleet, PLUGINS, 1).samples.len();
        let seen = std::mem::take(&mut *SIGHTINGS.lock());
        let first_tokens = || seen.iter().map(|it| it.first_token);
        let on_busy = || seen.iter().filter(|it| it.was_busy).map(|it| it.first_token);
        println!(
            "{name}: {} of {served} predicted; TTFT error p50 {:.3}, p90 {:.3}; \
             p50 {:.3} for the {} on a busy pod; TPOT error p50 {:.3}",
            seen.len(),
            error(first_tokens(), 50),
            error(first_tokens(), 90),
            error(on_busy(), 50),
            on_busy().count(),
            error(seen.iter().map(|it| it.per_token), 50),
        );
        assert!(seen.len() * 10 >= served * 8, "{name} took too long to learn");
        error(first_tokens(), 50)
    });
    assert!(medians.iter().all(|&median| median <= 0.15), "{medians:?}");
}
