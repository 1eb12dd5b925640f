//! Scorers that upstream has split into a scorer and the producer that it reads.

use warmlane_yaml::Node;

use super::edit::{existing, name, of_type, text};
use crate::problem::Report;

/// The reader's parameter that names its producer.
const REFERENCE: &str = "prefixMatchInfoProducerName";

pub(super) struct Split {
    pub(super) reader: &'static str,
    pub(super) producer: &'static str,
    /// The parameters that moved to the producer.
    pub(super) parameters: &'static [&'static str],
    /// Defaults from before the split, which the producer no longer has.
    pub(super) defaults: &'static [(&'static str, &'static str)],
    /// Whether a reader that names no producer gets this one. If not, each is made to name it.
    pub(super) is_default: bool,
}

impl Split {
    pub(super) fn apply(&self, plugins: &mut Node, report: &mut Report) {
        // A default producer is found by its name, and any other by its type.
        let is_it = |plugin: &&Node| {
            let known_as = if self.is_default { name(plugin) } else { text(plugin, "type") };
            known_as.is_some_and(|it| it == self.producer)
        };
        let declared = plugins.items().iter().find(is_it).and_then(name);
        let is_alone = of_type(plugins, self.reader).count() == 1;
        let producers: Vec<_> = of_type(plugins, self.reader)
            .filter_map(|reader| self.producer_for(reader, declared.as_deref(), is_alone, report))
            .collect();
        plugins.append(producers);
    }

    /// Takes the moved parameters out of `reader`, and makes an item of `plugins` of them.
    fn producer_for(
        &self,
        reader: &mut Node,
        declared: Option<&str>,
        is_alone: bool,
        report: &mut Report,
    ) -> Option<Node> {
        let (reader_name, producer) = (name(reader)?, self.producer);
        let kept = if self.is_default {
            existing(reader, "parameters")
        } else {
            reader.entry("parameters")
        }?;
        let mut moved =
            kept.split_off(|key| self.parameters.iter().any(|it| it.eq_ignore_ascii_case(key)));
        if self.is_default {
            moved.values().next()?;
        } else if let Some(declared) = declared.filter(|_| text(kept, REFERENCE).is_none()) {
            kept.entry(REFERENCE)?.set_text(declared);
        }
        let has_producer = declared.is_some() || text(kept, REFERENCE).is_some();
        let effect = if has_producer { "has no effect here" } else { "is handed to one" };
        for value in moved.values() {
            report.warn(value, format!("this is now a parameter of `{producer}`, and {effect}"));
        }
        if has_producer {
            return None;
        }
        // Before the split each reader had its own state, so several must not share a producer.
        let producer_name =
            if is_alone { producer.to_owned() } else { format!("{reader_name}-producer") };
        kept.entry(REFERENCE)?.set_text(&producer_name);
        for (key, default) in self.defaults {
            if text(&moved, key).is_none() {
                moved.entry(key)?.set_text(default);
            }
        }
        let mut entry = reader.split_off(|_| false);
        entry.entry("type")?.set_text(producer);
        *entry.entry("name")? = reader.get("type")?.clone();
        entry.entry("name")?.set_text(&producer_name);
        *entry.entry("parameters")? = moved;
        Some(entry)
    }
}
