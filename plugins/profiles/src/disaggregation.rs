//! What the two handlers for disaggregated serving share.

use warmlane_plugin::{
    Counter, Departure, Family, InferenceRequest, InvalidParameter, Setup, Stage,
};

/// Counts the requests by the stages that they were given.
pub(crate) struct Decisions(Family<Counter, 2>);

impl Decisions {
    pub(crate) fn new(setup: &mut Setup<'_>, name: &'static str) -> Self {
        let help = "Requests by the stages that they were given.";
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
