//! Reads and moves the values of a profile. A path is keys with dots between them.

use serde::de::IgnoredAny;
use warmlane_yaml::Node;

use crate::problem::Report;

/// Moves the value at `old` to `new`, with a warning.
pub(super) fn rename(map: &mut Node, old: &str, new: &str, report: &mut Report) -> Option<()> {
    let value = take_unless_replaced(map, old, new, report)?;
    report.warn(&value, format!("this is the old spelling of `{new}`"));
    put(map, new, value)
}

/// Removes the value at `old`, and returns it unless `new` is set too.
pub(super) fn take_unless_replaced(
    map: &mut Node,
    old: &str,
    new: &str,
    report: &mut Report,
) -> Option<Node> {
    let value = take(map, old)?;
    if get(map, new).is_some() {
        report.warn(&value, format!("this has no effect, since `{new}` replaces it"));
        return None;
    }
    Some(value)
}

/// Removes the value at `path`, and returns it if it is set.
pub(super) fn take(map: &mut Node, path: &str) -> Option<Node> {
    match path.split_once('.') {
        Some((key, rest)) => take(existing(map, key)?, rest),
        None => map.remove(path).filter(is_set),
    }
}

pub(super) fn put(map: &mut Node, path: &str, value: Node) -> Option<()> {
    *path.split('.').try_fold(map, Node::entry)? = value;
    Some(())
}

/// The value at `path`, if it is set.
pub(super) fn get<'a>(map: &'a Node, path: &str) -> Option<&'a Node> {
    path.split('.').try_fold(map, Node::get).filter(|value| is_set(value))
}

/// As upstream, null, an empty list and an empty text all count as absent.
fn is_set(value: &Node) -> bool {
    value.deserialize::<[IgnoredAny; 0]>().is_err() && value.deserialize() != Ok(String::new())
}

pub(super) fn text(map: &Node, path: &str) -> Option<String> {
    get(map, path)?.deserialize().ok()
}

pub(super) fn existing<'a>(map: &'a mut Node, key: &str) -> Option<&'a mut Node> {
    map.get(key)?;
    map.entry(key)
}

/// The name of an item of `plugins`.
pub(super) fn name(plugin: &Node) -> Option<String> {
    text(plugin, "name").or_else(|| text(plugin, "type"))
}

pub(super) fn of_type<'a>(
    plugins: &'a mut Node,
    type_name: &str,
) -> impl Iterator<Item = &'a mut Node> {
    let plugins = plugins.items_mut().iter_mut();
    plugins.filter(move |plugin| text(plugin, "type").is_some_and(|it| it == type_name))
}
