use warmlane_plugin::Candidate;

/// Scores candidates by one of the engine's counts of requests: the fewest 1, the most 0.
///
/// A candidate whose `gauge` is unknown is neither idle nor full. It gets 0.5, moved by how its
/// requests in flight compare with the mean, so that a pool without metrics is still balanced.
pub(crate) fn prefer_fewest<'a>(
    candidates: &[Candidate<'a>],
    gauge: impl Fn(&Candidate<'a>) -> Option<u32>,
    scores: &mut [f64],
) {
    let (mut fewest, mut most, mut in_flight) = (u32::MAX, 0, 0);
    for candidate in candidates {
        if let Some(requests) = gauge(candidate) {
            fewest = fewest.min(requests);
            most = most.max(requests);
        }
        in_flight += u64::from(candidate.load().requests);
    }
    let mean = in_flight as f64 / candidates.len() as f64;

    for (candidate, score) in candidates.iter().zip(scores) {
        *score = match gauge(candidate) {
            Some(_) if fewest == most => 1.0,
            Some(requests) => f64::from(most - requests) / f64::from(most - fewest),
            None => {
                let below_mean = mean - f64::from(candidate.load().requests);
                (0.5 + 0.5 * below_mean / mean.max(1.0)).clamp(0.0, 1.0)
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Pod, candidates};

    use super::*;

    fn score(pods: &[Pod]) -> Vec<f64> {
        let mut scores = vec![0.0; pods.len()];
        prefer_fewest(&candidates(pods), Candidate::waiting, &mut scores);
        scores
    }

    fn known(waiting: u32) -> Pod {
        Pod::new("known").waiting(waiting)
    }

    fn unknown(in_flight: u32) -> Pod {
        Pod::new("unknown").load(in_flight, 0)
    }

    #[test]
    fn equal_gauges_all_score_one() {
        assert_eq!(score(&[known(7), known(7)]), [1.0, 1.0]);
    }

    #[test]
    fn an_unknown_gauge_does_not_stretch_the_range() {
        assert_eq!(score(&[known(4), unknown(0), known(8)]), [1.0, 0.5, 0.0]);
    }

    #[test]
    fn unknown_gauges_fall_back_on_requests_in_flight() {
        assert_eq!(score(&[0, 2, 4, 10].map(unknown)), [1.0, 0.75, 0.5, 0.0]);
    }

    #[test]
    fn the_mean_is_that_of_all_candidates() {
        assert_eq!(score(&[known(0).load(6, 0), unknown(2)]), [1.0, 0.75]);
    }

    #[test]
    fn one_request_in_a_quiet_pool_is_a_small_difference() {
        assert_eq!(score(&[0, 1].map(unknown)), [0.75, 0.25]);
    }
}
