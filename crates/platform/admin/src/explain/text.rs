//! An explanation for a terminal.

use std::iter;

use super::table::{align, printable};
use crate::view::{End, Explanation, Ranked, Ranking, State, Summary, duration};

const TOP_CANDIDATES: usize = 10;

pub(super) fn render(explanation: &Explanation, lists_all: bool) -> String {
    let limit = if lists_all { usize::MAX } else { TOP_CANDIDATES };
    let profiles = explanation
        .profiles
        .iter()
        .flat_map(|it| [steps(it), candidates(it, limit)].into_iter().chain(terms(it)));
    iter::once(facts(explanation)).chain(profiles).collect::<Vec<_>>().join("\n")
}

fn facts(explanation: &Explanation) -> String {
    let Explanation { summary, others_with_id, .. } = explanation;
    let Summary { request_id, model, api, estimated_tokens: tokens, .. } = summary;
    let age = duration(summary.age_ms);
    let request = match others_with_id {
        _ if summary.state == State::DryRun => {
            "a dry run, past flow control: nothing was sent, booked or indexed".to_owned()
        }
        0 => format!("{request_id}, {age} ago"),
        others => format!("{request_id}, {age} ago (the newest of {} with this id)", others + 1),
    };
    let model = if model.is_empty() { "none" } else { model };
    let mut facts = vec![("Request", request), ("Model", format!("{model} ({api} API)"))];
    facts.extend(summary.served_model.clone().map(|model| ("Pods of", model)));
    facts.extend(summary.queue_ms.map(|time| ("Waited", duration(time))));
    facts.extend(summary.failed_attempts.iter().map(|it| {
        let after = duration(it.after_ms);
        ("Failed", format!("{}: {} after {after}, then a {}", it.endpoint, it.failure, it.next))
    }));
    facts.extend(summary.picked.clone().map(|picked| ("Picked", picked)));
    let refusal = summary.refusal.as_ref();
    facts.extend(refusal.map(|it| ("Refused", format!("{}: {}", it.status, it.message))));
    facts.push((
        "Estimated",
        format!(
            "prompt {}, best cached {}, predicted cached {} (tokens of 4 bytes)",
            tokens.prompt,
            or_dash(tokens.best_cached),
            or_dash(tokens.predicted_cached)
        ),
    ));
    facts.extend(summary.end.iter().flat_map(|end| ending(end, summary.picked.as_deref())));
    let outcome = match summary.state {
        State::Waiting => Some("still waiting in Warmlane's queue, with no pod yet"),
        State::Abandoned => Some("the client left before it had a pod"),
        State::InFlight => Some("still in flight"),
        State::Refused | State::Ended | State::DryRun => None,
    };
    facts.extend(outcome.map(|outcome| ("Outcome", outcome.to_owned())));
    let misses = summary.cache_misses.iter();
    facts.extend(
        misses.map(|it| ("Not cached", format!("{} tokens: {}", it.estimated_tokens, it.text))),
    );
    if let Some(cause) = &summary.cause {
        let parts = summary.time.parts().map(|(name, time)| format!("{name} {}", duration(time)));
        facts.extend([
            ("Time", parts.collect::<Vec<_>>().join(", ")),
            ("Cause", cause.text.clone()),
        ]);
    }
    let rows: Vec<_> = facts.into_iter().map(|(name, fact)| vec![name.to_owned(), fact]).collect();
    align(&rows, |_| false)
}

fn ending(end: &End, picked: Option<&str>) -> [(&'static str, String); 2] {
    let tokens = &end.engine_tokens;
    let actual = match [tokens.prompt, tokens.cached, tokens.output] {
        [None, None, None] => "the engine reported no usage".to_owned(),
        counts => {
            let [prompt, cached, output] = counts.map(or_dash);
            format!("prompt {prompt}, cached {cached}, output {output} (the engine's own tokens)")
        }
    };
    let served_by = end.served_by.as_deref();
    let outcome = [
        Some(format!("{} after {}", end.outcome, duration(end.duration_ms))),
        end.status.map(|status| format!("status {status}")),
        end.ttft_ms.map(|time| format!("TTFT {}", duration(time))),
        (served_by != picked).then(|| format!("served by {}", served_by.unwrap_or("another pod"))),
    ];
    [("Actual", actual), ("Outcome", outcome.into_iter().flatten().collect::<Vec<_>>().join(", "))]
}

fn steps(profile: &Ranking) -> String {
    let step =
        |role: &str, name: &str, note: String| vec![format!("  {role}"), name.to_owned(), note];
    let note = |has_failed, note| if has_failed { "failed".to_owned() } else { note };
    let filters = profile.filters.iter().map(|filter| {
        step("filter", &filter.name, note(filter.has_failed, format!("removed {}", filter.removed)))
    });
    let scorers = profile.scorers.iter().map(|scorer| {
        step("scorer", &scorer.name, note(scorer.has_failed, format!("weight {}", scorer.weight)))
    });
    let rows: Vec<_> =
        filters.chain(scorers).chain([step("picker", &profile.picker, String::new())]).collect();
    format!("Profile {}\n{}", printable(&profile.name), align(&rows, |_| false))
}

fn candidates(profile: &Ranking, limit: usize) -> String {
    let scorers = profile.scorers.iter().map(|scorer| scorer.name.as_str());
    let head = ["  pod", "in flight", "est. cached"].into_iter().chain(scorers).chain(["total"]);
    let head: Vec<String> = head.map(str::to_owned).collect();
    let figures = 1..head.len();
    let rows: Vec<_> =
        iter::once(head).chain(profile.candidates.iter().take(limit).map(row)).collect();
    let table = align(&rows, |column| figures.contains(&column));
    match profile.candidates.len().saturating_sub(limit) {
        0 => table,
        rest => format!("{table}  and {rest} more, which --all lists\n"),
    }
}

/// A table for each scorer that says what its costs are made of.
fn terms(profile: &Ranking) -> impl Iterator<Item = String> {
    let scorers = profile.scorers.iter().enumerate().filter(|(_, scorer)| !scorer.terms.is_empty());
    scorers.map(|(column, scorer)| {
        let head = iter::once(format!("  {}, in seconds", scorer.name))
            .chain(scorer.terms.iter().cloned());
        let row = |candidate: &Ranked| {
            let terms = candidate.terms.get(column)?.as_ref()?;
            let seconds =
                terms.iter().copied().chain([terms.iter().sum()]).map(|it| format!("{it:.3}"));
            Some(iter::once(format!("  {}", candidate.endpoint)).chain(seconds).collect())
        };
        let head = iter::once(head.chain(["cost".to_owned()]).collect());
        align(
            &head.chain(profile.candidates.iter().filter_map(row)).collect::<Vec<_>>(),
            |column| column > 0,
        )
    })
}

fn row(candidate: &Ranked) -> Vec<String> {
    let score = |score: &Option<f64>| or_dash(score.map(|score| format!("{score:.3}")));
    let verdict = match (candidate.pick, &candidate.removed_by) {
        (Some(0), _) => "picked".to_owned(),
        (Some(rank), _) => format!("fallback {rank}"),
        (None, Some(filter)) => format!("removed by {filter}"),
        (None, None) => String::new(),
    };
    let mut row = vec![format!("  {}", candidate.endpoint)];
    row.extend([candidate.in_flight.to_string(), or_dash(candidate.estimated_cached_tokens)]);
    row.extend(candidate.scores.iter().chain([&candidate.total]).map(score));
    row.push(verdict);
    row
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
