//! Metrics as they are exported.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;

use crate::{Counter, Gauge, Histogram};

/// The Prometheus text format of `metrics`.
pub(crate) fn render(metrics: BTreeMap<&'static str, Metric>) -> String {
    let mut registry = prometheus_client::registry::Registry::default();
    registry.register_collector(Box::new(Families(metrics)));
    let mut page = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_text::encode(&mut page, &registry);
    page
}

#[derive(Clone, Debug)]
pub(crate) struct Metric {
    pub(crate) help: &'static str,
    pub(crate) kind: MetricType,
    pub(crate) series: BTreeMap<Vec<(&'static str, String)>, Series>,
}

#[derive(Clone, Debug)]
pub(crate) enum Series {
    Counter(Counter),
    Gauge(Gauge),
    Histogram(Histogram),
}

impl Series {
    pub(crate) fn kind(&self) -> MetricType {
        match self {
            Self::Counter(_) => MetricType::Counter,
            Self::Gauge(_) => MetricType::Gauge,
            Self::Histogram(_) => MetricType::Histogram,
        }
    }

    /// A histogram is many lines, and is left out until it has something to say.
    fn is_unused(&self) -> bool {
        matches!(self, Self::Histogram(histogram) if histogram.read().1.iter().all(|&(_, count)| count == 0))
    }

    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        match self {
            Self::Counter(counter) => {
                encoder.encode_counter::<NoLabelSet, _, u64>(&counter.get(), None)
            }
            Self::Gauge(gauge) => encoder.encode_gauge(&gauge.get()),
            Self::Histogram(histogram) => {
                let (sum, buckets) = histogram.read();
                let count = buckets.iter().map(|(_, count)| count).sum();
                encoder.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
            }
        }
    }
}

#[derive(Debug)]
struct Families(BTreeMap<&'static str, Metric>);

impl Collector for Families {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, family) in &self.0 {
            let mut encoder = encoder.encode_descriptor(name, family.help, None, family.kind)?;
            for (labels, series) in family.series.iter().filter(|(_, series)| !series.is_unused()) {
                series.encode(encoder.encode_family(labels)?)?;
            }
        }
        Ok(())
    }
}
