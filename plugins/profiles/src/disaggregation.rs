//! What the two handlers for disaggregated serving share.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warmlane_plugin::{
    Counter, Departure, Family, Host, InferenceRequest, InvalidParameter, Placement, Profiles,
    Setup, Stage, tracing,
};

const WARNING_PERIOD: Duration = Duration::from_mins(1);

/// The scheduling profile of a stage. Since the decode pod serves alone if it finds no pod, only the
/// log and a counter can show that.
pub(crate) struct StageProfile {
    stage: Stage,
    name: String,
    host: Host,
    misses: Family<Counter, 1>,
    next_warning: Mutex<Option<Instant>>,
}

impl StageProfile {
    pub(crate) fn new(setup: &mut Setup<'_>, stage: Stage, name: String) -> Self {
        let help = "Requests that needed a stage for which `profile` found no pod. Alert on it.";
        let misses = setup.counters("warmlane_disagg_stage_misses", help, ["profile"]);
        Self { stage, name, host: setup.host().clone(), misses, next_warning: Mutex::default() }
    }

    pub(crate) fn add_to<'a>(
        &self,
        placement: &mut Placement<'a>,
        request: &InferenceRequest,
        profiles: &mut dyn Profiles<'a>,
    ) {
        match profiles.run_stage(&self.name) {
            Some(pick) => placement.add_stage(self.stage, pick),
            // Only the pod that has a stored response is a candidate for the request that continues it.
            None if request.is_dry_run || !request.previous_response_id.is_empty() => {}
            None => self.note_miss(),
        }
    }

    fn note_miss(&self) {
        self.misses.with([&self.name]).increment();
        let (now, mut next_warning) = (self.host.now(), self.next_warning.lock());
        if next_warning.is_none_or(|due| due <= now) {
            *next_warning = Some(now + WARNING_PERIOD);
            tracing::warn!(
                profile = self.name,
                "no healthy pod passes this stage's filters, so decode pods do its work; check the label llm-d.ai/role"
            );
        }
    }
}

/// Counts the requests by the stages that they were given.
pub(crate) struct Decisions(Family<Counter, 2>);

impl Decisions {
    pub(crate) fn new(setup: &mut Setup<'_>, name: &'static str) -> Self {
        let help = "Requests, by their stages: `decode-only`, `prefill-decode`, `encode-decode` or \
                 `encode-prefill-decode`.";
        Self(setup.counters(name, help, ["model_name", "decision_type"]))
    }

    pub(crate) fn count(&self, request: &InferenceRequest, departure: &Departure<'_>) {
        let has = |stage| departure.picks().any(|pick| pick.stage() == Some(stage));
        let decision = match (has(Stage::Encode), has(Stage::Prefill)) {
            (false, false) => "decode-only",
            (false, true) => "prefill-decode",
            (true, false) => "encode-decode",
            (true, true) => "encode-prefill-decode",
        };
        self.0.with([&request.model, decision]).increment();
    }
}

/// Checks that the scheduling profile that `parameter` names exists.
pub(crate) fn require_profile(
    setup: &Setup<'_>,
    parameter: &'static str,
    name: &str,
) -> Result<(), InvalidParameter> {
    let known = setup.profiles().join(", ");
    let rule = format!("there is no scheduling profile named {name:?}, only {known}");
    InvalidParameter::check(parameter, has_profile(setup, name), &rule)
}

pub(crate) fn has_profile(setup: &Setup<'_>, name: &str) -> bool {
    setup.profiles().iter().any(|profile| profile == name)
}
