//! The report: one HTML page that needs no script and no other file.

use anyhow::Result;
use warmlane_replay::Sample;

use super::charts::{self, MAX_BARS};
use super::plot::color;
use super::results::{Results, Run};
use crate::table::Table;

const STYLE: &str = include_str!("page.css");

pub(super) fn render(results: &Results) -> Result<String> {
    let Results { workload, caption, runs, .. } = results;
    let (workload, caption) = (escape(workload), escape(caption));
    let legend = each(runs, |series, run| format!("<li>{}</li>", label(series, run)));
    let (table, hit_rates) = (table(results), each(runs, hit_rate_bar));
    let (ttft, over_time) = (charts::ttft_distribution(runs)?, charts::hit_rate_over_time(runs)?);
    let classes: String = results.class_tables().map(|table| class_table(&table)).collect();
    let notes = results
        .notes()
        .iter()
        .map(|note| format!("<p>{}</p>", escape(note)))
        .collect::<Vec<_>>()
        .concat();
    let requests = pod_figures(results, |_| 1)?;
    let prefill =
        pod_figures(results, |sample| sample.prompt_tokens.saturating_sub(sample.cached_tokens))?;
    Ok(format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>Warmlane simulation of {workload}</title>
<style>{STYLE}</style>
<h1>Warmlane simulation of {workload}</h1>
<p>{caption}</p>
<div class="scrolls">{table}</div>{classes}{notes}
<div class="halves">
<section><h2>TTFT distribution</h2>
<p>The share of answered requests that had their first token by each time. Further left is better.</p>{ttft}</section>
<section><h2>Hit rate over time</h2>
<p>The share of prompt tokens that the chosen pod had cached. Every cache starts empty.</p>{over_time}</section>
</div>
<ul class="legend">{legend}</ul>
<h2>Hit rate against the ceiling</h2>
<p>The upright mark is the ceiling: the hit rate of one pooled cache of the whole fleet's size.</p>
<div class="rates">{hit_rates}</div>
<h2>Load per pod</h2>
<p>All profiles are on one scale. With over {MAX_BARS} pods, a bar shows the busiest of some neighbours.</p>
<h3>Requests answered</h3>
<div class="pods">{requests}</div>
<h3>Prompt tokens computed</h3>
<div class="pods">{prefill}</div>
</html>
"#
    ))
}

fn table(results: &Results) -> String {
    let rows = results.table().rows;
    let body = each(&results.runs, |series, run| {
        format!("<tr><td>{}</td>{}</tr>", label(series, run), cells("td", &rows[series + 1][1..]))
    });
    format!("<table><thead><tr>{}</tr></thead><tbody>{body}</tbody></table>", cells("th", &rows[0]))
}

fn class_table(Table { rows }: &Table) -> String {
    let body: Vec<_> =
        rows[1..].iter().map(|row| format!("<tr>{}</tr>", cells("td", row))).collect();
    format!(
        r#"<div class="scrolls"><table><thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>"#,
        cells("th", &rows[0]),
        body.concat()
    )
}

fn cells(tag: &str, cells: &[String]) -> String {
    cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", escape(cell))).collect::<Vec<_>>().concat()
}

fn hit_rate_bar(series: usize, run: &Run) -> String {
    let (rate, ceiling) = (run.report.hit_rate() * 100.0, run.report.ceiling * 100.0);
    format!(
        r#"<span>{}</span><svg height="24" aria-hidden="true"><rect class="track" y="4" width="100%" height="16"/>
<rect fill="{}" y="4" width="{rate:.1}%" height="16"/><rect class="ceiling" x="{ceiling:.1}%" width="2" height="24"/></svg>
<span>{rate:.1}% (ceiling {ceiling:.1}%)</span>"#,
        escape(&run.profile),
        color(series),
    )
}

fn pod_figures(results: &Results, load: fn(&Sample) -> usize) -> Result<String> {
    let plots = charts::load_per_pod(&results.runs, results.pods, load)?;
    Ok(each(&results.runs, |series, run| {
        format!(
            "<figure><figcaption>{}</figcaption>{}</figure>",
            escape(&run.profile),
            plots[series]
        )
    }))
}

/// A run's name, after a piece of its line.
fn label(series: usize, run: &Run) -> String {
    let line = format!(r#"<path class="line" stroke="{}" d="M0 5h32"/>"#, color(series));
    format!(
        r#"<svg class="key" viewBox="0 0 32 10" aria-hidden="true">{line}</svg>{}"#,
        escape(&run.profile)
    )
}

fn each(runs: &[Run], html: impl Fn(usize, &Run) -> String) -> String {
    runs.iter().enumerate().map(|(series, run)| html(series, run) + "\n").collect()
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::small_report;

    fn page(name: &str, repeats: usize, pods: usize) -> String {
        let mut report = small_report();
        report.samples = report.samples.repeat(repeats);
        let runs = vec![Run { profile: name.to_owned(), report, sweep: None }];
        render(&Results {
            shows_predictions: false,
            workload: name.to_owned(),
            caption: name.to_owned(),
            pods,
            classes: Vec::new(),
            runs,
        })
        .unwrap()
    }

    #[test]
    fn names_are_escaped_and_nothing_is_fetched() {
        let page = page("<script>\"&", 1, 8);
        assert!(page.contains("&lt;script&gt;&quot;&amp;"));
        for forbidden in ["<script", "http", "src=", "url(", "NaN"] {
            assert!(!page.contains(forbidden), "{forbidden}");
        }
    }

    #[test]
    fn the_size_does_not_grow_with_requests_or_pods() {
        assert!(page("a", 5000, 60_000).len() < 30_000);
    }
}
