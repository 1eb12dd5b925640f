//! `disaggregatedset-rollout-screener`: keeps a request's picks on one revision.

mod config;
mod shares;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use parking_lot::Mutex;
use warmlane_plugin::{
    Candidate, Counter, DataProducer, Departure, Error, Family, Gauge, HeaderEdits, Host,
    InferenceRequest, InferenceResponse, InvalidParameter, Key, Plugin, PostResponse, PreRequest,
    RequestState, Setup, async_trait, register,
};
use xxhash_rust::xxh3::xxh3_64;

use self::config::{Config, Gating, Mode};
use self::shares::Shares;
use crate::selector::Selector;

register!(
    "disaggregatedset-rollout-screener",
    RolloutScreener: DataProducer + PreRequest + PostResponse,
);

const DECISION_HEADER: &str = "x-llm-d-revision-decision-id";

struct RolloutScreener {
    scope: Selector,
    gating: Gating,
    host: Host,
    choice: Key<Choice>,
    /// Kept, so that a request that has waited for one revision does not draw another.
    seed: Key<u64>,
    misses: Counter,
    share_gauges: Family<Gauge, 2>,
    /// The gauges that are not 0, each with its mode and revision.
    exported: Arc<Mutex<Vec<(Mode, String, f64)>>>,
}

enum Choice {
    Any,
    Revision(String),
    Nothing,
}

impl Plugin for RolloutScreener {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let scope = config.scope.label_selector.parse::<Selector>();
        Ok(Self {
            scope: scope.map_err(|cause| InvalidParameter::new("scope.labelSelector", cause))?,
            gating: config.revision_gating.checked()?,
            host: setup.host().clone(),
            choice: setup.request_state(),
            seed: setup.request_state(),
            misses: setup.counter(
                "llm_d_epp_disaggregatedset_strict_revision_no_match",
                "Requests that named a revision that could not serve them.",
            ),
            share_gauges: setup.gauges(
                "llm_d_epp_disaggregatedset_revision_gating_share",
                "The share of requests that a revision is due, as of the latest request.",
                ["mode", "revision"],
            ),
            exported: setup.lasting_state(Mutex::default),
        })
    }
}

#[async_trait]
impl DataProducer for RolloutScreener {
    async fn produce(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        candidates: &[Candidate<'_>],
    ) -> Result<(), Error> {
        let named = request.trusted_header(&self.gating.revision_header_name);
        let seed = state.get(self.seed).copied().unwrap_or_else(|| self.draw_seed(request));
        state.insert(self.seed, seed);
        let choice = self.choose(request, (named, seed), candidates);
        // Such a request is refused now, so it is seen only once and never reaches `pre_request`.
        if named.is_some() && matches!(choice, Choice::Nothing) && !request.is_dry_run {
            self.misses.increment();
        }
        state.insert(self.choice, choice);
        Ok(())
    }

    fn screen(&self, _: &InferenceRequest, state: &RequestState, pods: &mut Vec<Candidate<'_>>) {
        match state.get(self.choice) {
            Some(Choice::Any) => {}
            Some(Choice::Revision(revision)) => pods.retain(|pod| self.is_of(revision, pod)),
            Some(Choice::Nothing) | None => pods.clear(),
        }
    }
}

impl RolloutScreener {
    fn choose(
        &self,
        request: &InferenceRequest,
        (named, seed): (Option<&str>, u64),
        candidates: &[Candidate<'_>],
    ) -> Choice {
        // The pod that has a stored response is the only candidate for the request that continues it.
        let is_bound = candidates.len() == 1 && !request.previous_response_id.is_empty();
        let revision = if self.gating.mode == Mode::Disabled || is_bound {
            let Some(named) = named else { return Choice::Any };
            candidates.iter().any(|it| self.is_of(named, it)).then_some(named)
        } else {
            let endpoints = candidates.iter().map(Candidate::endpoint);
            let shares = shares::of(&self.gating, endpoints.filter(|it| self.scope.matches(it)));
            if !request.is_dry_run {
                self.export(&shares);
            }
            match named {
                Some(named) => shares.contains_key(named).then_some(named),
                None => shares::draw(&shares, seed),
            }
        };
        revision.map_or(Choice::Nothing, |revision| Choice::Revision(revision.to_owned()))
    }

    fn is_of(&self, revision: &str, candidate: &Candidate<'_>) -> bool {
        candidate.endpoint().label(&self.gating.revision_label_key) == Some(revision)
    }

    fn draw_seed(&self, request: &InferenceRequest) -> u64 {
        let mut ids = [DECISION_HEADER, "x-request-id"].into_iter();
        match ids.find_map(|name| request.trusted_header(name)) {
            Some(id) if !self.gating.disable_coordination => xxh3_64(id.as_bytes()),
            _ => self.host.rng().bits(),
        }
    }

    fn export(&self, shares: &Shares<'_>) {
        // If another request is exporting, this one need not wait to say the same.
        let Some(mut exported) = self.exported.try_lock() else { return };
        let mode = self.gating.mode;
        let is_current = |(old_mode, revision, share): &(Mode, String, f64)| {
            *old_mode == mode && shares.get(revision.as_str()) == Some(share)
        };
        if exported.len() == shares.len() && exported.iter().all(is_current) {
            return;
        }
        for (mode, revision, _) in exported.drain(..) {
            self.share_gauges.with([mode.name(), &revision]).set(0.0);
        }
        for (&revision, &share) in shares {
            self.share_gauges.with([mode.name(), revision]).set(share);
            exported.push((mode, revision.to_owned(), share));
        }
    }
}

impl PreRequest for RolloutScreener {
    fn pre_request(
        &self,
        request: &InferenceRequest,
        _: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        if request.headers.get(DECISION_HEADER).is_some() {
            departure.headers_mut().remove(DECISION_HEADER);
        }
        Ok(())
    }
}

impl PostResponse for RolloutScreener {
    fn on_headers(
        &self,
        _: &InferenceRequest,
        _: &mut RequestState,
        response: &InferenceResponse<'_>,
        edits: &mut HeaderEdits,
    ) {
        let revision = response.endpoint.label(&self.gating.revision_label_key);
        if let Some(revision) = revision.filter(|it| !it.is_empty()) {
            edits.set(&self.gating.revision_header_name, revision);
        }
    }
}
