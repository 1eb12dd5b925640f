use std::ops::RangeInclusive;

use warmlane_plugin::{
    Candidate, Error, Filter, InferenceRequest, InvalidParameter, Plugin, RequestState, Scorer,
    Setup, config, register,
};

use crate::syntax;

register!("context-length-aware", ContextLengthAware: Scorer + Filter);

/// Prefers the endpoints that are labelled for prompts of this length.
///
/// For n estimated tokens and a range of width W, the score within the range is 0.3 + 0.7 × (0.7 /
/// (1 + W / 10000) + 0.3 × (max − n) / W), or 1 if W is 0. At a distance d outside it, the score is
/// 0.3 / (1 + d / 1000). An endpoint without the label scores 0.5, and one with a bad label 0.
#[config]
struct ContextLengthAware {
    /// The label whose value is a range of tokens, such as `0-2048`.
    #[default("llm-d.ai/context-length-range")]
    label: String,
    /// Whether to also drop the labelled endpoints whose range does not hold the prompt.
    #[default(false)]
    enable_filtering: bool,
}

impl Plugin for ContextLengthAware {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        syntax::check_key(&config.label).map_err(|cause| InvalidParameter::new("label", cause))?;
        Ok(config)
    }
}

impl Filter for ContextLengthAware {
    fn filter(
        &self,
        request: &InferenceRequest,
        _: &RequestState,
        candidates: &mut Vec<Candidate<'_>>,
    ) {
        let fits = |label| range(label).is_some_and(|it| it.contains(&request.prompt.tokens()));
        if self.enable_filtering {
            candidates.retain(|candidate| candidate.endpoint().label(&self.label).is_none_or(fits));
        }
    }
}

impl Scorer for ContextLengthAware {
    fn score(
        &self,
        request: &InferenceRequest,
        _: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        for (candidate, score) in candidates.iter().zip(scores) {
            *score = match candidate.endpoint().label(&self.label).map(range) {
                Some(Some(range)) => fit(request.prompt.tokens(), range),
                Some(None) => 0.0,
                None => 0.5,
            };
        }
    }
}

fn range(label: &str) -> Option<RangeInclusive<u64>> {
    let (min, max) = label.split_once('-')?;
    Some(min.trim().parse().ok()?..=max.trim().parse().ok()?).filter(|range| !range.is_empty())
}

fn fit(tokens: u64, range: RangeInclusive<u64>) -> f64 {
    let (min, max) = range.into_inner();
    let distance = tokens.abs_diff(tokens.clamp(min, max));
    if distance > 0 {
        return 0.3 / (1.0 + distance as f64 / 1000.0);
    }
    if min == max {
        return 1.0;
    }
    let (width, room) = ((max - min) as f64, (max - tokens) as f64);
    0.3 + 0.7 * (0.7 / (1.0 + width / 10_000.0) + 0.3 * room / width)
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request_of_tokens};

    const TYPE: &str = "context-length-aware";

    fn pods() -> Vec<Pod> {
        let ranges = ["0-10000", "5000-5000", "0-4000", "7000-9000", "9-1", "long"];
        let labelled = ranges.map(|it| Pod::new(it).label("llm-d.ai/context-length-range", it));
        labelled.into_iter().chain([Pod::new("unlabelled")]).collect()
    }

    #[test]
    fn a_narrow_range_that_holds_the_prompt_scores_best() {
        let scores = Harness::new(TYPE, "").score(&request_of_tokens(5000), &pods());
        let percents: Vec<_> = scores.iter().map(|score| (score * 100.0).round()).collect();
        assert_eq!(percents, [65.0, 100.0, 15.0, 10.0, 0.0, 0.0, 50.0]);
    }

    #[test]
    fn filters_only_when_asked() {
        let kept = |it| Harness::new(TYPE, it).filter(&request_of_tokens(5000), &pods());
        assert_eq!(kept("").len(), 7);
        assert_eq!(kept("enableFiltering: true"), [0, 1, 6]);
    }
}
