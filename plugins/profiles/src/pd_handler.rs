use warmlane_plugin::{
    BYTES_PER_TOKEN, Departure, Error, InferenceRequest, Key, Placement, Plugin, PreRequest,
    PrefixMatch, ProfileHandler, Profiles, Rejection, RequestState, Setup, Stage, StageAdvice,
    config, register,
};

use crate::disaggregation::{Decisions, StageProfile, require_profile};
use crate::prefix_decider::uncached_tokens;

register!("pd-profile-handler", PdHandler: ProfileHandler + PreRequest);

struct PdHandler {
    config: Config,
    decider: Key<StageAdvice>,
    prefix: Key<PrefixMatch>,
    prefill: StageProfile,
    decisions: Decisions,
}

/// Splits a request between a prefill and a decode pod. `disagg-profile-handler` is its successor.
///
/// It needs no header handler.
#[config]
struct Config {
    /// The scheduling profile that picks the pod that gets the request.
    #[default("decode")]
    decode_profile: String,
    /// The scheduling profile that picks the pod that computes the prompt.
    #[default("prefill")]
    prefill_profile: String,
    /// The plugin that decides on prefill. If unset it is `prefix-based-pd-decider`, where the profile
    /// has one, and otherwise `threshold` decides.
    decider_plugin_name: Option<String>,
    /// Without a decider: the fewest bytes of the prompt that the decode pod must lack.
    #[default(0)]
    threshold: u64,
    /// Unless it is 0, requests are sent as `data-parallel-profile-handler` sends them.
    #[default(0)]
    primary_port: u16,
    /// The producer of the prefix match that `threshold` goes by. If unset it is
    /// `approx-prefix-cache-producer`, where the profile has one.
    prefix_match_info_producer_name: Option<String>,
}

impl Plugin for PdHandler {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        require_profile(setup, "decodeProfile", &config.decode_profile)?;
        require_profile(setup, "prefillProfile", &config.prefill_profile)?;
        Ok(Self {
            decider: setup.reads_if_present(config.decider_plugin_name.as_deref()),
            prefix: setup.reads_if_present(config.prefix_match_info_producer_name.as_deref()),
            prefill: StageProfile::new(setup, Stage::Prefill, config.prefill_profile.clone()),
            decisions: Decisions::new(setup, "llm_d_epp_pd_decision"),
            config,
        })
    }
}

impl ProfileHandler for PdHandler {
    fn place<'a>(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        profiles: &mut dyn Profiles<'a>,
    ) -> Result<Placement<'a>, Rejection> {
        let mut placement = Placement::new(profiles.run(&self.config.decode_profile)?);
        let decoder = placement.primary().first();
        let passes_threshold = || {
            let tokens = uncached_tokens(request, state.get(self.prefix), decoder);
            request.prompt.tokens() > 0 && tokens * BYTES_PER_TOKEN as u64 >= self.config.threshold
        };
        if state.get(self.decider).map_or_else(passes_threshold, |advice| advice.is_for(decoder)) {
            self.prefill.add_to(&mut placement, request, profiles);
        }
        if self.config.primary_port != 0 {
            placement.enter_at(self.config.primary_port);
        }
        Ok(placement)
    }
}

impl PreRequest for PdHandler {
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

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, TestWorld, request_of_tokens};

    use super::*;

    /// The stages and the entry port of a prompt of which the decode pod lacks 36 tokens.
    fn place(parameters: &str, advice: Option<bool>) -> (usize, Option<u16>) {
        let (world, pods) = (TestWorld::new(), Pod::many(2));
        let profiles = ["prefill", "decode"];
        let mut handler =
            Harness::build(&world, "pd-profile-handler", parameters, &profiles).unwrap();
        handler.plant(PrefixMatch::new(16, 6, vec![4, 0]));
        if let Some(advice) = advice {
            handler.plant(StageAdvice::from_iter([advice]));
        }
        let picks: &[(&str, &[usize])] = &[("decode", &[0]), ("prefill", &[1])];
        let placement = handler.place(&request_of_tokens(100), &pods, picks).unwrap();
        (placement.stages().len(), placement.entry_port())
    }

    #[test]
    fn a_decider_comes_before_the_threshold() {
        assert_eq!(place("", Some(false)), (0, None));
        assert_eq!(place("{threshold: 9999, primaryPort: 81}", Some(true)), (1, Some(81)));
    }

    #[test]
    fn the_threshold_is_in_uncached_bytes() {
        let stages = ["", "threshold: 144", "threshold: 145"].map(|it| place(it, None).0);
        assert_eq!(stages, [1, 1, 0]);
    }
}
