//! A plan as text, as JSON and as a page.

use std::iter;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use warmlane_replay::{Report, Summary};
use warmlane_workload::Observation;

use super::sizing::{Sizing, Slo, Trial};
use crate::table::{Table, counted};
use crate::{html, plot};

pub(super) struct Results {
    pub(super) workload: String,
    /// Sentences that say what was replayed.
    pub(super) caption: String,
    pub(super) slo: Slo,
    /// The engine that the recording showed, as a file for `--fleet`.
    pub(super) learned: Option<String>,
    pub(super) check: Option<Check>,
    pub(super) sizings: Vec<Sizing>,
}

/// What really happened, beside a replay of it on as many pods.
#[derive(Serialize)]
pub(super) struct Check {
    pub(super) pods: u16,
    pub(super) recorded: Figures,
    pub(super) replayed: Figures,
}

#[derive(Serialize)]
pub(super) struct Figures {
    pub(super) hit_rate: f64,
    /// Of streams only, since a recording has no other first tokens.
    pub(super) ttft_ms: Option<Summary>,
    pub(super) e2e_ms: Summary,
}

impl Figures {
    pub(super) fn of_replay(report: &Report) -> Self {
        let streams = report.samples.iter().filter(|it| it.is_streaming);
        Self {
            hit_rate: report.hit_rate(),
            ttft_ms: streams.clone().next().map(|_| Summary::of(streams.map(|it| it.ttft))),
            e2e_ms: report.e2e_ms(),
        }
    }

    pub(super) fn of_recording(observations: &[Observation]) -> Self {
        let total = |tokens: fn(&Observation) -> u32| {
            observations.iter().map(|it| f64::from(tokens(it))).sum::<f64>()
        };
        let ttfts =
            observations.iter().filter_map(|it| Some(it.first_token?.saturating_sub(it.arrival)));
        let complete = observations.iter().filter(|it| it.is_complete);
        Self {
            hit_rate: total(|it| it.served.cached_tokens) / total(|it| it.prompt_tokens).max(1.0),
            ttft_ms: ttfts.clone().next().map(|_| Summary::of(ttfts)),
            e2e_ms: Summary::of(complete.map(|it| it.end.saturating_sub(it.arrival))),
        }
    }

    fn row(&self, name: &str) -> Vec<String> {
        let ttfts = [self.ttft_ms.map(|it| it.p50), self.ttft_ms.map(|it| it.p90)];
        let times = ttfts.into_iter().chain([self.e2e_ms.mean, self.e2e_ms.p90].map(Some));
        let times = times.map(|time| time.map_or("-".to_owned(), milliseconds));
        [name.to_owned(), format!("{:.3}", self.hit_rate)].into_iter().chain(times).collect()
    }
}

impl Results {
    pub(super) fn to_text(&self) -> String {
        let tables =
            self.check_table().into_iter().chain(self.sizings.iter().map(|it| self.table(it)));
        let sentences = self.notes().chain([self.verdict()]).map(|text| text + "\n");
        let parts = tables.map(|table| table.to_text()).chain(sentences);
        parts.fold(format!("{}\n", self.caption), |text, part| text + "\n" + &part)
    }

    pub(super) fn to_json(&self) -> Result<String> {
        let all = json!({"fleet": self.learned, "check": self.check, "profiles": self.sizings});
        Ok(serde_json::to_string_pretty(&all)? + "\n")
    }

