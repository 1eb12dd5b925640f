//! Respells the plugins of an older profile, by the tables that plugin crates submit.

use warmlane_plugin::runtime::{Legacy, Registration};
use warmlane_yaml::Node;

use crate::fields::MAX_LIST_ITEMS;
use crate::problem::Report;

/// Each change gets a warning. Values keep their places, so later errors point to the text as written.
pub(crate) fn migrate(root: &mut Node, report: &mut Report) {
    let Some(plugins) = existing(root, "plugins") else { return };
    if plugins.items().len() > MAX_LIST_ITEMS {
        return;
    }
    let registrations = Registration::all();
    let registration = |name: &str| registrations.iter().find(|it| it.type_name() == name);
    for rule in Legacy::all() {
        match rule {
            Legacy::Type { old, new } if registration(old).is_none() => {
                of_type(plugins, old).for_each(|plugin| _ = rename_type(plugin, new, report));
            }
            Legacy::Parameter { of, old, new, divisor } => {
                for plugin in of_type(plugins, of) {
                    rename_parameter(plugin, old, new, divisor, report);
                }
            }
            Legacy::Split { of, producer, reference, parameters, defaults, is_default } => {
                Split { of, producer, reference, parameters, defaults, is_default }
                    .apply(plugins, report);
            }
            Legacy::Type { .. } | Legacy::Absent { .. } => {}
        }
    }
    for plugin in plugins.items_mut() {
        if let Some(registration) = text(plugin, "type").and_then(|name| registration(&name)) {
            drop_needless_parameters(plugin, registration, report);
        }
    }
}

fn rename_type(plugin: &mut Node, new: &str, report: &mut Report) -> Option<()> {
    let old = plugin.get("type")?.clone();
    report.warn(&old, format!("this is the old name of `{new}`"));
    plugin.entry("type")?.set_text(new);
    // References know it by the name that the old type gave it.
    if text(plugin, "name").is_none() {
        *plugin.entry("name")? = old;
    }
    Some(())
}

fn rename_parameter(
    plugin: &mut Node,
    old: &str,
    new: &str,
    divisor: u64,
    report: &mut Report,
) -> Option<()> {
    let parameters = existing(plugin, "parameters")?;
    let taken = parameters.split_off(|key| key.eq_ignore_ascii_case(old));
    let mut value = taken.get(old).filter(|value| !value.is_null())?.clone();
    if text(parameters, new).is_some() {
        report.warn(&value, format!("this has no effect, since `{new}` replaces it"));
        return None;
    }
    let number = report.ok(value.deserialize::<u64>())?.div_ceil(divisor.max(1));
    report.warn(&value, format!("this is the old spelling of `{new}: {number}`"));
    value.set_text(&number.to_string());
    *parameters.entry(new)? = value;
    Some(())
}

/// The fields of [`Legacy::Split`].
struct Split {
    of: &'static str,
    producer: &'static str,
    reference: &'static str,
    parameters: &'static [&'static str],
    defaults: &'static [(&'static str, &'static str)],
    is_default: bool,
}

impl Split {
    fn apply(&self, plugins: &mut Node, report: &mut Report) {
        // A default producer is found by its name, and any other by its type.
        let is_it = |plugin: &&Node| {
            let known_as = if self.is_default { name(plugin) } else { text(plugin, "type") };
            known_as.is_some_and(|it| it == self.producer)
        };
        let declared = plugins.items().iter().find(is_it).and_then(name);
        let is_alone = of_type(plugins, self.of).count() == 1;
        let producers: Vec<_> = of_type(plugins, self.of)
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
        } else if let Some(declared) = declared.filter(|_| text(kept, self.reference).is_none()) {
            kept.entry(self.reference)?.set_text(declared);
        }
        let has_producer = declared.is_some() || text(kept, self.reference).is_some();
        let fate = if has_producer { "has no effect here" } else { "is handed to one" };
        for value in moved.values() {
            report.warn(value, format!("this is now a parameter of `{producer}`, and {fate}"));
        }
        if has_producer {
            return None;
        }
        // Before the split each reader had its own state, so several must not share a producer.
        let producer_name =
            if is_alone { producer.to_owned() } else { format!("{reader_name}-producer") };
        kept.entry(self.reference)?.set_text(&producer_name);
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

/// Upstream does not look at the parameters of a type that has none.
fn drop_needless_parameters(plugin: &mut Node, registration: &Registration, report: &mut Report) {
    let Some(parameters) = existing(plugin, "parameters") else { return };
    if parameters.values().next().is_some() && takes_no_parameters(registration) {
        let type_name = registration.type_name();
        report.warn(parameters, format!("this has no effect, since `{type_name}` takes none"));
        *parameters = Node::default();
    }
}

fn takes_no_parameters(registration: &Registration) -> bool {
    let schema = registration.schema();
    let mut keywords = schema.as_object().into_iter().flat_map(|keywords| keywords.keys());
    schema.get("type").is_some_and(|name| name == "object")
        && keywords.all(|it| matches!(it.as_str(), "$schema" | "title" | "description" | "type"))
}

fn of_type<'a>(plugins: &'a mut Node, type_name: &str) -> impl Iterator<Item = &'a mut Node> {
    let plugins = plugins.items_mut().iter_mut();
    plugins.filter(move |plugin| text(plugin, "type").is_some_and(|it| it == type_name))
}

fn existing<'a>(map: &'a mut Node, key: &str) -> Option<&'a mut Node> {
    map.get(key)?;
    map.entry(key)
}

fn name(plugin: &Node) -> Option<String> {
    text(plugin, "name").or_else(|| text(plugin, "type"))
}

fn text(map: &Node, key: &str) -> Option<String> {
    map.get(key)?.deserialize().ok().filter(|text: &String| !text.is_empty())
}
