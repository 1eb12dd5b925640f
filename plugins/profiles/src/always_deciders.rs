use warmlane_plugin::{
    Candidate, DataProducer, Error, InferenceRequest, Key, Plugin, RequestState, Setup,
    StageAdvice, async_trait, config, register,
};

register!("always-disagg-pd-decider", AlwaysDecider: DataProducer);
register!("always-disagg-multimodal-decider", MediaDecider: DataProducer);

struct AlwaysDecider(Key<StageAdvice>);

/// A decider for `disagg-profile-handler` that hands the stage over for every request with a prompt.
#[config]
struct AlwaysConfig {}

impl Plugin for AlwaysDecider {
    type Config = AlwaysConfig;

    fn build(_: AlwaysConfig, setup: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(Self(setup.produces()))
    }
}

#[async_trait]
impl DataProducer for AlwaysDecider {
    async fn produce(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        candidates: &[Candidate<'_>],
    ) -> Result<(), Error> {
        state.insert(self.0, candidates.iter().map(|_| request.prompt.tokens() > 0).collect());
        Ok(())
    }
}

struct MediaDecider(Key<StageAdvice>);

/// A decider for `disagg-profile-handler` that hands the stage over if the prompt has images, sound,
/// video or files.
#[config]
struct MediaConfig {}

impl Plugin for MediaDecider {
    type Config = MediaConfig;

    fn build(_: MediaConfig, setup: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(Self(setup.produces()))
    }
}

#[async_trait]
impl DataProducer for MediaDecider {
    async fn produce(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        candidates: &[Candidate<'_>],
    ) -> Result<(), Error> {
        state.insert(self.0, candidates.iter().map(|_| request.prompt.has_media()).collect());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, chat, post};

    use super::*;

    #[test]
    fn each_decider_goes_by_what_the_prompt_has() {
        let image = r#"{"type":"image_url","image_url":{"url":"data:,a"}}"#;
        let body = format!(r#"{{"messages":[{{"role":"user","content":[{image}]}}]}}"#);
        let requests = [post("/v1/models", ""), chat("Hi"), post("/v1/chat/completions", &body)];
        for (type_name, expected) in [
            ("always-disagg-pd-decider", [false, true, true]),
            ("always-disagg-multimodal-decider", [false, false, true]),
        ] {
            let (mut decider, pods) = (Harness::new(type_name, ""), Pod::many(1));
            let advised = requests.each_ref().map(|request| {
                let advice = decider.produce(request, &pods).produced::<StageAdvice>();
                advice.unwrap().is_for(&pods[0].candidate(0))
            });
            assert_eq!(advised, expected, "{type_name}");
        }
    }
}