    pub(super) fn to_html(&self) -> Result<String> {
        let (statistic, (ttft_goal, token_time_goal)) = (self.slo.statistic, self.slo.goals_ms());
        let plot = |title: &str, time: fn(&Trial) -> Summary, goal| -> Result<String> {
            let point = |trial: &Trial| (f64::from(trial.pods), statistic.of(time(trial)));
            let line = |it: &Sizing| it.trials.iter().map(point).filter(|it| it.1 > 0.0).collect();
            let svg = plot::times_by_pods(
                title,
                &self.sizings.iter().map(line).collect::<Vec<_>>(),
                goal,
            )?;
            Ok(format!(
                "<section><h2>{title}</h2><p>By the SLO's statistic. A level line is its goal.</p>{svg}</section>"
            ))
        };
        let key = |(series, it): (usize, &Sizing)| {
            format!("<li>{}</li>", html::label(series, &it.profile))
        };
        let tables =
            self.check_table().into_iter().chain(self.sizings.iter().map(|it| self.table(it)));
        let body = format!(
            r#"<p>{}</p><p class="verdict">{}</p><div class="halves">{}{}</div><ul class="legend">{}</ul>{}<br>{}"#,
            html::escape(&self.caption),
            html::escape(&self.verdict()),
            plot("Time to the first token", |it| it.ttft_ms, Some(ttft_goal))?,
            plot("Time for each later token", |it| it.token_time_ms, token_time_goal)?,
            self.sizings.iter().enumerate().map(key).collect::<String>(),
            tables.map(|table| html::table(&table)).collect::<Vec<_>>().join("<br>"),
            html::paragraphs(self.notes()),
        );
        Ok(html::page(&format!("Warmlane plan for {}", self.workload), &body))
    }

    fn check_table(&self) -> Option<Table> {
        let Check { pods, recorded, replayed } = self.check.as_ref()?;
        let corner = format!("on {}", counted((*pods).into(), "pod"));
        let head = [&corner, "hit rate", "TTFT of streams p50", "p90", "end-to-end mean", "p90"];
        let replay = format!("replayed with {}", self.sizings.first()?.profile);
        Some(Table {
            rows: vec![
                head.map(str::to_owned).to_vec(),
                recorded.row("recorded"),
                replayed.row(&replay),
            ],
        })
    }

    fn table(&self, sizing: &Sizing) -> Table {
        let statistic = self.slo.statistic;
        let head = [
            &sizing.profile,
            "hit rate",
            &statistic.to_string(),
            "time per token",
            "refused",
            "SLO",
        ];
        let row = |trial: &Trial| {
            vec![
                counted(trial.pods.into(), "pod"),
                format!("{:.3}", trial.hit_rate),
                milliseconds(statistic.of(trial.ttft_ms)),
                milliseconds(statistic.of(trial.token_time_ms)),
                trial.refused.to_string(),
                if trial.meets_slo { "met" } else { "missed" }.to_owned(),
            ]
        };
        Table {
            rows: iter::once(head.map(str::to_owned).to_vec())
                .chain(sizing.trials.iter().map(row))
                .collect(),
        }
    }

    fn notes(&self) -> impl Iterator<Item = String> {
        let learned = self
            .learned
            .iter()
            .map(|yaml| format!("Learned from the recording, as a --fleet file:\n{yaml}"));
        let short = self.sizings.iter().filter(|it| it.is_too_short).map(|it| {
            format!("The workload is too short to fill the pods under {}, so lasting traffic may need more.", it.profile)
        });
        learned.chain(short)
    }

    /// The answer, with the winner and its lead if there are several profiles.
    pub(super) fn verdict(&self) -> String {
        let mut ranked: Vec<&Sizing> = self.sizings.iter().collect();
        ranked.sort_by_key(|it| it.pods.unwrap_or(u16::MAX));
        let slo = self.slo;
        let Some((best, pods)) = ranked.first().and_then(|it| Some((&it.profile, it.pods?))) else {
            return format!(
                "No number of pods keeps {slo}: idle ones are too slow for it, or refuse requests."
            );
        };
        let lead = ranked.get(1).map(|Sizing { profile: rival, pods: more, .. }| match more {
            Some(more) if *more == pods => format!(" So does {rival}."),
            Some(more) => format!(
                " It wins by {}: {rival} needs {more}.",
                counted((more - pods).into(), "pod")
            ),
            None => format!(" It wins: {rival} meets that on no number."),
        });
        format!(
            "{best} needs {} to keep {slo}.{}",
            counted(pods.into(), "pod"),
            lead.unwrap_or_default()
        )
    }
}

fn milliseconds(time: f64) -> String {
    format!("{time:.1} ms")
}
