//! A scorer for Warmlane.

use warmlane_plugin::{
    Candidate, Error, InferenceRequest, Plugin, RequestState, Scorer, Setup, config, register,
};

register!("near-zone", ZoneScorer: Scorer);

/// Keeps requests in one zone, and lets them spill to the others as its pods fill up.
#[config]
struct ZoneScorer {
    /// The value of the `zone` label to prefer.
    zone: String,
    /// A pod with this many requests in flight is no longer preferred.
    #[default(32)]
    max_requests: u32,
}

impl Plugin for ZoneScorer {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl Scorer for ZoneScorer {
    fn score(
        &self,
        _: &InferenceRequest,
        _: &RequestState,
        pods: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        for (pod, score) in pods.iter().zip(scores) {
            let is_near = pod.endpoint().label("zone") == Some(&self.zone);
            *score = f64::from(is_near && pod.load().requests < self.max_requests);
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, chat};

    const TYPE: &str = "near-zone";

    #[test]
    fn a_pod_of_the_zone_is_preferred_until_it_is_full() {
        let scorer = Harness::new(TYPE, "{zone: b, maxRequests: 4}");
        let pods = [
            Pod::new("far").label("zone", "a"),
            Pod::new("near").label("zone", "b").load(3, 0),
            Pod::new("full").label("zone", "b").load(4, 0),
        ];
        assert_eq!(scorer.score(&chat("Hello"), &pods), vec![0.0, 1.0, 0.0]);
    }
}
