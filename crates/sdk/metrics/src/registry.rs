use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::{fmt, mem};

use parking_lot::Mutex;

use crate::page::{self, Metric, Series};
use crate::{Alias, Counter, Gauge, Histogram, MAX_SERIES};

/// The names and values of one series' labels.
pub type Labels<'a> = &'a [(&'static str, &'a str)];

/// Every series that the process exports. Clones share them.
///
/// Asking twice for one name and labels gives the same series. Asking for a name that is taken by
/// another type of metric gives a series that is not exported.
#[derive(Clone, Default)]
pub struct Registry(Arc<Shared>);

#[derive(Default)]
struct Shared {
    families: Mutex<BTreeMap<&'static str, Metric>>,
    sources: Mutex<Vec<Source>>,
    aliases: Mutex<Vec<Alias>>,
    vouched: Mutex<BTreeSet<String>>,
}

type Source = Box<dyn Fn(&Registry) + Send + Sync>;

impl Registry {
    /// The counter `name`, which is exported with the suffix `_total`.
    pub fn counter(&self, name: &'static str, help: &'static str, labels: Labels<'_>) -> Counter {
        match self.series(stem(name), help, labels, Series::Counter(Counter::default())) {
            Series::Counter(counter) => counter,
            _ => Counter::default(),
        }
    }

    /// The gauge `name`.
    pub fn gauge(&self, name: &'static str, help: &'static str, labels: Labels<'_>) -> Gauge {
        match self.series(name, help, labels, Series::Gauge(Gauge::default())) {
            Series::Gauge(gauge) => gauge,
            _ => Gauge::default(),
        }
    }

    /// The histogram `name`, with buckets that end at the rising `bounds`.
    pub fn histogram(
        &self,
        name: &'static str,
        help: &'static str,
        bounds: &'static [f64],
        labels: Labels<'_>,
    ) -> Histogram {
        match self.series(name, help, labels, Series::Histogram(Histogram::new(bounds))) {
            Series::Histogram(histogram) => histogram,
            _ => Histogram::new(bounds),
        }
    }

    /// Has `source` fill an empty registry for each rendering, so that its series vanish with the
    /// things that they describe.
    pub fn add_source(&self, source: impl Fn(&Registry) + Send + Sync + 'static) {
        self.0.sources.lock().push(Box::new(source));
    }

    /// Exports some metrics under a second name too.
    pub fn add_aliases(&self, aliases: impl IntoIterator<Item = Alias>) {
        self.0.aliases.lock().extend(aliases);
    }

    /// Stops exporting the series that have all of `labels`, with values that `is_gone`.
    pub fn forget<const N: usize>(&self, labels: [&str; N], is_gone: impl Fn([&str; N]) -> bool) {
        self.0.families.lock().retain(|_, family| {
            family.series.retain(|own, _| {
                let find = |label| own.iter().find(|(name, _)| *name == label).map(|it| &*it.1);
                let values = labels.map(find);
                values.contains(&None) || !is_gone(values.map(Option::unwrap_or_default))
            });
            !family.series.is_empty()
        });
    }

    /// The Prometheus text format of every series, sorted by name.
    pub fn render(&self) -> String {
        let fleeting = Registry::default();
        for source in self.0.sources.lock().iter() {
            source(&fleeting);
        }
        let mut families = self.0.families.lock().clone();
        for (name, mut metric) in mem::take(&mut *fleeting.0.families.lock()) {
            metric.series.extend(families.remove(name).into_iter().flat_map(|kept| kept.series));
            families.insert(name, metric);
        }
        for alias in self.0.aliases.lock().iter() {
            let twin = families.get(stem(alias.of)).map(|metric| alias.derive(metric));
            families.extend(twin.map(|twin| (stem(alias.name), twin)));
        }
        page::render(families)
    }

    /// Says that `value` is a real name, which made-up ones must not keep out of a full family. The
    /// caller limits how many there are.
    pub fn vouch_for(&self, value: &str) {
        let mut vouched = self.0.vouched.lock();
        if !value.is_empty() && !vouched.contains(value) {
            vouched.insert(value.to_owned());
        }
    }

