use warmlane_plugin::{
    Candidate, Error, Filter, InferenceRequest, InvalidParameter, Plugin, RequestState, Setup,
    config, register,
};

use crate::attribute;

register!("endpoint-attribute-filter", AttributeFilter: Filter);

struct AttributeFilter {
    key: String,
    threshold: Threshold,
    keeps_unknown: bool,
    falls_back: bool,
}

/// Keeps the endpoints for which a scraped number passes a threshold.
#[config]
struct Config {
    /// The number: an `attributeKey` of `core-metrics-extractor`, or `GPUUtilization`.
    attribute: String,
    /// The extractor that reads it, such as `dcgm-extractor`. If unset it is `core-metrics-extractor`.
    producer: Option<String>,
    /// What becomes of an endpoint whose number is missing or stale.
    #[default(OnMissing::Pass)]
    on_missing: OnMissing,
    /// Keeps all endpoints if none passes.
    #[default(false)]
    fallback_on_empty: bool,
    /// The test.
    algorithm: Algorithm,
}

#[config]
#[derive(PartialEq, Eq)]
#[serde(rename_all = "PascalCase")]
enum OnMissing {
    /// It is kept.
    #[serde(alias = "")]
    Pass,
    /// It is dropped.
    Fail,
}

#[config]
struct Algorithm {
    /// The kind of test.
    #[serde(rename = "type")]
    kind: Kind,
    /// An endpoint passes if `number operator value` holds.
    threshold: Threshold,
}

#[config]
enum Kind {
    Threshold,
}

#[config]
struct Threshold {
    /// How the number is compared.
    operator: Operator,
    /// What it is compared with.
    #[default(0.0)]
    value: f64,
}

#[config]
#[serde(rename_all = "PascalCase")]
enum Operator {
    LessThan,
    LessThanOrEqual,
    GreaterThan,
    GreaterThanOrEqual,
    Equal,
    NotEqual,
}

impl Plugin for AttributeFilter {
    type Config = Config;

    fn build(config: Config, _: &mut Setup<'_>) -> Result<Self, Error> {
        let Algorithm { kind: Kind::Threshold, threshold } = config.algorithm;
        let is_number = !threshold.value.is_nan();
        InvalidParameter::check("algorithm.threshold.value", is_number, "must be a number")?;
        Ok(Self {
            key: attribute::key("attribute", &config.attribute, config.producer.as_deref())?,
            threshold,
            keeps_unknown: config.on_missing == OnMissing::Pass,
            falls_back: config.fallback_on_empty,
        })
    }
}

impl Filter for AttributeFilter {
    fn filter(&self, _: &InferenceRequest, _: &RequestState, candidates: &mut Vec<Candidate<'_>>) {
        // A scrape may land at any time, so each number is read once.
        let passes = |candidate: &Candidate<'_>| {
            let number = candidate.custom_gauge(&self.key);
            number.map_or(self.keeps_unknown, |number| self.threshold.is_passed_by(number))
        };
        let kept: Vec<_> = candidates.iter().copied().filter(passes).collect();
        if !(kept.is_empty() && self.falls_back) {
            *candidates = kept;
        }
    }
}

impl Threshold {
    fn is_passed_by(&self, number: f64) -> bool {
        number.partial_cmp(&self.value).is_some_and(|order| match self.operator {
            Operator::LessThan => order.is_lt(),
            Operator::LessThanOrEqual => order.is_le(),
            Operator::GreaterThan => order.is_gt(),
            Operator::GreaterThanOrEqual => order.is_ge(),
            Operator::Equal => order.is_eq(),
            Operator::NotEqual => order.is_ne(),
        })
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, candidates, request};

    use super::*;

    const TYPE: &str = "endpoint-attribute-filter";

    fn pod(heat: f64) -> Pod {
        Pod::new("pod").metrics(|metrics| metrics.custom = [("heat/probe".into(), heat)].into())
    }

    fn harness(operator: &str, more: &str) -> Harness {
        let test = format!("{{type: threshold, threshold: {{operator: {operator}, value: 2}}}}");
        Harness::new(TYPE, &format!("attribute: heat\nproducer: probe\nalgorithm: {test}\n{more}"))
    }

    #[test]
    fn each_operator_compares_the_number_with_the_value() {
        for (operator, kept) in [
            ("LessThan", &[0][..]),
            ("LessThanOrEqual", &[0, 1]),
            ("GreaterThan", &[2]),
            ("GreaterThanOrEqual", &[1, 2]),
            ("Equal", &[1]),
            ("NotEqual", &[0, 2]),
        ] {
            assert_eq!(harness(operator, "").filter(&request(), &[1.0, 2.0, 3.0].map(pod)), kept);
        }
    }

    #[test]
    fn an_unknown_number_passes_unless_told_to_fail() {
        let pods = [Pod::new("silent"), pod(f64::NAN), pod(3.0)];
        let kept = |more| harness("LessThan", more).filter(&request(), &pods);
        assert_eq!(kept("onMissing: ''"), [0, 1]);
        assert_eq!(kept("onMissing: Fail"), [0; 0]);
        assert_eq!(kept("onMissing: Fail\nfallbackOnEmpty: true"), [0, 1, 2]);
    }

    #[test]
    fn a_stale_number_is_unknown() {
        let pods = [pod(1.0), pod(1.0)];
        let mut pods = candidates(&pods);
        pods[0] = pods[0].with_stale(true);
        let filter = harness("LessThan", "onMissing: Fail").role::<dyn Filter>();
        filter.filter(&request(), &RequestState::default(), &mut pods);
        assert_eq!(pods.iter().map(Candidate::index).collect::<Vec<_>>(), [1]);
    }

    #[test]
    fn needs_an_attribute() {
        let parameters =
            "{attribute: '', algorithm: {type: threshold, threshold: {operator: Equal}}}";
        assert_eq!(Harness::refusal(TYPE, parameters), "attribute: must not be empty");
    }
}
