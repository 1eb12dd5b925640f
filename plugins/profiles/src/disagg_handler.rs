//! `disagg-profile-handler`: splits a request among encode, prefill and decode pods.

mod config;
#[cfg(test)]
mod tests;

use warmlane_plugin::{
    Departure, Error, InferenceRequest, InvalidParameter, Key, Placement, Plugin, PreRequest,
    ProfileHandler, Profiles, Rejection, RequestState, Setup, Stage, StageAdvice, register,
};

use self::config::{Config, StageOrder};
use crate::disaggregation::{Decisions, StageProfile, has_profile, require_profile};

register!("disagg-profile-handler", DisaggHandler: ProfileHandler + PreRequest);

struct DisaggHandler {
    decode_profile: String,
    stages: Vec<StagePlan>,
    decisions: Decisions,
}

struct StagePlan {
    profile: StageProfile,
    /// Without one, every request with a prompt has the stage.
    decider: Option<Key<StageAdvice>>,
}

impl Plugin for DisaggHandler {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let Config { profiles, deciders, stage_order } = config;
        require_profile(setup, "profiles.decode", &profiles.decode)?;
        let mut stages = Vec::new();
        for (stage, word, profile, decider) in [
            (Stage::Encode, "encode", profiles.encode, deciders.encode),
            (Stage::Prefill, "prefill", profiles.prefill, deciders.prefill),
        ] {
            let is_forced = stage == Stage::Prefill && stage_order == StageOrder::PrefillFirst;
            let decider = decider.filter(|name| !name.is_empty());
            InvalidParameter::check(
                "stageOrder",
                !is_forced || decider.is_none(),
                "prefill-first always prefills, so it takes no prefill decider",
            )?;
            let decider = decider.map(|name| setup.needs(Some(&name)));
            match (has_profile(setup, &profile), is_forced || decider.is_some()) {
                (true, true) => {
                    let profile = StageProfile::new(setup, stage, profile);
                    stages.push(StagePlan { profile, decider });
                }
                (true, false) => {
                    setup.warn(format!("`{profile}` never runs, since deciders.{word} is not set"));
                }
                (false, true) => setup.warn(format!(
                    "no request gets the {word} stage, since there is no scheduling profile named {profile:?}"
                )),
                (false, false) => {}
            }
        }
        let decisions = Decisions::new(setup, "llm_d_epp_disagg_decision");
        Ok(Self { decode_profile: profiles.decode, stages, decisions })
    }
}

impl ProfileHandler for DisaggHandler {
    fn place<'a>(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        profiles: &mut dyn Profiles<'a>,
    ) -> Result<Placement<'a>, Rejection> {
        let mut placement = Placement::new(profiles.run(&self.decode_profile)?);
        let primary = *placement.primary().first();
        for StagePlan { profile, decider } in &self.stages {
            let is_wanted = match *decider {
                Some(decider) => state.get(decider).is_some_and(|advice| advice.is_for(&primary)),
                None => request.prompt.tokens() > 0,
            };
            if is_wanted {
                profile.add_to(&mut placement, request, profiles);
            }
        }
        Ok(placement)
    }
}

impl PreRequest for DisaggHandler {
    fn pre_request(
        &self,
        request: &InferenceRequest,
        _: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        if !departure.is_retry() {
            self.decisions.count(request, departure);
        }
        Ok(())
    }
}
