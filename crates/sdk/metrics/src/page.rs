//! Metrics in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text};

use crate::metric::Description;
use crate::series::Series;

/// Metrics by their names, without a counter's `_total`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Page(pub(crate) BTreeMap<&'static str, Entry>);

/// One metric, and its series by their labels.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) description: Description,
    pub(crate) series: BTreeMap<Vec<(&'static str, String)>, Series>,
}

impl Entry {
    pub(crate) fn new(description: Description) -> Self {
        Self { description, series: BTreeMap::new() }
    }
}

impl Page {
    /// Adds the series of `other`, each with the `label` unless it has one of that name.
    pub(crate) fn merge(&mut self, other: Self, label: Option<&(&'static str, String)>) {
        for (name, Entry { description, series }) in other.0 {
            let kind = description.kind;
            let own = self.0.entry(name).or_insert_with(|| Entry::new(description));
            for (mut labels, series) in series.into_iter().filter(|_| own.description.kind == kind)
            {
                let is_new = |label: &&(_, _)| labels.iter().all(|it| it.0 != label.0);
                labels.extend(label.filter(is_new).cloned());
                let same = own.series.remove(&labels);
                own.series.insert(labels, same.map(|it| it.sum(&series)).unwrap_or(series));
            }
        }
    }

    pub(crate) fn render(self) -> String {
        let mut registry = prometheus_client::registry::Registry::default();
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_text::encode(&mut text, &registry);
        text
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for entry in self.0.values().filter(|entry| !entry.series.is_empty()) {
            let Description { name, help, kind, .. } = entry.description;
            let mut encoder = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, series) in &entry.series {
                series.encode(encoder.encode_family(labels)?)?;
            }
        }
        Ok(())
    }
}
