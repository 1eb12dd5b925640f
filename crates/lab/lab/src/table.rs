//! Results side by side.

use std::iter;

use comfy_table::CellAlignment::{Left, Right};
use comfy_table::presets::NOTHING;
use warmlane_replay::Report;

/// Rows of cells. The first row is the head, and the first column has the names.
pub(crate) struct Table {
    pub(crate) rows: Vec<Vec<String>>,
}

impl Table {
    /// A row for each named report, with `corner` above the names.
    pub(crate) fn of_reports(corner: &str, reports: &[(&str, &Report)]) -> Self {
        let head =
            [corner, "hit rate", "ceiling", "TTFT mean", "p50", "p90", "p99", "end-to-end mean"];
        let row = |&(name, report): &(&str, &Report)| {
            let ttft = report.ttft_ms();
            let rates = [report.hit_rate(), report.ceiling].map(|rate| format!("{rate:.3}"));
            let times = [ttft.mean, ttft.p50, ttft.p90, ttft.p99, report.e2e_ms().mean]
                .map(|time| format!("{time:.1} ms"));
            let figures = rates
                .into_iter()
                .chain(times)
                .map(|figure| if report.samples.is_empty() { "-".to_owned() } else { figure });
            iter::once(name.to_owned()).chain(figures).collect()
        };
        let mut table = Self {
            rows: iter::once(head.map(str::to_owned).to_vec())
                .chain(reports.iter().map(row))
                .collect(),
        };
        if reports.iter().any(|(_, report)| report.refused > 0) {
            table.insert_column(
                head.len(),
                "refused",
                reports.iter().map(|(_, report)| report.refused.to_string()),
            );
        }
        table
    }

    pub(crate) fn insert_column(
        &mut self,
        index: usize,
        head: &str,
        cells: impl Iterator<Item = String>,
    ) {
        for (row, cell) in self.rows.iter_mut().zip(iter::once(head.to_owned()).chain(cells)) {
            row.insert(index, cell);
        }
    }

    /// Names to the left and figures to the right.
    pub(crate) fn to_text(&self) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(NOTHING).add_rows(&self.rows);
        for column in table.column_iter_mut() {
            let alignment = if column.index == 0 { Left } else { Right };
            column.set_padding((0, 2)).set_cell_alignment(alignment);
        }
        table.trim_fmt() + "\n"
    }
}

/// `value` to three significant digits.
pub(crate) fn rounded(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}

/// As in `1 pod` and `2 pods`.
pub(crate) fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_align_and_refusals_show_only_if_there_are_any() {
        let mut report = Report::default();
        assert!(!Table::of_reports("", &[("a", &report)]).to_text().contains("refused"));
        report.refused = 12;
        assert_eq!(
            Table::of_reports("profile", &[("é", &report)]).to_text(),
            "profile  hit rate  ceiling  TTFT mean  p50  p90  p99  end-to-end mean  refused\n\
             é               -        -          -    -    -    -                -       12\n"
        );
    }
}
