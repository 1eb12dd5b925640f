use warmlane_plugin::{
    Candidate, DataProducer, Error, InferenceRequest, Key, Plugin, PrefixMatch, RequestState,
    Setup, StageAdvice, async_trait, config, register,
};

register!("prefix-based-pd-decider", PrefixDecider: DataProducer, default for StageAdvice);

struct PrefixDecider {
    config: Config,
    prefix: Key<PrefixMatch>,
    advice: Key<StageAdvice>,
}

/// A decider for `disagg-profile-handler` that hands prefill over if the decode pod lacks enough of the
/// prompt. A token is 4 bytes of text.
#[config]
struct Config {
    /// The fewest tokens that the decode pod must lack. 0 means never.
    #[default(0)]
    non_cached_tokens: u64,
    /// The fewest tokens that the whole prompt must have.
    #[default(0)]
    prompt_tokens: u64,
    /// The producer of the prefix match. If unset it is `approx-prefix-cache-producer`, which is
    /// added to a profile that lacks it.
    prefix_match_info_producer_name: Option<String>,
}

impl Plugin for PrefixDecider {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        if config.non_cached_tokens == 0 {
            setup.warn("nonCachedTokens is 0, so no request goes to a prefill pod");
        }
        let prefix = setup.needs(config.prefix_match_info_producer_name.as_deref());
        Ok(Self { config, prefix, advice: setup.produces() })
    }
}

#[async_trait]
impl DataProducer for PrefixDecider {
    async fn produce(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        candidates: &[Candidate<'_>],
    ) -> Result<(), Error> {
        let Config { non_cached_tokens, prompt_tokens, .. } = self.config;
        let may_hand_over = non_cached_tokens > 0 && request.prompt.tokens() >= prompt_tokens;
        let prefix = state.get(self.prefix);
        let lacks_enough = |pod| uncached_tokens(request, prefix, pod) >= non_cached_tokens;
        let advice = candidates.iter().map(|pod| may_hand_over && lacks_enough(pod)).collect();
        state.insert(self.advice, advice);
        Ok(())
    }
}

pub(crate) fn uncached_tokens(
    request: &InferenceRequest,
    prefix: Option<&PrefixMatch>,
    pod: &Candidate<'_>,
) -> u64 {
    request.prompt.tokens().saturating_sub(prefix.map_or(0, |prefix| prefix.tokens(pod)))
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, candidates, request_of_tokens};

    use super::*;

    const TYPE: &str = "prefix-based-pd-decider";

    #[test]
    fn a_decode_pod_must_lack_enough_of_a_long_enough_prompt() {
        for (parameters, expected) in [
            ("nonCachedTokens: 36", [true, true, false]),
            ("nonCachedTokens: 37", [true, false, false]),
            ("{nonCachedTokens: 1, promptTokens: 100}", [true, true, true]),
            ("{nonCachedTokens: 1, promptTokens: 101}", [false; 3]),
            ("", [false; 3]),
        ] {
            let (mut decider, pods) = (Harness::new(TYPE, parameters), Pod::many(3));
            decider.plant(PrefixMatch::new(16, 6, vec![0, 4, 6]));
            let advice = decider.produce(&request_of_tokens(100), &pods).produced::<StageAdvice>();
            let advised = candidates(&pods).into_iter().map(|pod| advice.unwrap().is_for(&pod));
            assert_eq!(advised.collect::<Vec<_>>(), expected, "{parameters}");
        }
    }

    #[test]
    fn never_deciding_gets_a_warning() {
        assert_eq!(
            Harness::new(TYPE, "").warnings(),
            ["nonCachedTokens is 0, so no request goes to a prefill pod"]
        );
    }
}
