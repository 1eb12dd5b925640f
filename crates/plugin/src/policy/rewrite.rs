use schemars::JsonSchema;
use serde::Deserialize;

const MAX_WEIGHT: u32 = 1_000_000;

/// Rules that send requests for one model name to another.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct ModelRewrite {
    /// Its name in metrics.
    pub name: String,
    /// Of those that name a request's model, the first applies; else the first that has no `matches`.
    #[serde(default)]
    pub rules: Vec<Rule>,
}

/// Which models to rewrite, and to what.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct Rule {
    /// The models that it applies to. Without any it applies to all.
    #[serde(default)]
    matches: Vec<Match>,
    targets: Targets,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
struct Match {
    model: ModelMatch,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
struct ModelMatch {
    #[serde(default, rename = "type")]
    kind: Option<MatchKind>,
    /// The model's name in the request.
    value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
enum MatchKind {
    Exact,
}

/// One of these is drawn for each conversation, in proportion to its weight. If none has one, all are equal.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<Target>")]
struct Targets(Vec<(String, u64)>);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Target {
    /// The name to send to the model server.
    model_rewrite: String,
    /// Up to 1,000,000.
    weight: Option<u32>,
}

impl TryFrom<Vec<Target>> for Targets {
    type Error = String;

    fn try_from(targets: Vec<Target>) -> Result<Self, String> {
        if targets.is_empty() || targets.iter().any(|target| target.model_rewrite.is_empty()) {
            return Err("a rule needs a target, and each target a `modelRewrite`".into());
        }
        if targets.iter().any(|target| target.weight > Some(MAX_WEIGHT)) {
            return Err(format!("a weight must be at most {MAX_WEIGHT}"));
        }
        let is_weighted = targets.iter().any(|target| target.weight > Some(0));
        let weigh = |Target { model_rewrite, weight }| {
            (model_rewrite, if is_weighted { weight.unwrap_or(0).into() } else { 1 })
        };
        Ok(Self(targets.into_iter().map(weigh).collect()))
    }
}

impl Rule {
    /// The target that the `random` bits choose. A change of weights moves as few draws as it can.
    pub fn draw(&self, random: u64) -> &str {
        let total: u64 = self.targets().map(|(_, weight)| weight).sum();
        let mut lot = random.carrying_mul(total, 0).1;
        let drawn = self.targets().find(|&(_, weight)| {
            let is_drawn = lot < weight;
            lot = lot.saturating_sub(weight);
            is_drawn
        });
        drawn.map_or("", |(model, _)| model)
    }

    /// Each target with its weight. The weights add up to more than 0.
    pub fn targets(&self) -> impl Iterator<Item = (&str, u64)> {
        self.targets.0.iter().map(|(model, weight)| (model.as_str(), *weight))
    }

    pub(crate) fn models(&self) -> impl Iterator<Item = &str> {
        self.matches.iter().map(|it| it.model.value.as_str())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn rule(weights: &[Option<u32>]) -> serde_json::Result<Rule> {
        let target = |(name, weight)| json!({"modelRewrite": name, "weight": weight});
        let targets: Vec<Value> = ('a'..).zip(weights).map(target).collect();
        serde_json::from_value(json!({"targets": targets}))
    }

    fn draws(weights: &[Option<u32>]) -> String {
        let rule = rule(weights).unwrap();
        (0..6).map(|random| rule.draw((2 * random + 1) * (u64::MAX / 12))).collect()
    }

    #[test]
    fn targets_are_drawn_by_weight() {
        assert_eq!(draws(&[Some(1), Some(2)]), "aabbbb");
        assert_eq!(draws(&[None, Some(1), Some(0), Some(1)]), "bbbddd");
        assert_eq!(draws(&[None, None, Some(0)]), "aabbcc");
    }

    #[test]
    fn a_rule_that_cannot_be_drawn_from_is_refused() {
        assert!(rule(&[]).unwrap_err().to_string().contains("needs a target"));
        assert!(rule(&[Some(MAX_WEIGHT + 1)]).unwrap_err().to_string().contains("at most"));
    }
}
