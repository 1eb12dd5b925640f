//! Combines the series of a metric into one number, as when data-parallel engines share a page.

use std::collections::BTreeMap;

use crate::sample::Sample;

/// The sum over the engines on the page.
pub(crate) fn sum<'a>(samples: impl Iterator<Item = Sample<'a>>) -> Option<f64> {
    sum_and_engines(samples).map(|(sum, _)| sum)
}

/// The mean over the engines on the page.
pub(crate) fn mean<'a>(samples: impl Iterator<Item = Sample<'a>>) -> Option<f64> {
    sum_and_engines(samples).map(|(sum, engines)| sum / engines as f64)
}

/// Each series is one engine, except in SGLang. There tensor and pipeline ranks repeat the engine's
/// value, and each priority has a part of it, so the largest for each `dp_rank` is used.
fn sum_and_engines<'a>(samples: impl Iterator<Item = Sample<'a>>) -> Option<(f64, usize)> {
    let mut samples = samples.filter(|sample| sample.value.is_finite()).peekable();
    let first = samples.next()?;
    if samples.peek().is_none() {
        return Some((first.value, 1));
    }
    let (mut sum, mut engines) = (0.0, 0);
    let mut largest_by_rank = BTreeMap::new();
    for sample in [first].into_iter().chain(samples) {
        if sample.label("tp_rank").is_some() {
            let largest = largest_by_rank.entry(sample.label("dp_rank")).or_insert(sample.value);
            *largest = sample.value.max(*largest);
        } else {
            sum += sample.value;
            engines += 1;
        }
    }
    sum += largest_by_rank.values().sum::<f64>();
    sum.is_finite().then_some((sum, engines + largest_by_rank.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum_and_mean(lines: &[&str]) -> Option<(f64, f64)> {
        let samples = || lines.iter().map(|line| Sample::parse(line.as_bytes()).unwrap());
        sum(samples()).zip(mean(samples()))
    }

    #[test]
    fn counts_each_engine_that_has_a_value() {
        let lines = [r#"{engine="0"} 1"#, r#"{engine="1"} NaN"#, r#"{engine="2"} 4"#];
        assert_eq!(sum_and_mean(&lines), Some((5.0, 2.5)));
        assert_eq!(sum_and_mean(&lines[..2]), Some((1.0, 1.0)));
        assert_eq!(sum_and_mean(&lines[1..2]), None);
        assert_eq!(sum_and_mean(&[" 1e308", " 1e308"]), None);
    }

    #[test]
    fn counts_the_ranks_of_one_engine_once() {
        let ranks = [r#"{tp_rank="0"} 3"#, r#"{tp_rank="1"} 3"#, r#"{tp_rank="2"} 0"#];
        assert_eq!(sum_and_mean(&ranks), Some((3.0, 3.0)));

        let two_engines = [
            r#"{dp_rank="0",tp_rank="0"} 3"#,
            r#"{dp_rank="1",tp_rank="2"} 5"#,
            r#"{dp_rank="0",tp_rank="1"} 3"#,
            r#"{dp_rank="1",tp_rank="3"} 5"#,
        ];
        assert_eq!(sum_and_mean(&two_engines), Some((8.0, 4.0)));
    }

    #[test]
    fn does_not_add_priorities_to_their_total() {
        let lines = [
            r#"{priority="1",tp_rank="0"} 2"#,
            r#"{priority="",tp_rank="0"} 7"#,
            r#"{priority="2",tp_rank="0"} 5"#,
        ];
        assert_eq!(sum_and_mean(&lines), Some((7.0, 7.0)));
    }
}
