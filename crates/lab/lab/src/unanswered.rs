//! The requests that a replay's figures leave out, in words.

use std::cmp::Reverse;

use anyhow::{Result, bail};
use warmlane_replay::{Fleet, Report};

use crate::table::counted;

const MAX_CAUSES: usize = 3;

/// Why requests were refused, with the commonest cause first.
pub(crate) fn causes(report: &Report) -> String {
    let mut causes: Vec<_> = report.refusals.iter().collect();
    causes.sort_by_key(|&(_, count)| Reverse(count));
    let named = causes.iter().take(MAX_CAUSES).map(|(cause, count)| format!("{cause} ({count})"));
    let rest =
        (causes.len() > MAX_CAUSES).then(|| counted(causes.len() - MAX_CAUSES, "other cause"));
    named.chain(rest).collect::<Vec<_>>().join("; ")
}

/// Fails, with the cause, unless `profile` had a request answered.
pub(crate) fn ensure_any_answered(profile: &str, report: &Report, fleet: &Fleet) -> Result<()> {
    if !report.samples.is_empty() {
        return Ok(());
    }
    if report.refused == 0 {
        bail!("every request went past the router; lower `bypassShare`");
    }
    let is_filtered = report.refusals.keys().any(|cause| cause.starts_with("the filter "));
    let hint = is_filtered.then(|| {
        let labels = fleet.labels_of(0).into_iter().map(|(key, value)| format!("{key}={value}"));
        let labels = labels.collect::<Vec<_>>().join(", ");
        format!(". The first pod is labelled {labels}, and `labels` in a --fleet file gives others")
    });
    bail!(
        "under {profile} every request is refused: {}{}",
        causes(report),
        hint.unwrap_or_default()
    )
}
