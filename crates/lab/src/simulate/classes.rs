//! The classes of `--class`: their checks and their figures.

use std::iter;

use anyhow::{Result, ensure};
use serde::Serialize;
use warmlane_plugin::runtime::Pipeline;
use warmlane_replay::{ClassReport, Report};
use warmlane_workload::Class;

use super::results::Run;
use crate::output;
use crate::table::Table;

/// The name of the row that sums the classes.
const ALL: &str = "all";

#[derive(Serialize)]
pub(super) struct Row<'a> {
    class: &'a str,
    #[serde(flatten)]
    figures: ClassReport,
}

pub(super) fn check_names(classes: &[Class]) -> Result<()> {
    for (position, Class { name, .. }) in classes.iter().enumerate() {
        ensure!(name != ALL, "no --class may be named {ALL}, which stands for their sum");
        let is_new = classes[..position].iter().all(|earlier| earlier.name != *name);
        ensure!(is_new, "two of --class are named {name}");
    }
    Ok(())
}

pub(super) fn warn_of_unknown_objectives(classes: &[Class], profile: &str, pipeline: &Pipeline) {
    for Class { name, objective, .. } in classes {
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
    let each = (classes.iter().enumerate())
        .map(|(position, class)| Row { class: &class.name, figures: report.of_class(position) });
    let all = (!classes.is_empty()).then(|| Row { class: ALL, figures: report.of_all_classes() });
    each.chain(all).collect()
}

pub(super) fn table(classes: &[Class], run: &Run) -> Table {
    let head = [
        &run.profile,
        "requests",
        "refused",
        "TTFT p50",
        "p90",
        "p99",
        "completed/s",
        "tokens/s",
        "share",
    ];
    let cells = |Row { class, figures }| {
        let is_answered = figures.refused < figures.requests;
        let time = |time| if is_answered { format!("{time:.1} ms") } else { "-".to_owned() };
        vec![
            class.to_owned(),
            figures.requests.to_string(),
            figures.refused.to_string(),
            time(figures.ttft_ms.p50),
            time(figures.ttft_ms.p90),
            time(figures.ttft_ms.p99),
            format!("{:.1}", figures.requests_per_second),
            format!("{:.0}", figures.tokens_per_second),
            format!("{:.1}%", figures.token_share * 100.0),
        ]
    };
    let body = rows(classes, &run.report).into_iter().map(cells);
    Table { rows: iter::once(head.map(str::to_owned).to_vec()).chain(body).collect() }
}
