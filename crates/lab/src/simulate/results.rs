//! What a simulation found, as text and as JSON.

use std::iter;

use anyhow::Result;
use serde::Serialize;
use warmlane_replay::{Report, Summary};
use warmlane_workload::Class;

use super::classes;
use crate::search::Highest;
use crate::table::{Table, rounded};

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
    pub(super) highest: Option<Highest>,
}

#[derive(Serialize)]
struct JsonRun<'a> {
    profile: &'a str,
    hit_rate: f64,
    ceiling: f64,
    prediction_error: f64,
    ttft_ms: Summary,
    e2e_ms: Summary,
    requests: usize,
    refused: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    sweep: Option<Sweep>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    classes: Vec<classes::Row<'a>>,
}

#[derive(Serialize)]
struct Sweep {
    goal: &'static str,
    speed: Option<f64>,
    requests_per_second: Option<f64>,
}

impl Results {
    pub(super) fn to_text(&self) -> String {
        let tables = iter::once(self.table()).chain(self.class_tables());
        tables.fold(format!("{}\n", self.caption), |text, table| text + "\n" + &table.to_text())
    }

    /// A table for each profile, if there are classes.
    pub(super) fn class_tables(&self) -> impl Iterator<Item = Table> {
        let runs = self.runs.iter().filter(|_| !self.classes.is_empty());
        runs.map(|run| classes::table(&self.classes, run))
    }

    pub(super) fn to_json(&self) -> Result<String> {
        let runs = self.runs.iter().map(|run @ Run { profile, report, .. }| JsonRun {
            profile,
            hit_rate: report.hit_rate(),
            ceiling: report.ceiling,
            prediction_error: report.prediction_error(),
            ttft_ms: report.ttft_ms(),
            e2e_ms: report.e2e_ms(),
            requests: report.samples.len() + report.refused,
            refused: report.refused,
            sweep: run.sweep(),
            classes: classes::rows(&self.classes, report),
        });
        Ok(serde_json::to_string_pretty(&runs.collect::<Vec<_>>())? + "\n")
    }

    pub(super) fn table(&self) -> Table {
        let reports: Vec<_> =
            self.runs.iter().map(|run| (run.profile.as_str(), &run.report)).collect();
        let mut table = Table::of_reports("profile", &reports);
        if self.shows_predictions {
            let error = |run: &Run| format!("{:.1}%", 100.0 * run.report.prediction_error());
            table.insert_column(3, "mispredicted", self.runs.iter().map(error));
        }
        if let Some(sweeps) = self.runs.iter().map(Run::sweep).collect::<Option<Vec<_>>>() {
            let cells = |figure: fn(&Sweep) -> Option<f64>| {
                self.runs.iter().zip(&sweeps).map(move |(run, sweep)| {
                    match (figure(sweep), run.highest) {
                        (Some(figure), Some(Highest::Above(_))) => {
                            format!("over {}", rounded(figure))
                        }
                        (Some(figure), _) => rounded(figure).to_string(),
                        (None, _) => "none".to_owned(),
                    }
                })
            };
            table.insert_column(1, "speed", cells(|sweep| sweep.speed));
            table.insert_column(2, "requests/s", cells(|sweep| sweep.requests_per_second));
        }
        table
    }
}

impl Run {
    fn sweep(&self) -> Option<Sweep> {
        let (goal, speed) = match self.highest? {
            Highest::At(speed) => ("met", Some(speed)),
            Highest::Above(speed) => ("always_met", Some(speed)),
            Highest::Nowhere => ("never_met", None),
        };
        Some(Sweep {
            goal,
            speed,
            requests_per_second: speed.and_then(|_| self.requests_per_second()),
        })
    }

    /// The answered requests, over the time from the first arrival to the last.
    fn requests_per_second(&self) -> Option<f64> {
        let arrivals = || self.report.samples.iter().map(|sample| sample.arrival);
        let span = arrivals().max()?.saturating_sub(arrivals().min()?);
        (!span.is_zero()).then(|| self.report.samples.len() as f64 / span.as_secs_f64())
    }
}
