//! The suite's results as Markdown. Every figure over seeds or rows is a geometric mean, but for hit rates.

use serde::Serialize;
use warmlane_replay::Summary;

use super::markdown::{geometric_mean, mean, table};

/// The result of one replay.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Cell {
    pub(super) fleet: String,
    pub(super) workload: &'static str,
    pub(super) load: f64,
    pub(super) seed: u64,
    pub(super) profile: String,
    pub(super) hit_rate: f64,
    pub(super) ceiling: f64,
    pub(super) ttft_ms: Summary,
    pub(super) e2e_ms: Summary,
    pub(super) refused: usize,
}

/// The cells of one workload at one load on one fleet.
struct Row<'a> {
    label: String,
    load: f64,
    cells: Vec<&'a Cell>,
}

type Measure = fn(&Cell) -> f64;

const MEAN_TTFT: Measure = |cell| cell.ttft_ms.mean;

/// `profiles` are the one that is judged and then its rivals, of which some choose `late`. The first fleet is shown in full.
pub(super) fn render(
    cells: &[Cell],
    profiles: &[String],
    late: &[&str],
    prompts_only: Option<&str>,
) -> String {
    let mut fleets: Vec<&str> = cells.iter().map(|cell| cell.fleet.as_str()).collect();
    fleets.dedup();
    let by_fleet: Vec<Vec<Row<'_>>> = fleets.iter().map(|fleet| rows(cells, fleet)).collect();
    let (Some(first), [judged, rivals @ ..]) = (by_fleet.first(), profiles) else {
        return String::new();
    };
    [
        ttft_table(first, profiles),
        hit_rate_table(first, judged, rivals, prompts_only),
        margin_table(&fleets, &by_fleet, judged, rivals, late),
    ]
    .join("\n")
}

fn rows<'a>(cells: &'a [Cell], fleet: &str) -> Vec<Row<'a>> {
    let mut rows: Vec<Row<'a>> = Vec::new();
    for cell in cells.iter().filter(|cell| cell.fleet == fleet) {
        let label = format!("{} {:.0}%", cell.workload, cell.load * 100.0);
        match rows.iter_mut().find(|row| row.label == label) {
            Some(row) => row.cells.push(cell),
            None => rows.push(Row { label, load: cell.load, cells: vec![cell] }),
        }
    }
    rows
}

