use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::{fmt, mem};

use parking_lot::Mutex;

use crate::alias::Alias;
use crate::metric::{Description, Metric, without_total};
use crate::page::{Entry, Page};
use crate::series::{Kind, Series};

/// How many series a [`Family`](crate::Family) may have before new label values share one.
pub const MAX_SERIES: usize = 1000;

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
    metrics: Mutex<Page>,
    sources: Mutex<Vec<Source>>,
    aliases: Mutex<Vec<Alias>>,
    served_models: Arc<Mutex<BTreeSet<String>>>,
    children: Mutex<Vec<Weak<Shared>>>,
    /// What tells its series from those of its parent's other children.
    label: Mutex<Option<(&'static str, String)>>,
}

type Source = Box<dyn Fn(&Registry) + Send + Sync>;

impl Registry {
    /// The series of `metric` with these label `values`. Values that a client chooses need a
    /// [family](Self::family), which limits them.
    pub fn series<T: Kind, const N: usize>(&self, metric: &Metric<T, N>, values: [&str; N]) -> T {
        let labels = metric.labels.into_iter().zip(values.map(str::to_owned));
        self.get_or_create(metric, labels.collect())
    }

    /// Has `source` fill an empty registry for each rendering, so that its series vanish with the
    /// things that they describe.
    pub fn add_source(&self, source: impl Fn(&Registry) + Send + Sync + 'static) {
        self.0.sources.lock().push(Box::new(source));
    }

    /// A new registry, whose series are exported with this one's for as long as it lives.
    #[must_use]
    pub fn child(&self) -> Self {
        let served_models = self.0.served_models.clone();
        let child = Arc::new(Shared { served_models, ..Shared::default() });
        let mut children = self.0.children.lock();
        children.retain(|it| it.strong_count() > 0);
        children.push(Arc::downgrade(&child));
        Self(child)
    }

