use warmlane_plugin::{
    Candidate, Error, InferenceRequest, Key, Plugin, RequestState, Scorer, Setup, config, register,
};

use crate::embeddings_producer::MediaMatch;

register!("mm-embeddings-cache-scorer", EmbeddingsScorer: Scorer);

struct EmbeddingsScorer(Key<MediaMatch>);

/// Prefers the endpoints that have already encoded the request's images, sounds and videos.
///
/// The score is the share of those, by size, that the endpoint holds. A request without any scores 0
/// everywhere.
#[config]
struct Config {
    /// The producer to read. If unset it is `mm-embeddings-cache-producer`, which is added to a
    /// profile that lacks it.
    producer_name: Option<String>,
}

impl Plugin for EmbeddingsScorer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(Self(setup.needs(config.producer_name.as_deref())))
    }
}

impl Scorer for EmbeddingsScorer {
    fn score(
        &self,
        _: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        let Some(MediaMatch(shares)) = state.get(self.0) else { return };
        for (candidate, score) in candidates.iter().zip(scores) {
            *score = shares.get(candidate.index()).copied().unwrap_or(0.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    use super::*;

    const TYPE: &str = "mm-embeddings-cache-scorer";

    #[test]
    fn the_score_is_the_share_that_is_held() {
        let (mut scorer, pods) = (Harness::new(TYPE, ""), Pod::many(3));
        assert_eq!(scorer.score(&request(), &pods), [0.0; 3]);
        scorer.plant(MediaMatch(vec![0.25, 1.0, 0.0]));
        assert_eq!(scorer.score(&request(), &pods), [0.25, 1.0, 0.0]);
    }

    #[test]
    fn reads_the_producer_that_it_is_given() {
        assert_eq!(Harness::new(TYPE, "").required_producers(), ["mm-embeddings-cache-producer"]);
        assert_eq!(Harness::new(TYPE, "producerName: images").required_producers(), ["images"]);
    }
}
