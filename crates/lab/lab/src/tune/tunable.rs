//! The numbers of a profile, and which of them are worth searching.

use fastrand::Rng;
use serde_json::Value as Schema;
use warmlane_plugin::runtime::{Pipeline, Registration};
use warmlane_yaml::Node;

use crate::table::rounded;

/// One step in this many switches a number off, which no factor would.
const STEPS_TO_A_ZERO: u8 = 10;

/// One number of a profile, written there or not.
#[derive(Clone, Debug)]
pub(super) struct Tunable {
    /// As in `queue-scorer.weight`.
    pub(super) name: String,
    pub(super) path: Vec<Step>,
    pub(super) start: f64,
    is_whole: bool,
    /// Whether it is searched without being named in full.
    pub(super) is_usual: bool,
}

/// Part of the way from the root of a document to a value.
#[derive(Clone, Debug)]
pub(super) enum Step {
    Key(String),
    Item(usize),
}

impl Tunable {
    /// The weights and then the parameters of `document`, which loads as `pipeline`.
    pub(super) fn all(document: &Node, pipeline: &Pipeline) -> Vec<Self> {
        let mut tunables = weights(document, pipeline);
        let registrations = Registration::all();
        for (index, entry) in items(document, "plugins") {
            let (type_name, name) = (text(entry, "type"), plugin_name(entry));
            let Some(registration) = registrations.iter().find(|it| it.type_name() == type_name)
            else {
                continue;
            };
            let path = vec![key("plugins"), Step::Item(index), key("parameters")];
            let place = Place {
                part: Part::of(&name, pipeline),
                name,
                path,
                node: entry.get("parameters"),
            };
            place.collect(registration.schema().as_value(), &mut tunables);
        }
        tunables
    }

    /// A value near `value`: at most `max_factor` times more or less, and of the same sign.
    pub(super) fn step(&self, value: f64, max_factor: f64, rng: &mut Rng) -> f64 {
        if value != 0.0 && rng.u8(..STEPS_TO_A_ZERO) == 0 {
            return 0.0;
        }
        let scale = [value, self.start].into_iter().find(|&scale| scale != 0.0).unwrap_or(1.0);
        let next = rounded(scale * max_factor.powf(2.0 * rng.f64() - 1.0));
        if self.is_whole { next.round() } else { next }
    }
}

fn weights(document: &Node, pipeline: &Pipeline) -> Vec<Tunable> {
    let mut tunables = Vec::new();
    for ((index, entry), profile) in items(document, "schedulingProfiles").zip(&pipeline.profiles) {
        for (member, node) in items(entry, "plugins") {
            let plugin = text(node, "pluginRef");
            if profile.scorers.iter().all(|(scorer, _)| *scorer.name != plugin) {
                continue;
            }
            let which = if pipeline.profiles.len() > 1 {
                format!(".{}", profile.name)
            } else {
                String::new()
            };
            tunables.push(Tunable {
                name: format!("{plugin}.weight{which}"),
                path: vec![
                    key("schedulingProfiles"),
                    Step::Item(index),
                    key("plugins"),
                    Step::Item(member),
                    key("weight"),
                ],
                start: node
                    .get("weight")
                    .and_then(|weight| weight.deserialize().ok())
                    .unwrap_or(1.0),
                is_whole: false,
                // A lone scorer has nothing to be weighed against.
                is_usual: profile.scorers.len() > 1,
            });
        }
    }
    tunables
}

/// What a plugin has to do with the pick.
#[derive(Clone, Copy)]
enum Part {
    /// A scorer or a filter.
    Judges,
    /// A producer, a picker or the handler.
    Assists,
    Nothing,
}

impl Part {
    fn of(plugin: &str, pipeline: &Pipeline) -> Self {
        let profiles = || pipeline.profiles.iter();
        let scorers =
            profiles().flat_map(|profile| &profile.scorers).map(|(scorer, _)| &scorer.name);
        let filters = profiles().flat_map(|profile| &profile.filters).map(|filter| &filter.name);
        let producers = pipeline.producers.iter().map(|producer| &producer.name);
        let pickers = profiles().map(|profile| &profile.picker.name);
        if scorers.chain(filters).any(|name| **name == *plugin) {
            Self::Judges
        } else if producers
            .chain(pickers)
            .chain([&pipeline.handler.name])
            .any(|name| **name == *plugin)
        {
            Self::Assists
        } else {
            Self::Nothing
        }
    }
}

/// A plugin's parameters, or a value within them.
struct Place<'a> {
    part: Part,
    name: String,
    path: Vec<Step>,
    /// What is written there.
    node: Option<&'a Node>,
}

impl Place<'_> {
    fn collect(self, schema: &Schema, tunables: &mut Vec<Tunable>) {
        for (property, schema) in schema["properties"].as_object().into_iter().flatten() {
            let (name, path) =
                (format!("{}.{property}", self.name), [&self.path[..], &[key(property)]].concat());
            let node = self.node.and_then(|node| node.get(property));
            Place { part: self.part, name, path, node }.collect(schema, tunables);
        }
        tunables.extend(self.into_tunable(schema));
    }

    fn into_tunable(self, schema: &Schema) -> Option<Tunable> {
        // An optional value has a list of types.
        let has_type = |name: &str| schema["type"] == name || schema["type"][0] == name;
        let is_whole = has_type("integer");
        if !is_whole && !has_type("number") {
            return None;
        }
        let written: Option<f64> = self.node.and_then(|node| node.deserialize().ok());
        let start = written.or(schema["default"].as_f64()).filter(|start| start.is_finite())?;
        // A `usize` or `isize` counts things in memory and a `u16` is a port. In a plugin that only
        // assists, any whole number is a size or a limit: a fact of the fleet, which tuning must not change.
        let is_size = ["uint", "int", "uint16"].iter().any(|format| schema["format"] == *format);
        let is_usual = match self.part {
            Part::Judges => !is_size,
            Part::Assists => written.is_some() && !is_whole,
            Part::Nothing => false,
        };
        Some(Tunable { name: self.name, path: self.path, start, is_whole, is_usual })
    }
}

/// What an item of `plugins` is called: its name, or else its type.
pub(super) fn plugin_name(entry: &Node) -> String {
    Some(text(entry, "name")).filter(|name| !name.is_empty()).unwrap_or_else(|| text(entry, "type"))
}

pub(super) fn items<'a>(
    node: &'a Node,
    key: &str,
) -> impl Iterator<Item = (usize, &'a Node)> + use<'a> {
    node.get(key).map(Node::items).unwrap_or_default().iter().enumerate()
}

fn text(node: &Node, key: &str) -> String {
    node.get(key).and_then(|value| value.deserialize().ok()).unwrap_or_default()
}

fn key(name: &str) -> Step {
    Step::Key(name.to_owned())
}
