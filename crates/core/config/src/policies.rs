//! Priorities and model rewrites, for those who have no cluster to keep them in.

use serde::de::DeserializeOwned;
use warmlane_plugin::runtime::Policies;
use warmlane_yaml::Node;

use crate::fields::{drop_repeats, list, required_name};
use crate::problem::Report;

pub(crate) fn read(
    objectives: Option<&Node>,
    rewrites: Option<&Node>,
    report: &mut Report,
) -> Policies {
    let objectives = named_items(objectives, "objective", report);
    Policies::new(objectives, named_items(rewrites, "rewrite", report))
}

fn named_items<T: DeserializeOwned>(
    node: Option<&Node>,
    thing: &str,
    report: &mut Report,
) -> Vec<T> {
    let mut items = list(node, report, |node, report| {
        let item = report.ok(node.deserialize())?;
        Some((required_name(node, "name", report)?, item))
    });
    drop_repeats(&mut items, thing, |(name, _)| name, report);
    items.into_iter().map(|(_, item)| item).collect()
}
