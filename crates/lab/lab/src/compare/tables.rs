//! The suite's results as Markdown. Every figure over seeds or rows is a geometric mean, but for hit rates.

use serde::Serialize;
use warmlane_replay::Summary;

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
    cells: Vec<&'a Cell>,
}

type Measure = fn(&Cell) -> f64;

const MEAN_TTFT: Measure = |cell| cell.ttft_ms.mean;

/// `profiles` are the one that is judged and then its rivals. The first fleet is shown in full.
pub(super) fn render(cells: &[Cell], profiles: &[String], prompts_only: Option<&str>) -> String {
    let mut fleets: Vec<&str> = cells.iter().map(|cell| cell.fleet.as_str()).collect();
    fleets.dedup();
    let by_fleet: Vec<Vec<Row<'_>>> = fleets.iter().map(|fleet| rows(cells, fleet)).collect();
    let (Some(first), [judged, rivals @ ..]) = (by_fleet.first(), profiles) else {
        return String::new();
    };
    [
        ttft_table(first, profiles),
        hit_rate_table(first, judged, rivals, prompts_only),
        margin_table(&fleets, &by_fleet, judged, rivals),
    ]
    .join("\n")
}

fn rows<'a>(cells: &'a [Cell], fleet: &str) -> Vec<Row<'a>> {
    let mut rows: Vec<Row<'a>> = Vec::new();
    for cell in cells.iter().filter(|cell| cell.fleet == fleet) {
        let label = format!("{} {:.0}%", cell.workload, cell.load * 100.0);
        match rows.iter_mut().find(|row| row.label == label) {
            Some(row) => row.cells.push(cell),
            None => rows.push(Row { label, cells: vec![cell] }),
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
) -> String {
    let head = [
        "Fleet",
        "Best rival's mean TTFT, times ours",
        "Our p90 TTFT at its worst",
        "Our mean end-to-end at its worst",
    ];
    let mut lines = vec![head.map(str::to_owned).to_vec()];
    let describe = |found: Option<(f64, &String)>| {
        found.map_or(String::new(), |(ratio, name)| format!("{ratio:.2} ({name})"))
    };
    let by_ratio = |a: &(f64, &String), b: &(f64, &String)| a.0.total_cmp(&b.0);
    for (&fleet, rows) in fleets.iter().zip(by_fleet) {
        let worst = |measure: Measure| {
            let best_rival = |row: &Row<'_>| {
                rivals.iter().map(|rival| row.time(rival, measure)).fold(f64::INFINITY, f64::min)
            };
            describe(
                rows.iter()
                    .map(|row| (row.time(judged, measure) / best_rival(row), &row.label))
                    .max_by(by_ratio),
            )
        };
        let best_rival =
            rivals.iter().map(|rival| (overall_ratio(rows, rival, judged), rival)).min_by(by_ratio);
        lines.push(vec![
            fleet.to_owned(),
            describe(best_rival),
            worst(|cell| cell.ttft_ms.p90),
            worst(|cell| cell.e2e_ms.mean),
        ]);
    }
    table(
        "Margins. A worst is the highest ratio, over the rows, to whichever rival is best on that row",
        &lines,
    )
}

impl Row<'_> {
    fn values(&self, profile: &str, measure: Measure) -> impl Iterator<Item = f64> {
        self.cells.iter().filter(move |cell| cell.profile == profile).map(move |cell| measure(cell))
    }

    fn time(&self, profile: &str, measure: Measure) -> f64 {
        mean(self.values(profile, measure).map(f64::ln)).exp()
    }

    fn share(&self, profile: &str, measure: Measure) -> f64 {
        mean(self.values(profile, measure))
    }
}

fn overall_ratio(rows: &[Row<'_>], profile: &str, other: &str) -> f64 {
    mean(rows.iter().map(|row| (row.time(profile, MEAN_TTFT) / row.time(other, MEAN_TTFT)).ln()))
        .exp()
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

fn table(title: &str, lines: &[Vec<String>]) -> String {
    let mut text: Vec<String> =
        lines.iter().map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    text.insert(1, format!("|{}\n", "---|".repeat(lines[0].len())));
    format!("{title} (simulated)\n\n{}", text.concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cell(workload: &'static str, profile: &str, milliseconds: f64) -> Cell {
        let mut times = Summary::default();
        (times.mean, times.p90) = (milliseconds, milliseconds);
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
    fn the_best_single_rival_is_not_the_best_of_each_row() {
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
        let text = render(cells.as_flattened(), &["ours", "a", "b"].map(str::to_owned), None);
        for line in [
            "| x 50% | 10 | 8 | 90 |",
            "| Times the first | 1.00 | 4.00 | 3.00 |",
            "| f | 3.00 (b) | 1.25 (x 50%) | 1.25 (x 50%) |",
        ] {
            assert!(text.contains(line), "{line} is not in\n{text}");
        }
    }
}
