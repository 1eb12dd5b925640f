//! The report of a simulation.

use anyhow::Result;
use warmlane_replay::Sample;

use super::charts::{self, MAX_BARS};
use super::results::{Results, Run};
use crate::html::{self, cells, escape, label};
use crate::plot::color;

pub(super) fn render(results: &Results) -> Result<String> {
    let Results { workload, caption, runs, .. } = results;
    let (caption, winner) = (escape(caption), escape(&results.winner().unwrap_or_default()));
    let legend = each(runs, |series, run| format!("<li>{}</li>", label(series, &run.profile)));
    let (table, hit_rates) = (table(results), each(runs, hit_rate_bar));
    let (ttft, over_time) = (charts::ttft_distribution(runs)?, charts::hit_rate_over_time(runs)?);
    let classes: String = results.class_tables().map(|table| html::table(&table)).collect();
    let notes = html::paragraphs(results.notes());
    let requests = pod_figures(results, |_| 1)?;
    let prefill =
        pod_figures(results, |sample| sample.prompt_tokens.saturating_sub(sample.cached_tokens))?;
    let body = format!(
        r#"<p>{caption}</p>
<p class="verdict">{winner}</p>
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
"#
    );
    Ok(html::page(&format!("Warmlane simulation of {workload}"), &body))
}

fn table(results: &Results) -> String {
    let rows = results.table().rows;
    let body = each(&results.runs, |series, run| {
        format!(
            "<tr><td>{}</td>{}</tr>",
            label(series, &run.profile),
            cells("td", &rows[series + 1][1..])
        )
    });
    format!("<table><thead><tr>{}</tr></thead><tbody>{body}</tbody></table>", cells("th", &rows[0]))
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

fn each(runs: &[Run], html: impl Fn(usize, &Run) -> String) -> String {
    runs.iter().enumerate().map(|(series, run)| html(series, run) + "\n").collect()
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
