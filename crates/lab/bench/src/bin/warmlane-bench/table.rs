use std::fmt::Display;

/// Prints a title and the head of a Markdown table. Rows follow as they are measured.
pub(crate) fn start(title: &str, columns: &[&str]) {
    println!("\n{title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

pub(crate) fn row(cells: &[&dyn Display]) {
    println!("| {} |", cells.iter().map(ToString::to_string).collect::<Vec<_>>().join(" | "));
}

/// The value that `share` of `values` lie below, or NaN if there are none.
pub(crate) fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let count = values.len() as f64;
    let mut ranked = (1_u32..).zip(values);
    ranked.find(|&(rank, _)| f64::from(rank) >= share * count).map_or(f64::NAN, |(_, value)| value)
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

/// The median of ratios that were each taken within one round, with the least and the greatest.
pub(crate) fn ratio(values: &[f64], baselines: &[f64]) -> String {
    let ratios = || values.iter().zip(baselines).map(|(value, baseline)| value / baseline);
    format!(
        "{:.2} ({:.2}-{:.2})",
        median(ratios()),
        quantile(ratios(), 0.0),
        quantile(ratios(), 1.0)
    )
}

pub(crate) fn mebibytes(bytes: u64) -> String {
    format!("{:.0}", bytes as f64 / f64::from(1 << 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratios_pair_up_by_round() {
        assert_eq!(ratio(&[2.0, 30.0, 100.0], &[1.0, 10.0, 100.0]), "2.00 (1.00-3.00)");
        assert_eq!(quantile((1..=200).rev().map(f64::from), 0.99).to_string(), "198");
    }
}
