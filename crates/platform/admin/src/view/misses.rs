//! Why parts of a prompt were not in the pick's cache.

use serde::{Deserialize, Serialize};

use crate::journal::Course;

/// The engine counts its own tokens, so a smaller difference from the prediction is no sign of an eviction.
const TOLERANCE: f64 = 0.1;
const TOLERANCE_TOKENS: f64 = 128.0;

/// One stretch of the prompt.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct CacheMiss {
    pub(crate) cause: MissCause,
    pub(crate) estimated_tokens: u64,
    pub(crate) text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MissCause {
    Evicted,
    OnAnotherPod,
    ChangedStart,
    NewText,
}

/// The share of the prompt that the engine said it had.
pub(super) fn reported_share(course: &Course) -> Option<f64> {
    let usage = course.ending?.usage;
    let (cached, prompt) = usage.cached_tokens.zip(usage.input_tokens.filter(|&it| it > 0))?;
    Some(cached.min(prompt) as f64 / prompt as f64)
}

/// In the order of the prompt. There are none without an index.
pub(super) fn of(course: &Course) -> Vec<CacheMiss> {
    let decision = &*course.decision;
    let Some((pick, holder)) =
        decision.pick().zip(decision.best_cached()).filter(|_| decision.has_forecast)
    else {
        return Vec::new();
    };
    let (prompt, miss) = (decision.prompt_tokens, decision.miss);
    let [predicted, best] = [pick, holder].map(|it| u64::from(it.cached_tokens));
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is a part of the prompt"
    )]
    let cached = reported_share(course)
        .map(|share| share * prompt as f64)
        .filter(|it| {
            (it - predicted as f64).abs() > TOLERANCE_TOKENS.max(TOLERANCE * prompt as f64)
        })
        .map_or(predicted, |it| it as u64);

    let elsewhere = format!(
        "on another pod: {} had them, with {} in flight against {} here",
        decision.endpoint(holder).id(),
        holder.in_flight,
        pick.in_flight
    );
    let rest = match miss.evicted_tokens {
        _ if miss.follows_edit => (
            MissCause::ChangedStart,
            "text after a change near the prompt's start: a recent one had some of it after a different beginning",
        ),
        Some(_) => (MissCause::NewText, "new text, which no pod has had lately"),
        None => (MissCause::NewText, "new or evicted text, which no pod has"),
    };
    let stretches = [
        (
            predicted,
            (MissCause::Evicted, "evicted: the index had them on this pod, and its engine did not"),
        ),
        (best, (MissCause::OnAnotherPod, &elsewhere)),
        (
            best + miss.evicted_tokens.unwrap_or(0),
            (MissCause::Evicted, "evicted: a pod had them earlier"),
        ),
        (prompt, rest),
    ];
    let mut start = cached;
    let miss = |(end, (cause, text)): (u64, (MissCause, &str))| {
        let estimated_tokens = end.min(prompt).saturating_sub(start);
        start += estimated_tokens;
        (estimated_tokens > 0).then(|| CacheMiss { cause, estimated_tokens, text: text.to_owned() })
    };
    stretches.into_iter().filter_map(miss).collect()
}
