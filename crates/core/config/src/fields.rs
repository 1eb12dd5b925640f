//! Reads the fields of a profile one at a time, so that one fault does not hide the next.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::IgnoredAny;
use warmlane_yaml::Node;

use crate::problem::Report;

/// Names are looked up by walking a list, so this bounds the time that loading takes.
pub(crate) const MAX_LIST_ITEMS: usize = 1_000;

/// A text that is not empty, and where it was written. It displays in backticks.
#[derive(Clone, Debug)]
pub(crate) struct Name<'a> {
    pub(crate) text: String,
    pub(crate) node: &'a Node,
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.text.escape_debug())
    }
}

/// The values of `keys` in a map that may be absent.
pub(crate) fn map<'a, const N: usize>(
    node: Option<&'a Node>,
    keys: [&str; N],
    report: &mut Report,
) -> [Option<&'a Node>; N] {
    node.map_or([None; N], |node| node.fields(keys, &mut report.errors))
}

/// What `read` makes of each item of a list that may be absent.
pub(crate) fn list<'a, T>(
    node: Option<&'a Node>,
    report: &mut Report,
    mut read: impl FnMut(&'a Node, &mut Report) -> Option<T>,
) -> Vec<T> {
    let Some(node) = node else { return Vec::new() };
    report.ok(node.deserialize::<Vec<IgnoredAny>>());
    if node.items().len() > MAX_LIST_ITEMS {
        report.error(node, format!("the list is over the limit of {MAX_LIST_ITEMS} items"));
        return Vec::new();
    }
    node.items().iter().filter_map(|item| read(item, report)).collect()
}

/// An empty text counts as absent, as it does upstream.
pub(crate) fn optional_name<'a>(node: Option<&'a Node>, report: &mut Report) -> Option<Name<'a>> {
    let node = node?;
    let text: String = report.ok(node.deserialize())?;
    (!text.is_empty()).then_some(Name { text, node })
}

/// The value of `key`, which `map` must have.
pub(crate) fn required_name<'a>(map: &'a Node, key: &str, report: &mut Report) -> Option<Name<'a>> {
    let errors_before = report.errors.len();
    let name = optional_name(map.get(key).filter(|node| !node.is_null()), report);
    if name.is_none() && report.errors.len() == errors_before {
        report.error(map, format!("missing field `{key}`"));
    }
    name
}

/// The name in a map whose only key is `pluginRef`.
pub(crate) fn plugin_ref<'a>(node: &'a Node, report: &mut Report) -> Option<Name<'a>> {
    map(Some(node), ["pluginRef"], report);
    required_name(node, "pluginRef", report)
}

/// Reports and removes each entry that has the name of an earlier one.
pub(crate) fn drop_repeats<'a, T>(
    entries: &mut Vec<T>,
    thing: &str,
    name_of: impl Fn(&T) -> &Name<'a>,
    report: &mut Report,
) {
    let mut lines = BTreeMap::new();
    entries.retain(|entry| {
        let name = name_of(entry);
        let Some(line) = lines.get(&name.text) else {
            lines.insert(name.text.clone(), name.node.position().line);
            return true;
        };
        let cause =
            format!("the {thing} on line {line} is also named {name}; give each its own `name`");
        report.error(name.node, cause);
        false
    });
}
