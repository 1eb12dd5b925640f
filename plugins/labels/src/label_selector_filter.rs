use warmlane_plugin::{
    Candidate, Endpoint, Error, Filter, InferenceRequest, InvalidParameter, Labels, Plugin,
    RequestState, Setup, config, register,
};

use crate::syntax;

register!("label-selector-filter", LabelSelectorFilter: Filter);

struct LabelSelectorFilter {
    requirements: Vec<Requirement>,
}

/// Keeps the endpoints that match a Kubernetes label selector. An empty selector keeps all.
#[config]
struct Config {
    /// Labels that an endpoint must have, each with exactly this value.
    #[default]
    match_labels: Labels,
    /// Further requirements, all of which it must meet.
    #[default]
    match_expressions: Vec<Requirement>,
}

/// A condition on one label.
#[config]
struct Requirement {
    /// The label's key.
    key: String,
    /// How the label is tested.
    operator: Operator,
    /// At least one value for `In` and `NotIn`, and none for the other operators.
    #[default]
    values: Vec<String>,
}

#[config]
#[derive(Clone, Copy, Debug)]
#[serde(rename_all = "PascalCase")]
enum Operator {
    /// The label has one of the values.
    In,
    /// The label is absent, or has none of the values.
    NotIn,
    /// The label is present.
    Exists,
    /// The label is absent.
    DoesNotExist,
}

impl Plugin for LabelSelectorFilter {
    type Config = Config;

    fn build(config: Config, _: &mut Setup<'_>) -> Result<Self, Error> {
        let mut requirements = Vec::new();
        for (key, value) in config.match_labels {
            let requirement = Requirement { key, operator: Operator::In, values: vec![value] };
            requirement.check().map_err(|cause| InvalidParameter::new("matchLabels", cause))?;
            requirements.push(requirement);
        }
        for requirement in config.match_expressions {
            requirement
                .check()
                .map_err(|cause| InvalidParameter::new("matchExpressions", cause))?;
            requirements.push(requirement);
        }
        Ok(Self { requirements })
    }
}

impl Filter for LabelSelectorFilter {
    fn filter(&self, _: &InferenceRequest, _: &RequestState, candidates: &mut Vec<Candidate<'_>>) {
        candidates.retain(|candidate| {
            self.requirements.iter().all(|requirement| requirement.is_met_by(candidate.endpoint()))
        });
    }
}

impl Requirement {
    fn check(&self) -> Result<(), String> {
        let Self { key, operator, values } = self;
        syntax::check_key(key)?;
        match operator {
            Operator::In | Operator::NotIn if values.is_empty() => {
                Err(format!("{operator:?} on {key:?} needs at least one value"))
            }
            Operator::Exists | Operator::DoesNotExist if !values.is_empty() => {
                Err(format!("{operator:?} on {key:?} takes no values"))
            }
            _ => values.iter().try_for_each(|value| syntax::check_value(value)),
        }
    }

    fn is_met_by(&self, endpoint: &Endpoint) -> bool {
        let label = endpoint.label(&self.key);
        let is_listed = label.is_some_and(|label| self.values.iter().any(|value| value == label));
        match self.operator {
            Operator::In => is_listed,
            Operator::NotIn => !is_listed,
            Operator::Exists => label.is_some(),
            Operator::DoesNotExist => label.is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    const TYPE: &str = "label-selector-filter";

    fn filter(parameters: &str) -> Vec<usize> {
        let pods = [
            Pod::new("a").label("gpu", "h100").label("zone", "west"),
            Pod::new("b").label("gpu", "a100").label("zone", "west"),
            Pod::new("c").label("gpu", ""),
            Pod::new("d"),
        ];
        Harness::new(TYPE, parameters).filter(&request(), &pods)
    }

    fn expression(fields: &str) -> String {
        format!("matchExpressions: [{{{fields}}}]")
    }

    #[test]
    fn an_empty_selector_keeps_all() {
        assert_eq!(filter(""), [0, 1, 2, 3]);
    }

    #[test]
    fn labels_match_exactly() {
        assert_eq!(filter("matchLabels: {zone: west}"), [0, 1]);
        assert_eq!(filter("matchLabels: {gpu: ''}"), [2]);
        assert_eq!(filter("matchLabels: {zone: West}"), [0; 0]);
    }

    #[test]
    fn operators_mean_what_they_do_in_kubernetes() {
        assert_eq!(filter(&expression("key: gpu, operator: In, values: [a100, h100]")), [0, 1]);
        assert_eq!(filter(&expression("key: gpu, operator: NotIn, values: [a100]")), [0, 2, 3]);
        assert_eq!(filter(&expression("key: gpu, operator: Exists")), [0, 1, 2]);
        assert_eq!(filter(&expression("key: gpu, operator: DoesNotExist")), [3]);
    }

    #[test]
    fn every_requirement_must_be_met() {
        let not_h100 = expression("key: gpu, operator: NotIn, values: [h100]");
        assert_eq!(filter(&format!("matchLabels: {{zone: west}}\n{not_h100}")), [1]);
    }

    #[test]
    fn refuses_what_kubernetes_refuses() {
        for (parameters, cause) in [
            ("matchLabels: {'a b': c}".into(), r#"matchLabels: "a b" is not a label key"#),
            ("matchLabels: {a: b/c}".into(), r#"matchLabels: "b/c" is not a label value"#),
            (
                expression("key: gpu, operator: In"),
                r#"matchExpressions: In on "gpu" needs at least one value"#,
            ),
            (
                expression("key: gpu, operator: Exists, values: [a]"),
                r#"matchExpressions: Exists on "gpu" takes no values"#,
            ),
            (expression("key: gpu, operator: Gt, values: ['1']"), "Gt"),
            (expression("operator: Exists"), "`key`"),
        ] {
            let refusal = Harness::refusal(TYPE, &parameters);
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