    /// Whether [`Registry::vouch_for`] has been given `value`.
    pub fn is_vouched_for(&self, value: &str) -> bool {
        self.0.vouched.lock().contains(value)
    }

    /// Whether the metric `name` has the series with `labels`, or may still get it.
    pub(crate) fn has_room(&self, name: &str, labels: Labels<'_>) -> bool {
        let families = self.0.families.lock();
        families.get(name).or_else(|| families.get(stem(name))).is_none_or(|family| {
            let count = family.series.len();
            let is_real = || labels.iter().any(|(_, value)| self.is_vouched_for(value));
            count < MAX_SERIES
                || family.series.contains_key(&owned(labels))
                || (count < 2 * MAX_SERIES && is_real())
        })
    }

    fn series(
        &self,
        name: &'static str,
        help: &'static str,
        labels: Labels<'_>,
        new: Series,
    ) -> Series {
        let mut families = self.0.families.lock();
        let family = families.entry(name).or_insert_with(|| Metric {
            help,
            kind: new.kind(),
            series: BTreeMap::new(),
        });
        if family.kind != new.kind() {
            return new;
        }
        family.series.entry(owned(labels)).or_insert(new).clone()
    }
}

/// A counter's name without the suffix that the encoder adds.
fn stem(name: &str) -> &str {
    name.strip_suffix("_total").unwrap_or(name)
}

fn owned(labels: Labels<'_>) -> Vec<(&'static str, String)> {
    labels.iter().map(|&(name, value)| (name, value.to_owned())).collect()
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(registry: &Registry) -> Vec<String> {
        registry.render().lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect()
    }

    #[test]
    fn one_name_and_labels_are_one_series() {
        let registry = Registry::default();
        registry.counter("hits_total", "Hits.", &[("pod", "a")]).increment();
        registry.counter("hits", "Hits.", &[("pod", "a")]).add(2);
        registry.gauge("hits", "Another type.", &[("pod", "b")]).set(9.0);
        assert_eq!(samples(&registry), [r#"hits_total{pod="a"} 3"#]);
    }

    #[test]
    fn series_are_forgotten_by_a_label() {
        let registry = Registry::default();
        for labels in [("pod", "a"), ("pod", "b"), ("zone", "b")] {
            registry.counter("hits", "Hits.", &[labels]).increment();
        }
        registry.forget(["pod"], |[pod]| pod == "b");
        assert_eq!(samples(&registry), [r#"hits_total{pod="a"} 1"#, r#"hits_total{zone="b"} 1"#]);
    }

    #[test]
    fn label_values_stay_text() {
        let registry = Registry::default();
        registry.counter("hits", "Hits.", &[("model", "a\"} 1\nforged\\")]).increment();
        assert_eq!(samples(&registry), [r#"hits_total{model="a\"} 1\nforged\\"} 1"#]);
    }

    #[test]
    fn a_tally_merges_like_single_observations() {
        let registry = Registry::default();
        let histogram = registry.histogram("size", "Size.", &[1.0, 10.0], &[]);
        histogram.observe(1.0);
        let mut tally = histogram.tally();
        tally.observe(2.0);
        tally.observe(50.0);
        histogram.merge(&tally);
        let mut samples = samples(&registry);
        samples.sort();
        assert_eq!(
            samples,
            [
                r#"size_bucket{le="+Inf"} 3"#,
                r#"size_bucket{le="1"} 1"#,
                r#"size_bucket{le="10"} 2"#,
                "size_count 3",
                "size_sum 53.0"
            ]
        );
    }

    #[test]
    fn a_source_leaves_nothing_behind() {
        let registry = Registry::default();
        let pod = Arc::new(Mutex::new("a"));
        let current = pod.clone();
        registry.add_source(move |out| {
            out.counter("up", "Up.", &[("pod", *current.lock())]).increment();
        });
        assert_eq!(samples(&registry), [r#"up_total{pod="a"} 1"#]);
        *pod.lock() = "b";
        assert_eq!(samples(&registry), [r#"up_total{pod="b"} 1"#]);
    }
}
