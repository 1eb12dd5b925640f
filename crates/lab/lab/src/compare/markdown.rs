//! Means and Markdown tables.

pub(super) fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

pub(super) fn geometric_mean(values: impl Iterator<Item = f64>) -> f64 {
    mean(values.map(f64::ln)).exp()
}

/// The first of the `lines` is the head.
pub(super) fn table(title: &str, lines: &[Vec<String>]) -> String {
    let mut text: Vec<String> =
        lines.iter().map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    text.insert(1, format!("|{}\n", "---|".repeat(lines[0].len())));
    format!("{title} (simulated)\n\n{}", text.concat())
}
