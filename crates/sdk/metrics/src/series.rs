//! The three types of series.

use std::any::Any;
use std::fmt;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;

use crate::histogram::Histogram;
use crate::scalar::{Counter, Gauge};

/// A [`Counter`], a [`Gauge`] or a [`Histogram`].
pub trait Kind: Any + Clone {
    #[doc(hidden)]
    const TYPE: MetricType;

    #[doc(hidden)]
    fn empty(bounds: &'static [f64]) -> Self;
}

impl Kind for Counter {
    const TYPE: MetricType = MetricType::Counter;

    fn empty(_: &'static [f64]) -> Self {
        Self::default()
    }
}

impl Kind for Gauge {
    const TYPE: MetricType = MetricType::Gauge;

    fn empty(_: &'static [f64]) -> Self {
        Self::default()
    }
}

impl Kind for Histogram {
    const TYPE: MetricType = MetricType::Histogram;

    fn empty(bounds: &'static [f64]) -> Self {
        Self::new(bounds)
    }
}

/// A series of any type, as the registry stores it.
#[derive(Clone, Debug)]
pub(crate) enum Series {
    Counter(Counter),
    Gauge(Gauge),
    Histogram(Histogram),
}

impl Series {
    pub(crate) fn new(kind: MetricType, bounds: &'static [f64]) -> Self {
        match kind {
            MetricType::Counter => Self::Counter(Counter::default()),
            MetricType::Histogram => Self::Histogram(Histogram::new(bounds)),
            _ => Self::Gauge(Gauge::default()),
        }
    }

    /// A handle to it, if it is a `T`.
    pub(crate) fn handle<T: Kind>(&self) -> Option<T> {
        let series: &dyn Any = match self {
            Self::Counter(counter) => counter,
            Self::Gauge(gauge) => gauge,
            Self::Histogram(histogram) => histogram,
        };
        series.downcast_ref().cloned()
    }

    /// A histogram's buckets.
    pub(crate) fn bounds(&self) -> &'static [f64] {
        if let Self::Histogram(histogram) = self { histogram.bounds() } else { &[] }
    }

    /// Adds the value of `other`, which has the same type.
    pub(crate) fn add(&self, other: &Self) {
        match (self, other) {
            (Self::Counter(sum), Self::Counter(part)) => sum.add(part.get()),
            (Self::Gauge(sum), Self::Gauge(part)) => sum.add(part.get()),
            (Self::Histogram(sum), Self::Histogram(part)) => sum.merge(&part.snapshot()),
            _ => {}
        }
    }

    /// A new series with the values of both, which stay as they are.
    pub(crate) fn sum(&self, other: &Self) -> Self {
        let sum = match self {
            Self::Counter(_) => Self::Counter(Counter::default()),
            Self::Gauge(_) => Self::Gauge(Gauge::default()),
            Self::Histogram(histogram) => Self::Histogram(Histogram::new(histogram.bounds())),
        };
        sum.add(self);
        sum.add(other);
        sum
    }

    pub(crate) fn encode(&self, encoder: MetricEncoder<'_>) -> fmt::Result {
        match self {
            Self::Counter(counter) => counter.0.encode(encoder),
            Self::Gauge(gauge) => gauge.0.encode(encoder),
            Self::Histogram(histogram) => histogram.snapshot().encode(encoder),
        }
    }
}
