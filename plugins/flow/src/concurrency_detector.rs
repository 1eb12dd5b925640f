use warmlane_plugin::{
    Candidate, Error, Filter, InferenceRequest, Load, Plugin, RequestCost, RequestState,
    SaturationDetector, Setup, config, register,
};

use crate::parameters::{CONCURRENCY, check_not_negative, check_positive};
use crate::stages::{MAX_LEVEL, fullest_stage};

register!("concurrency-detector", ConcurrencyDetector: SaturationDetector + Filter);

/// Measures saturation by what Warmlane has in flight, so it needs no metrics. With `--state-url`
/// that is the load of all replicas.
///
/// Saturation is the load in flight or just admitted / (endpoints × the limit). In `hybrid` mode it
/// is the larger of that for requests and for tokens, and at least the mean of each endpoint's
/// larger ratio, capped at 1.5. Prefill and decode endpoints are measured separately, and the
/// higher value counts.
///
/// With flow control on, no request goes to an endpoint at the limit × (1 + `headroom`). As a filter it
/// keeps the endpoints below that, which may be none.
#[config]
struct ConcurrencyDetector {
    /// What is counted.
    #[default(Mode::Requests)]
    concurrency_mode: Mode,
    /// The requests in flight at which an endpoint is full.
    #[default(CONCURRENCY)]
    max_concurrency: u32,
    /// The tokens in flight at which an endpoint is full.
    #[default(1_000_000)]
    max_token_concurrency: u64,
    /// How far past its limit one endpoint may go, as a share of the limit.
    #[default(0.0)]
    headroom: f64,
    /// Whether the filter keeps all endpoints if every one is past that.
    #[default]
    fail_open: bool,
    /// The producer that books tokens. If unset, `inflight-load-producer` is added where they count.
    in_flight_load_producer_name: Option<String>,
}

#[config]
#[derive(PartialEq)]
enum Mode {
    Requests,
    Tokens,
    Hybrid,
}

impl Plugin for ConcurrencyDetector {
    type Config = Self;

    fn build(config: Self, setup: &mut Setup<'_>) -> Result<Self, Error> {
        check_positive("maxConcurrency", config.max_concurrency.into())?;
        check_positive("maxTokenConcurrency", config.max_token_concurrency as f64)?;
        check_not_negative("headroom", config.headroom)?;
        let producer = config.in_flight_load_producer_name.as_deref();
        if config.concurrency_mode == Mode::Requests {
            setup.reads_if_present::<RequestCost>(producer);
        } else {
            setup.needs::<RequestCost>(producer);
        }
        Ok(config)
    }
}

impl SaturationDetector for ConcurrencyDetector {
    fn saturation(&self, candidates: &[Candidate<'_>], reserved: Load) -> f64 {
        let measure = |candidate: &Candidate<'_>| {
            let load = candidate.load();
            let is_hybrid = self.concurrency_mode == Mode::Hybrid;
            let level = if is_hybrid { self.level(candidate).min(MAX_LEVEL) } else { 0.0 };
            [load.requests.into(), load.tokens as f64, level]
        };
        fullest_stage(candidates, measure, |[requests, tokens, levels], endpoints| {
            let requests = requests + f64::from(reserved.requests);
            let tokens = tokens + reserved.tokens as f64;
            self.share(requests / endpoints, tokens / endpoints).max(levels / endpoints)
        })
    }

    fn endpoint_saturation(&self, candidate: &Candidate<'_>) -> f64 {
        self.level(candidate) / (1.0 + self.headroom)
    }
}

impl Filter for ConcurrencyDetector {
    fn filter(&self, _: &InferenceRequest, _: &RequestState, candidates: &mut Vec<Candidate<'_>>) {
        let has_room = |candidate: &Candidate<'_>| self.endpoint_saturation(candidate) < 1.0;
        if !self.fail_open || candidates.iter().any(has_room) {
            candidates.retain(has_room);
        }
    }
}

impl ConcurrencyDetector {
    fn level(&self, candidate: &Candidate<'_>) -> f64 {
        self.share(candidate.load().requests.into(), candidate.load().tokens as f64)
    }

    /// How much of one endpoint this load fills.
    fn share(&self, requests: f64, tokens: f64) -> f64 {
        let of_requests = requests / f64::from(self.max_concurrency);
        let of_tokens = tokens / self.max_token_concurrency as f64;
        match self.concurrency_mode {
            Mode::Requests => of_requests,
            Mode::Tokens => of_tokens,
            Mode::Hybrid => of_requests.max(of_tokens),
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, candidates, request};

    use super::*;

    const TYPE: &str = "concurrency-detector";

    fn detector(more: &str) -> Harness {
        Harness::new(TYPE, &format!("{{maxConcurrency: 8, maxTokenConcurrency: 800, {more}}}"))
    }

    fn by_mode(pods: &[Pod], reserved: Load) -> Vec<f64> {
        let saturation = |mode| {
            let detector = detector(&format!("concurrencyMode: {mode}"));
            detector.role::<dyn SaturationDetector>().saturation(&candidates(pods), reserved)
        };
        ["requests", "tokens", "hybrid"].map(saturation).to_vec()
    }

    #[test]
    fn each_mode_counts_its_own_and_what_is_reserved() {
        let pods = [Pod::new("a").load(6, 0), Pod::new("b").load(2, 400)];
        assert_eq!(by_mode(&pods, Load::default()), [0.5, 0.25, 0.625]);
        assert_eq!(by_mode(&pods, Load::new(8, 0)), [1.0, 0.25, 1.0]);
        assert_eq!(by_mode(&pods, Load::new(0, 1200)), [0.5, 1.0, 1.0]);
    }

    #[test]
    fn the_filter_keeps_only_those_with_room() {
        let pods = [7, 8, 10].map(|requests| Pod::new("pod").load(requests, 800));
        assert_eq!(detector("").filter(&request(), &pods), [0]);
        assert_eq!(detector("headroom: 0.25").filter(&request(), &pods), [0, 1]);
        assert_eq!(detector("concurrencyMode: hybrid").filter(&request(), &pods), [0; 0]);
        assert_eq!(detector("failOpen: true").filter(&request(), &pods), [0]);
        assert_eq!(detector("failOpen: true").filter(&request(), &pods[1..]), [0, 1]);
    }

    #[test]
    fn a_limit_is_above_zero() {
        let refusal = Harness::refusal(TYPE, "maxConcurrency: 0");
        assert_eq!(refusal, "maxConcurrency: must be a finite number above 0");
    }
}
