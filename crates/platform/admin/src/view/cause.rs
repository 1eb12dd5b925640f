//! The one thing that kept a client waiting longest.

use serde::{Deserialize, Serialize};
use warmlane_director::{Awaited, Standing};

use super::misses::{self, CacheMiss};
use super::time_split::TimeSplit;
use super::words::{duration, milliseconds};
use crate::journal::Course;

/// An engine's time is put down to its estimate's parts unless it is over so many times their sum.
const TOLERANCE: f64 = 2.0;

/// No part of a wait stands out below this many milliseconds.
const LEAST_MS: f64 = 100.0;

/// A pod is known to be slow if it takes so many times as long as the usual one.
pub(super) const SLOW: f64 = 1.5;

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Cause {
    pub(crate) kind: Kind,
    pub(crate) text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Queue,
    Retry,
    Upload,
    EngineQueue,
    ColdCache,
    SlowPod,
    /// Slow decoding on a pod that shows no other sign of being slow.
    BusyPod,
    LongAnswer,
    /// Time in the engine that cannot be split further.
    Engine,
    /// What any request takes.
    Usual,
}

impl Cause {
    /// Of a request that has waited for so many `ms`, and has this `standing` if it still does.
    pub(super) fn of_wait(ms: f64, standing: Option<&Standing>) -> Self {
        let waited = format!("A queue: it waited {} in Warmlane", duration(ms));
        let Some(Standing { ahead, length, awaited }) = standing else {
            return Self { kind: Kind::Queue, text: format!("{waited} for a pod with room.") };
        };
        let awaited = match awaited {
            Awaited::Endpoint => "a first pod".to_owned(),
            Awaited::Limit => "room under flow control's limit".to_owned(),
            Awaited::Engine { preferred, is_new } => {
                let names: Vec<String> = preferred.iter().map(ToString::to_string).collect();
                let pods = if names.is_empty() { "any pod".to_owned() } else { names.join(" or ") };
                let beside = if *is_new { ", beside the conversations under way" } else { "" };
                format!("{pods} to end its prefill and have room in its KV cache{beside}")
            }
        };
        let text =
            format!("{waited}, and is number {} of {length}. It waits for {awaited}.", ahead + 1);
        Self { kind: Kind::Queue, text }
    }

    pub(super) fn new(course: &Course, time: &TimeSplit, misses: &[CacheMiss]) -> Self {
        let own = [
            (Kind::Upload, time.receiving_ms),
            (Kind::Queue, time.queue_ms),
            (Kind::Retry, time.failed_attempts_ms),
        ];
        let parts =
            own.into_iter().chain(engine_parts(course, time)).filter(|part| part.1 >= LEAST_MS);
        let (kind, ms) = parts.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((Kind::Usual, 0.0));
        let decision = &course.decision;
        let pod =
            decision.pick().map(|it| decision.endpoint(it).id().to_string()).unwrap_or_default();
        let took = duration(ms);
        let text = match kind {
            Kind::Queue => return Self::of_wait(ms, None),
            Kind::Upload => format!("Its arrival: receiving the body and picking took {took}."),
            Kind::Retry => match decision.failed_attempts.last() {
                Some(it) => format!(
                    "A retry: {took} went by until {} failed ({}).",
                    it.endpoint, it.failure
                ),
                None => format!("A retry: {took} went by until the proxy gave up on {pod}."),
            },
            Kind::EngineQueue => {
                format!("The engine's queue: about {took} behind other requests on {pod}.")
            }
            Kind::ColdCache => {
                let why = misses.iter().max_by_key(|it| it.estimated_tokens);
                let why = why.map(|it| format!(" Most of it was {}.", it.text)).unwrap_or_default();
                format!("A cold cache: about {took} of prefill for what {pod} lacked.{why}")
            }
            Kind::SlowPod => {
                format!(
                    "A slow pod: {pod} took {took} longer than the usual one would under its load."
                )
            }
            Kind::BusyPod => format!(
                "A busy pod: decoding on {pod} took {took} longer than its load at the pick explains."
            ),
            Kind::LongAnswer => {
                format!("A long answer that was not streamed: about {took} of decoding.")
            }
            Kind::Engine => format!("The engine: {took} on {pod}, which cannot be split further."),
            Kind::Usual => "Nothing unusual: no wait stands out.".to_owned(),
        };
        Self { kind, text }
    }
}

/// The engine's time until the client had any output, and its decoding beyond the usual, in milliseconds.
fn engine_parts(course: &Course, time: &TimeSplit) -> Vec<(Kind, f64)> {
    let Some(actual) = time.prefill_ms.or(time.engine_ms) else { return Vec::new() };
    let steps =
        course.ending.and_then(|it| it.usage.output_tokens).map(|it| it.saturating_sub(1) as f64);
    let is_stream = time.prefill_ms.is_some() || course.decision.is_streaming;
    // A proxy's fallback is not the pod that the estimate is for.
    let is_on_pick =
        course.sent == course.first_sent || !course.decision.failed_attempts.is_empty();
    let Some(estimate) =
        course.decision.estimate.filter(|_| is_on_pick && (is_stream || steps.is_some()))
    else {
        return vec![(Kind::Engine, actual)];
    };
    let decoding = steps.map(|steps| steps * milliseconds(estimate.step));
    let mut parts = vec![
        (Kind::EngineQueue, milliseconds(estimate.queue)),
        (
            Kind::ColdCache,
            prefill(course, milliseconds(estimate.prefill), milliseconds(estimate.cold_prefill)),
        ),
        (Kind::Usual, milliseconds(estimate.start_up)),
        (Kind::LongAnswer, decoding.filter(|_| !is_stream).unwrap_or(0.0)),
    ];
    let expected: f64 = parts.iter().map(|it| it.1).sum();
    let is_late = actual > TOLERANCE * expected;
    let is_behind_others = course.decision.engine_waiting > 0 || !estimate.queue.is_zero();
    let is_slow = (is_late && !is_behind_others) || estimate.slowdown >= Some(SLOW);
    let mut excess = [0.0; 2];
    if is_late {
        excess[0] = actual - expected;
    } else if expected > 0.0 {
        for (_, time) in &mut parts {
            *time *= actual / expected;
        }
    }
    if let Some((actual, usual)) =
        time.decoding_ms.zip(decoding).filter(|&(actual, usual)| actual > TOLERANCE * usual)
    {
        excess[1] = actual - usual;
    }
    if is_slow {
        parts.push((Kind::SlowPod, excess[0] + excess[1]));
    } else {
        parts[0].1 += excess[0];
        parts.push((Kind::BusyPod, excess[1]));
    }
    parts
}

/// The `predicted` time of the prefill, or nearer to the `cold` one if the engine had less than was predicted.
fn prefill(course: &Course, predicted: f64, cold: f64) -> f64 {
    let decision = &course.decision;
    let cached = decision.pick().map_or(0, |it| it.cached_tokens);
    let Some(reported) = misses::reported_share(course).filter(|_| cached > 0) else {
        return predicted;
    };
    let kept = reported * decision.prompt_tokens as f64 / f64::from(cached);
    (cold - (cold - predicted) * kept).max(0.0)
}