fn ttft_table(rows: &[Row<'_>], profiles: &[String]) -> String {
    let line = |label: &str, value: &dyn Fn(&str) -> String| {
        [label.to_owned()]
            .into_iter()
            .chain(profiles.iter().map(|profile| value(profile)))
            .collect()
    };
    let mut lines = vec![line("Workload and load", &str::to_owned)];
    lines
        .extend(rows.iter().map(|row| {
            line(&row.label, &|profile| format!("{:.0}", row.time(profile, MEAN_TTFT)))
        }));
    lines.push(line("Times the first", &|profile| {
        format!("{:.2}", overall_ratio(rows, profile, &profiles[0]))
    }));
    table("Mean time to first token, in ms", &lines)
}

fn hit_rate_table(
    rows: &[Row<'_>],
    judged: &str,
    rivals: &[String],
    prompts_only: Option<&str>,
) -> String {
    let mut lines =
        vec![["Workload and load", "Ceiling", "Best rival", judged].map(str::to_owned).to_vec()];
    lines[0].extend(
        prompts_only
            .iter()
            .flat_map(|_| ["Indexing prompts only".to_owned(), "Its mean TTFT, times".to_owned()]),
    );
    for row in rows {
        let hit_rate = |profile: &str| row.share(profile, |cell| cell.hit_rate);
        let best_rival = rivals.iter().map(|rival| hit_rate(rival)).fold(0.0, f64::max);
        let rates = [row.share(judged, |cell| cell.ceiling), best_rival, hit_rate(judged)];
        let mut line = vec![row.label.clone()];
        line.extend(
            rates.into_iter().chain(prompts_only.map(hit_rate)).map(|rate| format!("{rate:.3}")),
        );
        line.extend(prompts_only.map(|other| {
            format!("{:.2}", row.time(other, MEAN_TTFT) / row.time(judged, MEAN_TTFT))
        }));
        lines.push(line);
    }
    table("Hit rate", &lines)
}

fn margin_table(
    fleets: &[&str],
    by_fleet: &[Vec<Row<'_>>],
    judged: &str,
    rivals: &[String],
    late: &[&str],
) -> String {
    let head = [
        "Fleet",
        "Early rivals' mean TTFT at the highest load, times ours",
        "Late rivals'",
        "Our p90 TTFT at its worst",
        "Our p99",
        "Our mean end-to-end",
    ];
    let mut lines = vec![head.map(str::to_owned).to_vec()];
    let all: Vec<&str> = rivals.iter().map(String::as_str).collect();
    let early: Vec<&str> = all.iter().copied().filter(|rival| !late.contains(rival)).collect();
    for (&fleet, rows) in fleets.iter().zip(by_fleet) {
        let highest_load = rows.iter().map(|row| row.load).fold(0.0, f64::max);
        let gain = |rivals: &[&str]| {
            let rows = rows.iter().filter(|row| row.load >= highest_load);
            let gain = geometric_mean(
                rows.map(|row| row.best(rivals, MEAN_TTFT) / row.time(judged, MEAN_TTFT)),
            );
            if rivals.is_empty() { "-".to_owned() } else { format!("{gain:.2}") }
        };
        let worst = |measure: Measure| {
            let ratios = rows
                .iter()
                .map(|row| (row.time(judged, measure) / row.best(&all, measure), &row.label));
            let worst = ratios.max_by(|a, b| a.0.total_cmp(&b.0));
            worst.map_or(String::new(), |(ratio, label)| format!("{ratio:.2} ({label})"))
        };
        lines.push(vec![
            fleet.to_owned(),
            gain(&early),
            gain(late),
            worst(|cell| cell.ttft_ms.p90),
            worst(|cell| cell.ttft_ms.p99),
            worst(|cell| cell.e2e_ms.mean),
        ]);
    }
    table(
        "Margins over whichever rival is best on each row. Late rivals have a queue of their own",
        &lines,
    )
}

impl Row<'_> {
    fn values(&self, profile: &str, measure: Measure) -> impl Iterator<Item = f64> {
        self.cells.iter().filter(move |cell| cell.profile == profile).map(move |cell| measure(cell))
    }

    fn time(&self, profile: &str, measure: Measure) -> f64 {
        geometric_mean(self.values(profile, measure))
    }

    fn best(&self, profiles: &[&str], measure: Measure) -> f64 {
        profiles.iter().map(|profile| self.time(profile, measure)).fold(f64::INFINITY, f64::min)
    }

    fn share(&self, profile: &str, measure: Measure) -> f64 {
        mean(self.values(profile, measure))
    }
}

fn overall_ratio(rows: &[Row<'_>], profile: &str, other: &str) -> f64 {
    geometric_mean(rows.iter().map(|row| row.time(profile, MEAN_TTFT) / row.time(other, MEAN_TTFT)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cell(workload: &'static str, profile: &str, milliseconds: f64) -> Cell {
        let mut times = Summary::default();
        (times.mean, times.p90, times.p99) = (milliseconds, milliseconds, milliseconds);
        let (fleet, profile) = ("f".to_owned(), profile.to_owned());
        Cell {
            fleet,
            workload,
            load: 0.5,
            seed: 1,
            profile,
            hit_rate: 0.5,
            ceiling: 1.0,
            ttft_ms: times,
            e2e_ms: times,
            refused: 0,
        }
    }

    #[test]
    fn a_margin_is_over_the_best_rival_of_each_row() {
        let cells = [
            [
                cell("x", "ours", 5.0),
                cell("x", "ours", 20.0),
                cell("x", "a", 8.0),
                cell("x", "b", 90.0),
            ],
            [
                cell("y", "ours", 10.0),
                cell("y", "ours", 10.0),
                cell("y", "a", 200.0),
                cell("y", "b", 10.0),
            ],
        ];
        let profiles = ["ours", "a", "b"].map(str::to_owned);
        let text = [&[][..], &["b"]]
            .map(|late| render(cells.as_flattened(), &profiles, late, None))
            .concat();
        for line in [
            "| x 50% | 10 | 8 | 90 |",
            "| Times the first | 1.00 | 4.00 | 3.00 |",
            "| f | 0.89 | - | 1.25 (x 50%) | 1.25 (x 50%) | 1.25 (x 50%) |",
            "| f | 4.00 | 3.00 | 1.25 (x 50%) |",
        ] {
            assert!(text.contains(line), "{line} is not in\n{text}");
        }
    }
}
