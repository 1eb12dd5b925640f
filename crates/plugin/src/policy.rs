//! Request priorities and model rewrites.
//!
//! They come from a cluster's `InferenceObjective` and `InferenceModelRewrite` objects, or from a
//! profile, which spells them the same way.

mod rewrite;

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

pub use rewrite::{ModelRewrite, Rule};

/// A priority that requests ask for by name, in the header `x-llm-d-inference-objective`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct Objective {
    /// The header's value.
    pub name: String,
    /// Higher is more important. A request that names no objective has 0.
    #[serde(default)]
    pub priority: i32,
}

/// Objectives and rewrites, ready to be looked up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policies {
    priorities: BTreeMap<String, i32>,
    exact: BTreeMap<String, Rewriting>,
    catch_all: Option<Rewriting>,
}

/// The rule that applies to a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rewriting {
    /// The name of the rewrite that has the rule.
    pub name: Arc<str>,
    /// The rule.
    pub rule: Arc<Rule>,
}

impl Policies {
    /// Where two of `objectives` have one name, or two of `rewrites` match one model, the first wins.
    pub fn new(objectives: Vec<Objective>, rewrites: Vec<ModelRewrite>) -> Self {
        let mut policies = Self::default();
        for Objective { name, priority } in objectives {
            policies.priorities.entry(name).or_insert(priority);
        }
        for ModelRewrite { name, rules } in rewrites {
            let name = Arc::<str>::from(name);
            for rule in rules {
                let rewriting = Rewriting { name: name.clone(), rule: Arc::new(rule) };
                for model in rewriting.rule.models() {
                    policies.exact.entry(model.to_owned()).or_insert_with(|| rewriting.clone());
                }
                if rewriting.rule.models().next().is_none() {
                    policies.catch_all.get_or_insert(rewriting);
                }
            }
        }
        policies
    }

    /// The priority of `objective`, by these policies or else by `fallback`.
    pub fn priority(&self, fallback: &Self, objective: &str) -> Option<i32> {
        self.priorities.get(objective).or_else(|| fallback.priorities.get(objective)).copied()
    }

    /// The priority of each objective.
    pub fn priorities(&self) -> impl Iterator<Item = i32> {
        self.priorities.values().copied()
    }

    /// The rule for `model`, by these policies or else by `fallback`. One that names the model beats
    /// one that matches all.
    pub fn rewriting<'a>(&'a self, fallback: &'a Self, model: &str) -> Option<&'a Rewriting> {
        let exact = self.exact.get(model).or_else(|| fallback.exact.get(model));
        exact.or(self.catch_all.as_ref()).or(fallback.catch_all.as_ref())
    }

    /// Whether a rule names `model`.
    pub fn names(&self, model: &str) -> bool {
        self.exact.contains_key(model)
    }

    /// Each objective's name and priority.
    pub fn objectives(&self) -> impl Iterator<Item = (&str, i32)> {
        self.priorities.iter().map(|(name, &priority)| (name.as_str(), priority))
    }

    /// Each model that a rule names, with its rule, and then the rule for all others.
    pub fn rewritings(&self) -> impl Iterator<Item = (Option<&str>, &Rewriting)> {
        let exact = self.exact.iter().map(|(model, rewriting)| (Some(model.as_str()), rewriting));
        exact.chain(self.catch_all.iter().map(|rewriting| (None, rewriting)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A rewrite whose rules each send a model, or all for `*`, to a target.
    fn rewrite(name: &str, rules: &[(&str, &str)]) -> ModelRewrite {
        let rule = |&(model, target): &(&str, &str)| {
            let matches =
                Vec::from_iter((model != "*").then(|| json!({"model": {"value": model}})));
            json!({"matches": matches, "targets": [{"modelRewrite": target}]})
        };
        let rules: Vec<_> = rules.iter().map(rule).collect();
        serde_json::from_value(json!({"name": name, "rules": rules})).unwrap()
    }

    #[test]
    fn exact_beats_catch_all_and_then_the_earlier_wins() {
        let cluster = Policies::new(
            Vec::new(),
            vec![
                rewrite("old", &[("*", "1"), ("a", "2"), ("a", "3")]),
                rewrite("new", &[("*", "4"), ("a", "5"), ("b", "6")]),
            ],
        );
        let profile =
            Policies::new(Vec::new(), vec![rewrite("file", &[("b", "7"), ("c", "8"), ("*", "9")])]);
        let target = |model| cluster.rewriting(&profile, model).unwrap().rule.draw(0);
        assert_eq!(["a", "b", "c", "d"].map(target), ["2", "6", "8", "1"]);
        assert_eq!(Policies::default().rewriting(&Policies::default(), "a"), None);
    }
}
