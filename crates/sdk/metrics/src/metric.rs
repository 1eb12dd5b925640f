//! What a metric is called and what it means.

use std::marker::PhantomData;

use prometheus_client::metrics::MetricType;

use crate::series::Kind;

/// Declares each metric as a constant, and lists it in the reference. Its doc comment is its help text.
///
/// ```
/// use warmlane_metrics::{Counter, Histogram, Registry, metrics};
///
/// metrics! {
///     /// Requests that came.
///     REQUESTS: Counter = "requests_total", ["model"];
///     /// Time in the queue.
///     WAIT: Histogram = "wait_seconds", [], &[0.1, 1.0];
/// }
///
/// let registry = Registry::default();
/// registry.series(&REQUESTS, ["llama"]).increment();
/// assert!(registry.render().contains("# HELP requests_total Requests that came.\n"));
/// ```
#[macro_export]
macro_rules! metrics {
    ($(
        $(#[doc = $help:literal])+
        $visibility:vis $constant:ident: $kind:ty = $name:literal, $labels:expr $(, $bounds:expr)?;
    )+) => {$(
        $(#[doc = $help])+
        $visibility const $constant: $crate::Metric<$kind, { <[&str]>::len(&$labels) }> =
            $crate::Metric::new($name, concat!($($help),+).trim_ascii(), $labels)
                $(.with_bounds($bounds))?;
        $crate::inventory::submit!($crate::Declaration(|| $constant.description(&[])));
    )+};
}

/// The definition of a metric whose series are `T`s with `N` labels.
#[derive(Clone, Debug)]
pub struct Metric<T, const N: usize> {
    name: &'static str,
    help: &'static str,
    pub(crate) labels: [&'static str; N],
    pub(crate) bounds: &'static [f64],
    kind: PhantomData<T>,
}

impl<T: Kind, const N: usize> Metric<T, N> {
    /// A counter is exported with the suffix `_total`, whether or not `name` has it.
    pub const fn new(name: &'static str, help: &'static str, labels: [&'static str; N]) -> Self {
        Self { name, help, labels, bounds: &[], kind: PhantomData }
    }

    /// Gives a histogram buckets that end at the rising `bounds`.
    #[must_use]
    pub const fn with_bounds(self, bounds: &'static [f64]) -> Self {
        Self { bounds, ..self }
    }

    /// The same metric, for series that have only these `labels`.
    pub const fn with_labels<const M: usize>(self, labels: [&'static str; M]) -> Metric<T, M> {
        Metric::new(self.name, self.help, labels).with_bounds(self.bounds)
    }

    /// Its description, with the labels `first` before its own.
    pub fn description(&self, first: &[&'static str]) -> Description {
        let labels = [first, &self.labels].concat();
        Description { name: self.base_name(), help: self.help, kind: T::TYPE, labels }
    }

    pub(crate) fn base_name(&self) -> &'static str {
        if T::TYPE == MetricType::Counter { without_total(self.name) } else { self.name }
    }
}

/// The encoder adds `_total` to a counter's name itself.
pub(crate) fn without_total(name: &str) -> &str {
    name.strip_suffix("_total").unwrap_or(name)
}

/// What the reference says of a metric.
#[derive(Clone, Debug)]
pub struct Description {
    /// Its name, without a counter's `_total`.
    pub name: &'static str,
    /// What it measures.
    pub help: &'static str,
    /// Counter, gauge or histogram.
    pub kind: MetricType,
    /// The names of its labels.
    pub labels: Vec<&'static str>,
}

/// One metric of a use of [`metrics!`].
#[derive(Debug)]
pub struct Declaration(pub fn() -> Description);

inventory::collect!(Declaration);

impl Declaration {
    /// Every metric that a linked crate declares, in no particular order.
    pub fn all() -> impl Iterator<Item = Description> {
        inventory::iter::<Self>().map(|declaration| declaration.0())
    }
}
