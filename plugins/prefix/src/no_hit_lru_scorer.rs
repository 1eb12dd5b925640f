use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::fast::FixedState;
use indexmap::IndexSet;
use parking_lot::RwLock;
use warmlane_plugin::{
    Candidate, DataProducer, Departure, Endpoint, EndpointKey, EndpointWatcher, Error,
    InferenceRequest, InvalidParameter, Key, Plugin, PreRequest, PrefixMatch, RequestState, Scorer,
    Setup, async_trait, config, register,
};

register!("no-hit-lru-scorer", NoHitLruScorer: Scorer + DataProducer + PreRequest + EndpointWatcher);

struct NoHitLruScorer {
    prefix_match: Key<PrefixMatch>,
    /// Whether the request was cold among the candidates that the filters left.
    was_cold: Key<AtomicBool>,
    /// The endpoints that have taken a cold request, the longest ago first.
    history: Arc<RwLock<IndexSet<EndpointKey, FixedState>>>,
    history_limit: usize,
}

/// Spreads cold requests, for which no endpoint has a cached prefix, over the endpoints in turn.
///
/// All score 0.5 if any candidate has some of the prompt cached. Otherwise the score is max(0, 1 −
/// rank / (candidates − 1)), or 1 for a lone candidate. Ranks start at 0 with the endpoints that
/// never took a cold request; the rest follow by their last one, oldest first. Endpoints that are
/// in the pool but are not candidates keep their ranks.
#[config]
struct Config {
    /// How many endpoints to remember. Make it at least the size of the pool.
    #[default(1024)]
    lru_size: usize,
    /// The producer of the prefix match. If unset it is `approx-prefix-cache-producer`, which is
    /// added to a profile that lacks it.
    prefix_match_info_producer_name: Option<String>,
}

impl Plugin for NoHitLruScorer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        InvalidParameter::check("lruSize", config.lru_size > 0, "must be at least 1")?;
        Ok(Self {
            prefix_match: setup.needs(config.prefix_match_info_producer_name.as_deref()),
            was_cold: setup.request_state(),
            history: setup.lasting_state(RwLock::default),
            history_limit: config.lru_size,
        })
    }
}

