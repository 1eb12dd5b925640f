use warmlane_plugin::{
    Candidate, Error, InferenceRequest, InvalidParameter, Plugin, RequestState, Scorer, Setup,
    config, register,
};

use crate::attribute;

register!("endpoint-attribute-scorer", AttributeScorer: Scorer);

struct AttributeScorer {
    key: String,
    direction: Direction,
    fixed_range: Option<Range>,
}

/// Scores endpoints by where a scraped number lies in a range: 1 at its better end, and 0 at the other.
///
/// An endpoint whose number is missing or stale gets the mean score of the candidates whose number
/// is known, or 0.5 if there are none.
#[config]
struct Config {
    /// The number: an `attributeKey` of `core-metrics-extractor`, or `GPUUtilization`.
    attribute_key: String,
    /// The extractor that reads it, such as `dcgm-extractor`. If unset it is `core-metrics-extractor`.
    producer: Option<String>,
    /// How the number becomes a score.
    algorithm: Algorithm,
}

#[config]
struct Algorithm {
    /// Which end of the range is better.
    #[serde(rename = "type")]
    direction: Direction,
    /// The range. It is adaptive unless a fixed one is set.
    #[default]
    normalization: Normalization,
}

#[config]
enum Direction {
    #[serde(rename = "linear_lower_is_better")]
    Lower,
    #[serde(rename = "linear_higher_is_better")]
    Higher,
}

#[config]
struct Normalization {
    /// A number outside this range counts as its nearer end.
    fixed_range: Option<Range>,
    /// From the least to the most among the candidates. If those are equal, all score 1.
    adaptive_range: Option<AdaptiveRange>,
}

#[config]
#[derive(Clone, Copy)]
struct Range {
    /// The lower end.
    #[default(0.0)]
    min: f64,
    /// The upper end.
    #[default(0.0)]
    max: f64,
}

#[config]
struct AdaptiveRange {}

impl Plugin for AttributeScorer {
    type Config = Config;

    fn build(config: Config, _: &mut Setup<'_>) -> Result<Self, Error> {
        let Algorithm { direction, normalization } = config.algorithm;
        let Normalization { fixed_range, adaptive_range } = normalization;
        InvalidParameter::check(
            "algorithm.normalization",
            fixed_range.is_none() || adaptive_range.is_none(),
            "takes fixedRange or adaptiveRange, not both",
        )?;
        InvalidParameter::check(
            "algorithm.normalization.fixedRange",
            fixed_range.is_none_or(|Range { min, max }| min < max && (max - min).is_finite()),
            "min must be less than max, and both finite",
        )?;
        let key =
            attribute::key("attributeKey", &config.attribute_key, config.producer.as_deref())?;
        Ok(Self { key, direction, fixed_range })
    }
}

impl Scorer for AttributeScorer {
    fn score(
        &self,
        _: &InferenceRequest,
        _: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        let numbers: Vec<_> = candidates.iter().map(|it| it.custom_gauge(&self.key)).collect();
        let known = || numbers.iter().flatten().copied();
        let range = self.fixed_range.unwrap_or_else(|| Range {
            min: known().fold(f64::INFINITY, f64::min),
            max: known().fold(f64::NEG_INFINITY, f64::max),
        });
        let score_of = |number| self.score_in(range, number);
        let typical = match known().count() {
            0 => 0.5,
            count => known().map(score_of).sum::<f64>() / count as f64,
        };
        for (number, score) in numbers.iter().zip(scores) {
            *score = number.map_or(typical, score_of);
        }
    }
}

impl AttributeScorer {
    fn score_in(&self, Range { min, max }: Range, number: f64) -> f64 {
        if min >= max {
            return 1.0;
        }
        let height = ((number - min) / (max - min)).clamp(0.0, 1.0);
        match self.direction {
            Direction::Lower => 1.0 - height,
            Direction::Higher => height,
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    const TYPE: &str = "endpoint-attribute-scorer";
    const UNKNOWN: f64 = f64::NAN;

    fn parameters(better: &str, range: &str) -> String {
        let algorithm = format!("type: linear_{better}_is_better, normalization: {{{range}}}");
        format!("{{attributeKey: heat, algorithm: {{{algorithm}}}}}")
    }

    fn score(better: &str, range: &str, numbers: &[f64]) -> Vec<f64> {
        let pod = |&heat| Pod::new("pod").metrics(|it| it.custom = [("heat".into(), heat)].into());
        let pods: Vec<_> = numbers.iter().map(pod).collect();
        Harness::new(TYPE, &parameters(better, range)).score(&request(), &pods)
    }

    #[test]
    fn a_fixed_range_clamps() {
        let range = "fixedRange: {min: 2, max: 6}";
        assert_eq!(score("higher", range, &[0.0, 3.0, 9.0]), [0.0, 0.25, 1.0]);
        assert_eq!(score("lower", range, &[0.0, 3.0, 9.0]), [1.0, 0.75, 0.0]);
    }

    #[test]
    fn an_adaptive_range_spans_the_candidates() {
        assert_eq!(score("lower", "adaptiveRange: {}", &[10.0, 20.0, 50.0]), [1.0, 0.75, 0.0]);
        assert_eq!(score("higher", "", &[7.0, 7.0]), [1.0, 1.0]);
    }

    #[test]
    fn an_unknown_number_scores_as_the_mean_of_the_known() {
        assert_eq!(score("lower", "fixedRange: {max: 4}", &[2.0, UNKNOWN, 4.0]), [0.5, 0.25, 0.0]);
        assert_eq!(score("lower", "", &[UNKNOWN, UNKNOWN]), [0.5, 0.5]);
    }

    #[test]
    fn refuses_a_range_that_is_empty_or_of_both_kinds() {
        let refusal = |range| Harness::refusal(TYPE, &parameters("lower", range));
        assert!(refusal("fixedRange: {}").contains("min must be less than max"));
        assert!(refusal("fixedRange: {max: 1}, adaptiveRange: {}").contains("not both"));
    }
}