    /// Adds a `label` to each series of this child when it is exported. Equal series are summed.
    pub fn set_label(&self, label: Option<(&'static str, String)>) {
        *self.0.label.lock() = label;
    }

    /// Exports some metrics under a second name too.
    pub fn add_aliases(&self, aliases: impl IntoIterator<Item = Alias>) {
        self.0.aliases.lock().extend(aliases);
    }

    /// Stops exporting the series that have all of `labels`, with values that `is_gone`.
    pub fn forget<const N: usize>(&self, labels: [&str; N], is_gone: impl Fn([&str; N]) -> bool) {
        self.0.metrics.lock().0.retain(|_, metric| {
            metric.series.retain(|own, _| {
                let find = |label| own.iter().find(|(name, _)| *name == label).map(|it| &*it.1);
                let values = labels.map(find);
                values.contains(&None) || !is_gone(values.map(Option::unwrap_or_default))
            });
            !metric.series.is_empty()
        });
    }

    /// The Prometheus text format of every series, sorted by name.
    pub fn render(&self) -> String {
        let aliases = self.0.aliases.lock().clone();
        let children: Vec<_> = self.0.children.lock().iter().filter_map(Weak::upgrade).collect();
        let mut page = self.page(&aliases);
        for child in children.into_iter().map(Self) {
            let label = child.0.label.lock().clone();
            page.merge(child.page(&aliases), label.as_ref());
        }
        page.render()
    }

    /// Its own series, with those of its sources and of the `aliases`.
    fn page(&self, aliases: &[Alias]) -> Page {
        let from_sources = Registry::default();
        for source in self.0.sources.lock().iter() {
            source(&from_sources);
        }
        let mut page = self.0.metrics.lock().clone();
        for (name, mut metric) in mem::take(&mut from_sources.0.metrics.lock().0) {
            metric.series.extend(page.0.remove(name).into_iter().flat_map(|kept| kept.series));
            page.0.insert(name, metric);
        }
        for alias in aliases {
            let derived = page.0.get(without_total(alias.of)).map(|metric| alias.derive(metric));
            page.0.extend(derived.map(|derived| (derived.description.name, derived)));
        }
        page
    }

    /// The metrics that have a family or a series, sorted by name.
    pub fn descriptions(&self) -> Vec<Description> {
        self.0.metrics.lock().0.values().map(|metric| metric.description.clone()).collect()
    }

    /// Notes that pods serve `model`, so that made-up names cannot keep it out of a full family. The
    /// caller limits how many there are.
    pub fn add_served_model(&self, model: &str) {
        let mut served = self.0.served_models.lock();
        if !model.is_empty() && !served.contains(model) {
            served.insert(model.to_owned());
        }
    }

    /// Whether [`Registry::add_served_model`] has been given `model`.
    pub fn is_served_model(&self, model: &str) -> bool {
        self.0.served_models.lock().contains(model)
    }

    pub(crate) fn describe(&self, description: Description) {
        self.0.metrics.lock().0.entry(description.name).or_insert_with(|| Entry::new(description));
    }

    /// Whether the metric `name` has the series with `labels`, or may still get it.
    pub(crate) fn has_room(&self, name: &str, labels: &[(&'static str, String)]) -> bool {
        self.0.metrics.lock().0.get(name).is_none_or(|metric| {
            let count = metric.series.len();
            let is_served = || labels.iter().any(|(_, value)| self.is_served_model(value));
            count < MAX_SERIES
                || metric.series.contains_key(labels)
                || (count < 2 * MAX_SERIES && is_served())
        })
    }

    pub(crate) fn get_or_create<T: Kind, const N: usize>(
        &self,
        metric: &Metric<T, N>,
        labels: Vec<(&'static str, String)>,
    ) -> T {
        let mut page = self.0.metrics.lock();
        let new = || Entry::new(metric.description(&[]));
        let entry = page.0.entry(metric.base_name()).or_insert_with(new);
        let series = (entry.description.kind == T::TYPE).then(|| {
            entry.series.entry(labels).or_insert_with(|| Series::new(T::TYPE, metric.bounds))
        });
        series.and_then(|series| series.handle()).unwrap_or_else(|| T::empty(metric.bounds))
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Counter, Declaration, Gauge, Histogram, metrics};

    metrics! {
        /// Hits, by
        /// `pod`.
        HITS: Counter = "hits_total", ["pod"];
        /// Size.
        SIZE: Histogram = "size", [], &[1.0, 10.0];
        /// Up.
        UP: Counter = "up", ["pod"];
    }

    fn samples(registry: &Registry) -> Vec<String> {
        registry.render().lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect()
    }

    #[test]
    fn one_name_and_labels_are_one_series() {
        let registry = Registry::default();
        registry.series(&HITS, ["a"]).increment();
        registry.series(&Metric::<Counter, 1>::new("hits", "Hits.", ["pod"]), ["a"]).add(2);
        registry.series(&Metric::<Gauge, 1>::new("hits", "Another type.", ["pod"]), ["b"]).set(9.0);
        assert_eq!(samples(&registry), [r#"hits_total{pod="a"} 3"#]);
    }

    #[test]
    fn a_metric_is_described_before_it_has_a_series_and_exported_only_after() {
        let declared = Declaration::all().find(|it| it.help == "Hits, by `pod`.").unwrap();
        assert_eq!((declared.name, declared.labels), ("hits", vec!["pod"]));
        let registry = Registry::default();
        registry.family(HITS, &[("zone", "a")]);
        assert_eq!(registry.descriptions()[0].labels, ["zone", "pod"]);
        assert_eq!(registry.render(), "");
        registry.series(&SIZE, []);
        assert!(samples(&registry).is_empty());
    }

    #[test]
    fn series_are_forgotten_by_a_label() {
        let registry = Registry::default();
        for (label, value) in [("pod", "a"), ("pod", "b"), ("zone", "b")] {
            registry.series(&HITS.with_labels([label]), [value]).increment();
        }
        registry.forget(["pod"], |[pod]| pod == "b");
        assert_eq!(samples(&registry), [r#"hits_total{pod="a"} 1"#, r#"hits_total{zone="b"} 1"#]);
    }

    #[test]
    fn label_values_stay_text() {
        let registry = Registry::default();
        registry.series(&HITS.with_labels(["model"]), ["a\"} 1\nforged\\"]).increment();
        assert_eq!(samples(&registry), [r#"hits_total{model="a\"} 1\nforged\\"} 1"#]);
    }

    #[test]
    fn a_local_histogram_merges_like_single_observations() {
        let registry = Registry::default();
        let histogram = registry.series(&SIZE, []);
        histogram.observe(1.0);
        let mut local = histogram.local();
        local.observe(2.0);
        local.observe(50.0);
        histogram.merge(&local);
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
    fn children_are_summed_or_labelled_and_leave_nothing_behind() {
        let registry = Registry::default();
        registry.add_aliases([Alias { name: "old", of: "hits", labels: &[] }]);
        let children = [registry.child(), registry.child()];
        for child in &children {
            child.series(&HITS, ["a"]).increment();
        }
        for _ in 0..2 {
            assert_eq!(samples(&registry), [r#"hits_total{pod="a"} 2"#, "old_total 2"]);
        }
        let [labelled, other] = children;
        drop(other);
        labelled.set_label(Some(("model", "m".into())));
        assert_eq!(
            samples(&registry),
            [r#"hits_total{pod="a",model="m"} 1"#, r#"old_total{model="m"} 1"#]
        );
        labelled.set_label(Some(("pod", "b".into())));
        assert_eq!(samples(&registry)[0], r#"hits_total{pod="a"} 1"#);
    }

    #[test]
    fn a_source_leaves_nothing_behind() {
        let registry = Registry::default();
        let pod = Arc::new(Mutex::new("a"));
        let current = pod.clone();
        registry.add_source(move |out| {
            out.series(&UP, [*current.lock()]).increment();
        });
        assert_eq!(samples(&registry), [r#"up_total{pod="a"} 1"#]);
        *pod.lock() = "b";
        assert_eq!(samples(&registry), [r#"up_total{pod="b"} 1"#]);
    }
}
