//! A label selector as an object's spec has it. It is applied here, not by the API server.

use serde::Deserialize;
use warmlane_plugin::Labels;

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LabelSelector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

#[derive(Debug, Deserialize, PartialEq)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Debug, Deserialize, PartialEq)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    pub(crate) fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.is_met_by(labels))
    }
}

impl Requirement {
    fn is_met_by(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let is_listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator {
            Operator::In => is_listed,
            Operator::NotIn => !is_listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_operator_has_the_meaning_that_kubernetes_gives_it() {
        let labels = Labels::from([("tier".into(), "gold".into())]);
        let matches = |key: &str, operator: &str| {
            let requirement = json!({"key": key, "operator": operator, "values": ["gold"]});
            let selector = LabelSelector::deserialize(json!({"matchExpressions": [requirement]}));
            selector.unwrap().matches(&labels)
        };
        let operators = ["In", "NotIn", "Exists", "DoesNotExist"];
        assert_eq!(operators.map(|it| matches("tier", it)), [true, false, true, false]);
        assert_eq!(operators.map(|it| matches("zone", it)), [false, true, false, true]);
    }
}