/// A scorer cannot add to the request's state, so the flag that it sets is put there first.
#[async_trait]
impl DataProducer for NoHitLruScorer {
    async fn produce(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        _: &[Candidate<'_>],
    ) -> Result<(), Error> {
        state.insert(self.was_cold, AtomicBool::new(false));
        Ok(())
    }
}

impl Scorer for NoHitLruScorer {
    fn score(
        &self,
        _: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        let is_cold = state.get(self.prefix_match).is_none_or(|prefix_match| {
            candidates.iter().all(|candidate| prefix_match.tokens(candidate) == 0)
        });
        if let Some(was_cold) = state.get(self.was_cold) {
            was_cold.store(is_cold, Relaxed);
        }
        if !is_cold {
            return scores.fill(0.5);
        }
        let last_rank = candidates.len().saturating_sub(1);
        if last_rank == 0 {
            return scores.fill(1.0);
        }

        let history = self.history.read();
        let place = |candidate: &Candidate<'_>| history.get_index_of(&candidate.endpoint().key());
        let unused = candidates.iter().filter(|candidate| place(candidate).is_none()).count();
        let mut unused_seen = 0;
        for (candidate, score) in candidates.iter().zip(scores) {
            let place = place(candidate);
            let rank = place.map_or(unused_seen, |place| unused + place);
            unused_seen += usize::from(place.is_none());
            *score = (1.0 - rank as f64 / last_rank as f64).max(0.0);
        }
    }
}

impl PreRequest for NoHitLruScorer {
    fn pre_request(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        if state.remove(self.was_cold).is_some_and(AtomicBool::into_inner) {
            let mut history = self.history.write();
            for pick in departure.picks() {
                let key = pick.first().endpoint().key();
                history.shift_remove(&key);
                history.insert(key);
            }
            let excess = history.len().saturating_sub(self.history_limit);
            history.drain(..excess);
        }
        Ok(())
    }
}

impl EndpointWatcher for NoHitLruScorer {
    fn on_removed(&self, endpoint: &Endpoint) {
        self.history.write().shift_remove(&endpoint.key());
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    use super::*;

    const TYPE: &str = "no-hit-lru-scorer";
    const COLD: &[u32] = &[];

    /// Scores a request of which each pod holds `matched_blocks`.
    fn score(scorer: &mut Harness, pods: &[Pod], matched_blocks: &[u32]) -> Vec<f64> {
        let prefix_match = PrefixMatch::new(64, 4, matched_blocks.to_vec());
        scorer.plant(prefix_match).produce(&request(), pods).score(&request(), pods)
    }

    fn send(scorer: &mut Harness, pods: &[Pod], matched_blocks: &[u32], picks: &[usize]) {
        score(scorer, pods, matched_blocks);
        scorer.pre_request(&request(), pods, picks);
    }

    #[test]
    fn unused_endpoints_come_first_and_then_the_longest_unused() {
        let (mut scorer, pods) = (Harness::new(TYPE, ""), Pod::many(5));
        assert_eq!(score(&mut scorer, &pods, COLD), [1.0, 0.75, 0.5, 0.25, 0.0]);
        for pick in [0, 3, 1, 0] {
            send(&mut scorer, &pods, COLD, &[pick]);
        }
        assert_eq!(score(&mut scorer, &pods, COLD), [0.0, 0.25, 1.0, 0.5, 0.75]);
    }

    #[test]
    fn a_warm_request_is_neutral_and_leaves_no_trace_wherever_it_goes() {
        let (mut scorer, pods) = (Harness::new(TYPE, ""), Pod::many(3));
        assert_eq!(score(&mut scorer, &pods, &[0, 1, 0]), [0.5; 3]);
        send(&mut scorer, &pods, &[0, 1, 0], &[0]);
        assert_eq!(score(&mut scorer, &pods, COLD), [1.0, 0.5, 0.0]);
    }

    #[test]
    fn a_match_on_an_endpoint_that_was_filtered_out_does_not_count() {
        let (mut scorer, pods) = (Harness::new(TYPE, ""), Pod::many(3));
        scorer.plant(PrefixMatch::new(64, 4, vec![0, 0, 4])).produce(&request(), &pods);
        assert_eq!(scorer.score(&request(), &pods[..2]), [1.0, 0.0]);
        scorer.pre_request(&request(), &pods, &[0]);
        assert_eq!(score(&mut scorer, &pods, COLD), [0.0, 1.0, 0.5]);
    }

    #[test]
    fn a_request_without_a_prefix_match_is_cold() {
        assert_eq!(Harness::new(TYPE, "").score(&request(), &Pod::many(2)), [1.0, 0.0]);
    }

    #[test]
    fn stages_count_as_used() {
        let (mut scorer, pods) = (Harness::new(TYPE, ""), Pod::many(3));
        send(&mut scorer, &pods, COLD, &[1, 0]);
        assert_eq!(score(&mut scorer, &pods, COLD), [0.0, 0.5, 1.0]);
    }

    #[test]
    fn other_endpoints_take_up_ranks_until_they_leave_the_pool() {
        let (mut scorer, pods) = (Harness::new(TYPE, ""), Pod::many(4));
        for pick in [3, 0, 1, 2] {
            send(&mut scorer, &pods, COLD, &[pick]);
        }
        assert_eq!(score(&mut scorer, &pods[..3], COLD), [0.5, 0.0, 0.0]);
        assert_eq!(score(&mut scorer, &pods[..1], COLD), [1.0]);
        scorer.role::<dyn EndpointWatcher>().on_removed(pods[3].endpoint());
        assert_eq!(score(&mut scorer, &pods[..3], COLD), [1.0, 0.5, 0.0]);
    }

    #[test]
    fn the_oldest_is_forgotten_beyond_the_limit() {
        let (mut scorer, pods) = (Harness::new(TYPE, "lruSize: 1"), Pod::many(3));
        send(&mut scorer, &pods, COLD, &[0]);
        send(&mut scorer, &pods, COLD, &[1]);
        assert_eq!(score(&mut scorer, &pods, COLD), [1.0, 0.0, 0.5]);
    }

    #[test]
    fn the_history_outlives_the_pipeline() {
        let (mut scorer, pods) = (Harness::new(TYPE, ""), Pod::many(2));
        send(&mut scorer, &pods, COLD, &[0]);
        assert_eq!(score(&mut scorer.reload("lruSize: 9"), &pods, COLD), [0.0, 1.0]);
    }

    #[test]
    fn checks_its_parameters() {
        assert_eq!(Harness::refusal(TYPE, "lruSize: 0"), "lruSize: must be at least 1");
    }
}
