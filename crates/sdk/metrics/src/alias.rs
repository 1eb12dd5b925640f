use std::collections::BTreeMap;

use crate::page::{Metric, Series};
use crate::{Counter, Gauge};

/// A second name for a metric, with some of its labels. It is summed when the page is made, so it costs
/// nothing to update.
#[derive(Clone, Copy, Debug)]
pub struct Alias {
    /// The second name.
    pub name: &'static str,
    /// The metric's own name.
    pub of: &'static str,
    /// The labels to keep, each as its name in the metric and its name in the alias.
    pub labels: &'static [(&'static str, &'static str)],
}

impl Alias {
    pub(crate) fn derive(&self, metric: &Metric) -> Metric {
        let mut sums = BTreeMap::new();
        for (labels, series) in &metric.series {
            let kept = self.labels.iter().filter_map(|&(own, renamed)| {
                labels
                    .iter()
                    .find(|(name, _)| *name == own)
                    .map(|(_, value)| (renamed, value.clone()))
            });
            let sum = sums.entry(kept.collect()).or_insert_with(|| match series {
                Series::Counter(_) => Series::Counter(Counter::default()),
                Series::Gauge(_) => Series::Gauge(Gauge::default()),
                Series::Histogram(histogram) => Series::Histogram(histogram.empty_twin()),
            });
            match (sum, series) {
                (Series::Counter(sum), Series::Counter(part)) => sum.add(part.get()),
                (Series::Gauge(sum), Series::Gauge(part)) => sum.add(part.get()),
                (Series::Histogram(sum), Series::Histogram(part)) => sum.absorb(part),
                _ => {}
            }
        }
        Metric { help: metric.help, kind: metric.kind, series: sums }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Registry;

    #[test]
    fn an_alias_sums_over_the_labels_that_it_drops() {
        let registry = Registry::default();
        for (tenant, size) in [("a", 1.0), ("b", 5.0)] {
            let labels = [("endpoint", "x"), ("tenant", tenant)];
            registry.counter("hits", "Hits.", &labels).add(2);
            registry.histogram("size", "Size.", &[2.0], &labels).observe(size);
        }
        let labels = &[("endpoint", "pod")];
        registry.add_aliases(
            [("old_hits_total", "hits_total"), ("old_size", "size"), ("old_absent", "absent")]
                .map(|(name, of)| Alias { name, of, labels }),
        );
        let page = registry.render();
        let mut samples: Vec<_> = page.lines().filter(|line| line.starts_with("old_")).collect();
        samples.sort_unstable();
        assert_eq!(
            samples,
            [
                r#"old_hits_total{pod="x"} 4"#,
                r#"old_size_bucket{pod="x",le="+Inf"} 2"#,
                r#"old_size_bucket{pod="x",le="2"} 1"#,
                r#"old_size_count{pod="x"} 2"#,
                r#"old_size_sum{pod="x"} 6.0"#,
            ]
        );
    }
}
