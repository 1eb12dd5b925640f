//! Checks the keys of every map, applies merge keys and gives each value its path.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use crate::error::Error;
use crate::node::{Entry, Node, Path, Value};

const MERGE_KEY: &str = "<<";

/// Resolves `node`, which is at `path`, and all within it.
pub(crate) fn resolve(node: &mut Node, path: Path) -> Result<(), Error> {
    node.path = path;
    match &mut node.value {
        Value::Null | Value::Scalar(..) => {}
        Value::List(items) => {
            let parent = Arc::new(node.path.clone());
            for (index, item) in items.iter_mut().enumerate() {
                resolve(item, Path::Index(parent.clone(), index))?;
            }
        }
        Value::Map(entries) => {
            let parent = Arc::new(node.path.clone());
            *entries = merged(mem::take(entries), &parent)?;
            for Entry { key, value } in entries {
                resolve(value, key.path.clone())?;
            }
        }
    }
    Ok(())
}

/// A map's own entries, then those that it merges in and does not have.
fn merged(mut entries: Vec<Entry>, parent: &Arc<Path>) -> Result<Vec<Entry>, Error> {
    check_keys(&mut entries, parent)?;
    let (merges, mut entries): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|entry| entry.name() == MERGE_KEY);
    for Entry { key, value } in merges {
        let sources = match value.value {
            Value::List(sources) => sources,
            _ => vec![value],
        };
        let mut names: BTreeSet<_> = entries.iter().map(|entry| entry.name().to_owned()).collect();
        for source in sources {
            let Value::Map(source) = source.value else {
                return Err(key.error("a merge key takes a map or a list of maps"));
            };
            let offered = merged(source, parent)?;
            entries.extend(offered.into_iter().filter(|new| names.insert(new.name().to_owned())));
        }
    }
    Ok(entries)
}

fn check_keys(entries: &mut [Entry], parent: &Arc<Path>) -> Result<(), Error> {
    let mut lines = BTreeMap::new();
    for Entry { key, .. } in entries {
        let Value::Scalar(name, _) = &key.value else {
            key.path = Path::clone(parent);
            return Err(key.error("a key must be text; is this a template that was not rendered?"));
        };
        key.path = Path::Key(parent.clone(), name.clone());
        if let Some(line) = lines.insert(name.clone(), key.position.line) {
            return Err(key.error(format!("duplicate key; it is also on line {line}")));
        }
    }
    Ok(())
}
