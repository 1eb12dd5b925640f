//! The classes of `--class`: their checks and their figures.

use std::collections::BTreeMap;
use std::iter;

use anyhow::{Result, ensure};
use serde::Serialize;
use warmlane_plugin::runtime::Pipeline;
use warmlane_replay::{ClassReport, Fleet, Report, Summary};
use warmlane_workload::Class;

use crate::output;
use crate::sustained::filling_seconds;
use crate::table::Table;

/// The name of the row that sums the classes.
const ALL: &str = "all";

#[derive(Serialize)]
pub(super) struct Row<'a> {
    class: &'a str,
    requests: usize,
    refused: usize,
    ttft_ms: Option<Summary>,
    requests_per_second: Option<f64>,
    tokens_per_second: Option<f64>,
    token_share: Option<f64>,
}

/// Whether conversations start for long enough that what is completed meanwhile gives a rate.
pub(super) fn has_rates(report: &Report) -> bool {
    !report.steady.is_empty() && report.steady.end.as_secs_f64() >= filling_seconds(report)
}

pub(super) fn check_names(classes: &[Class]) -> Result<()> {
    for (position, Class { name, .. }) in classes.iter().enumerate() {
        ensure!(name != ALL, "no --class may be named {ALL}, which stands for their sum");
        let is_new = classes[..position].iter().all(|earlier| earlier.name != *name);
        ensure!(is_new, "two of --class are named {name}");
    }
    Ok(())
}

/// A class for each model of a `fleet` that has several, with its share of the pods.
pub(super) fn of_models(fleet: &Fleet) -> Vec<Class> {
    let mut pods = BTreeMap::<&str, u16>::new();
    for pod in 0..fleet.pods.into() {
        *pods.entry(fleet.model_of(pod)).or_default() += 1;
    }
    let has_several = pods.len() > 1;
    pods.into_iter()
        .filter(|_| has_several)
        .map(|(model, share)| Class::of_model(model, share))
        .collect()
}

pub(super) fn warn_of_unknown_objectives(classes: &[Class], profile: &str, pipeline: &Pipeline) {
    for Class { name, objective, .. } in classes.iter().filter(|it| it.priority.is_none()) {
        if let Some(objective) = objective
            && pipeline.policies.priority(&pipeline.policies, objective).is_none()
        {
            output::remark(&format!(
                "warning: {profile} has no objective {objective}, so the class {name} has priority 0\n"
            ));
        }
    }
}

/// A row for each class and one for their sum, or none if there are no classes.
pub(super) fn rows<'a>(classes: &'a [Class], report: &Report) -> Vec<Row<'a>> {
    let has_rates = has_rates(report);
    let row = |class, figures: ClassReport| Row {
        class,
        requests: figures.requests,
        refused: figures.refused,
        ttft_ms: figures.ttft_ms,
        requests_per_second: has_rates.then_some(figures.requests_per_second),
        tokens_per_second: has_rates.then_some(figures.tokens_per_second),
        token_share: has_rates.then_some(figures.token_share),
    };
    let each = (classes.iter().enumerate())
        .map(|(position, class)| row(class.name.as_str(), report.of_class(position)));
    let all = (!classes.is_empty()).then(|| row(ALL, report.of_all_classes()));
    each.chain(all).collect()
}

pub(super) fn table(classes: &[Class], profile: &str, report: &Report) -> Table {
    let head = [
        profile,
        "requests",
        "refused",
        "TTFT p50",
        "p90",
        "p99",
        "completed/s",
        "tokens/s",
        "share",
    ];
    let cells = |row: Row<'_>| {
        let time = |of: fn(Summary) -> f64| row.ttft_ms.map(|times| format!("{:.1} ms", of(times)));
        let cells = [
            Some(row.class.to_owned()),
            Some(row.requests.to_string()),
            Some(row.refused.to_string()),
            time(|times| times.p50),
            time(|times| times.p90),
            time(|times| times.p99),
            row.requests_per_second.map(|rate| format!("{rate:.1}")),
            row.tokens_per_second.map(|rate| format!("{rate:.0}")),
            row.token_share.map(|share| format!("{:.1}%", share * 100.0)),
        ];
        cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned())).to_vec()
    };
    let body = rows(classes, report).into_iter().map(cells);
    Table { rows: iter::once(head.map(str::to_owned).to_vec()).chain(body).collect() }
}
