//! What a simulation found, as text and as JSON.

use std::collections::BTreeMap;
use std::iter;

use anyhow::Result;
use serde::Serialize;
use warmlane_replay::{Report, Summary};
use warmlane_workload::Class;

use super::classes;
use super::sweep::Sweep;
use crate::table::{Table, counted};
use crate::unanswered;

/// A smaller ratio is within the precision of a sweep, and what another seed would change.
const LEAST_LEAD: f64 = 1.03;

pub(super) struct Results {
    pub(super) workload: String,
    /// Sentences that say what was replayed.
    pub(super) caption: String,
    pub(super) pods: usize,
    pub(super) classes: Vec<Class>,
    pub(super) runs: Vec<Run>,
    pub(super) shows_predictions: bool,
}

/// How one profile did.
pub(super) struct Run {
    pub(super) profile: String,
    pub(super) report: Report,
    /// What the sweep found, if there was one.
    pub(super) sweep: Option<Sweep>,
}

#[derive(Serialize)]
struct JsonRun<'a> {
    profile: &'a str,
    hit_rate: Option<f64>,
    ceiling: Option<f64>,
    prediction_error: Option<f64>,
    ttft_ms: Option<Summary>,
    e2e_ms: Option<Summary>,
    requests: usize,
    refused: usize,
    refusals: &'a BTreeMap<String, usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sweep: Option<Sweep>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    classes: Vec<classes::Row<'a>>,
}

impl Results {
    pub(super) fn to_text(&self) -> String {
        let tables = iter::once(self.table()).chain(self.class_tables());
        let notes = self.winner().into_iter().chain(self.notes()).map(|note| note + "\n");
        let parts = tables.map(|table| table.to_text()).chain(notes);
        parts.fold(format!("{}\n", self.caption), |text, part| text + "\n" + &part)
    }

    /// A table for each profile, if there are classes.
    pub(super) fn class_tables(&self) -> impl Iterator<Item = Table> {
        let runs = self.runs.iter().filter(|_| !self.classes.is_empty());
        runs.map(|run| classes::table(&self.classes, &run.profile, &run.report))
    }

    pub(super) fn to_json(&self) -> Result<String> {
        let runs = self.runs.iter().map(|Run { profile, report, sweep }| {
            let answered = Some(report).filter(|report| !report.samples.is_empty());
            JsonRun {
                profile,
                hit_rate: answered.map(Report::hit_rate),
                ceiling: answered.map(|report| report.ceiling),
                prediction_error: report.prediction_error(),
                ttft_ms: answered.map(Report::ttft_ms),
                e2e_ms: answered.map(Report::e2e_ms),
                requests: report.samples.len() + report.refused,
                refused: report.refused,
                refusals: &report.refusals,
                sweep: *sweep,
                classes: classes::rows(&self.classes, report),
            }
        });
        Ok(serde_json::to_string_pretty(&runs.collect::<Vec<_>>())? + "\n")
    }

    pub(super) fn table(&self) -> Table {
        let reports: Vec<_> =
            self.runs.iter().map(|run| (run.profile.as_str(), &run.report)).collect();
        let mut table = Table::of_reports("profile", &reports);
        if self.shows_predictions {
            let error = |run: &Run| match run.report.prediction_error() {
                Some(error) => format!("{:.1}%", 100.0 * error),
                None => "-".to_owned(),
            };
            table.insert_column(3, "mispredicted", self.runs.iter().map(error));
        }
        if let Some(sweeps) = self.runs.iter().map(|run| run.sweep).collect::<Option<Vec<_>>>() {
            for (column, head) in ["speed", "requests/s"].into_iter().enumerate() {
                let cells = sweeps.iter().map(|sweep| sweep.cells()[column].clone());
                table.insert_column(1 + column, head, cells);
            }
        }
        table
    }

    /// A sentence that names the best profile, and says by how much it leads.
    pub(super) fn winner(&self) -> Option<String> {
        let is_sweep = self.runs.iter().any(|run| run.sweep.is_some());
        let cost = |run: &Run| match run.sweep {
            Some(sweep) => sweep.speed().map(f64::recip),
            None => (!run.report.samples.is_empty()).then(|| run.report.ttft_ms().mean),
        };
        let mut ranked: Vec<(&Run, f64)> =
            self.runs.iter().filter_map(|run| Some((run, cost(run)?))).collect();
        // A profile would look quicker for turning requests away. A sweep has counted those already.
        let refused = |run: &Run| if is_sweep { 0 } else { run.report.refused };
        ranked.sort_by(|a, b| refused(a.0).cmp(&refused(b.0)).then(a.1.total_cmp(&b.1)));
        let [(best, least), (next, more), ..] = ranked[..] else { return None };
        let (name, rival, lead) = (&best.profile, &next.profile, more / least);
        Some(if refused(best) < refused(next) {
            let fewer = counted(refused(next) - refused(best), "request");
            format!("{name} wins: it refuses {fewer} fewer than {rival}.")
        } else if lead < LEAST_LEAD {
            format!("{name} and {rival} are level, to within 3%.")
        } else if is_sweep {
            format!("{name} wins: it takes {lead:.2} times the load of {rival}.")
        } else {
            format!("{name} wins: {rival} has {lead:.2} times its mean TTFT.")
        })
    }

    /// Sentences that say what the figures leave out.
    pub(super) fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(bypassed @ 1..) = self.runs.first().map(|run| run.report.bypassed) {
            let requests = counted(bypassed, "request");
            notes.push(format!("The figures leave out {requests} that went past the router."));
        }
        for Run { profile, report, sweep } in &self.runs {
            if report.pod_hours > 0.0 {
                notes.push(format!(
                    "Under {profile} the autoscaler used {:.2} pod-hours.",
                    report.pod_hours
                ));
            }
            notes.extend(sweep.and_then(|sweep| sweep.note(profile)));
            if report.refused > 0 && !report.samples.is_empty() {
                let (requests, causes) =
                    (counted(report.refused, "request"), unanswered::causes(report));
                notes.push(format!(
                    "The figures of {profile} leave out {requests} that met a refusal: {causes}."
                ));
            }
            if !self.classes.is_empty() && !classes::has_rates(report) {
                notes.push(format!(
                    "The workload is too short to fill the pods under {profile}, so its classes have no rates."
                ));
            }
        }
        notes
    }
}
