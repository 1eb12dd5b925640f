use crate::metric::{Description, without_total};
use crate::page::Entry;
use crate::series::Series;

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
    /// The alias's series, summed from those of `metric`.
    pub(crate) fn derive(&self, metric: &Entry) -> Entry {
        let mut alias = Entry::new(Description {
            name: without_total(self.name),
            labels: self.labels.iter().map(|&(_, renamed)| renamed).collect(),
            ..metric.description
        });
        for (labels, series) in &metric.series {
            let kept = self.labels.iter().filter_map(|&(own, renamed)| {
                let (_, value) = labels.iter().find(|(name, _)| *name == own)?;
                Some((renamed, value.clone()))
            });
            let empty = || Series::new(metric.description.kind, series.bounds());
            alias.series.entry(kept.collect()).or_insert_with(empty).add(series);
        }
        alias
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Counter, Histogram, Registry, metrics};

    metrics! {
        /// Hits.
        HITS: Counter = "hits", ["endpoint", "tenant"];
        /// Size.
        SIZE: Histogram = "size", ["endpoint", "tenant"], &[2.0];
    }

    #[test]
    fn an_alias_sums_over_the_labels_that_it_drops() {
        let registry = Registry::default();
        for (tenant, size) in [("a", 1.0), ("b", 5.0)] {
            registry.series(&HITS, ["x", tenant]).add(2);
            registry.series(&SIZE, ["x", tenant]).observe(size);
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
