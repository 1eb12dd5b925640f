use warmlane_plugin::{
    Candidate, Error, InferenceRequest, InvalidParameter, Plugin, RequestCost, RequestState,
    Scorer, Setup, config, register,
};

register!("active-request-scorer", ActiveRequestScorer: Scorer);

struct ActiveRequestScorer {
    idle_threshold: u32,
    max_busy_score: f64,
}

/// Prefers the endpoints on which Warmlane has the fewest requests in flight.
///
/// With n requests in flight, every earlier pick included, the score is 1 if n ≤ `idleThreshold`,
/// and otherwise `maxBusyScore` × (max − n) / max.
#[config]
struct Config {
    /// An endpoint with at most this many requests is idle, and scores 1.
    #[default(0)]
    idle_threshold: u32,
    /// What the scores of busy endpoints are scaled by, from 0 to 1. Less favours idle ones more.
    #[default(1.0)]
    max_busy_score: f64,
    /// The producer that books the load in flight. If unset it is `inflight-load-producer`, which
    /// is added to a profile that lacks it.
    in_flight_load_producer_name: Option<String>,
    /// Ignored: a request counts until it ends.
    request_timeout: Option<String>,
}

impl Plugin for ActiveRequestScorer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let is_score = (0.0..=1.0).contains(&config.max_busy_score);
        InvalidParameter::check("maxBusyScore", is_score, "must be from 0 to 1")?;
        if config.request_timeout.is_some() {
            setup.warn("requestTimeout is ignored: a request counts until it ends");
        }
        // The pool counts the requests, so this only checks that the named producer exists.
        setup.needs::<RequestCost>(config.in_flight_load_producer_name.as_deref());
        Ok(Self { idle_threshold: config.idle_threshold, max_busy_score: config.max_busy_score })
    }
}

impl Scorer for ActiveRequestScorer {
    fn score(
        &self,
        _: &InferenceRequest,
        _: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        let in_flight = candidates.iter().map(|candidate| candidate.load().requests);
        let most = in_flight.clone().max().unwrap_or(0);
        for (requests, score) in in_flight.zip(scores) {
            *score = if requests <= self.idle_threshold {
                1.0
            } else {
                self.max_busy_score * f64::from(most - requests) / f64::from(most)
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    const TYPE: &str = "active-request-scorer";

    fn score(parameters: &str, in_flight: [u32; 4]) -> Vec<f64> {
        let pods = in_flight.map(|requests| Pod::new("pod").load(requests, 0));
        Harness::new(TYPE, parameters).score(&request(), &pods)
    }

    #[test]
    fn the_score_falls_to_zero_at_the_busiest() {
        assert_eq!(score("", [0, 2, 4, 8]), [1.0, 0.75, 0.5, 0.0]);
        assert_eq!(score("", [0; 4]), [1.0; 4]);
        assert_eq!(score("", [3; 4]), [0.0; 4]);
    }

    #[test]
    fn idle_endpoints_stand_apart_from_busy_ones() {
        let parameters = "{idleThreshold: 2, maxBusyScore: 0.5}";
        assert_eq!(score(parameters, [0, 2, 4, 8]), [1.0, 1.0, 0.25, 0.0]);
    }

    #[test]
    fn needs_the_load_producer() {
        assert_eq!(Harness::new(TYPE, "").required_producers(), ["inflight-load-producer"]);
        let named = Harness::new(TYPE, "inFlightLoadProducerName: load");
        assert_eq!(named.required_producers(), ["load"]);
    }

    #[test]
    fn checks_its_parameters() {
        assert_eq!(Harness::refusal(TYPE, "maxBusyScore: 2"), "maxBusyScore: must be from 0 to 1");
        assert_eq!(
            Harness::new(TYPE, "requestTimeout: 2m").warnings(),
            ["requestTimeout is ignored: a request counts until it ends"]
        );
    }
}
