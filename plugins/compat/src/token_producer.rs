use serde_json::Value;
use warmlane_plugin::{
    Candidate, DataProducer, Error, InferenceRequest, InvalidParameter, Plugin, RequestState,
    Setup, async_trait, config, register,
};

register!("token-producer", TokenProducer: DataProducer);

/// Asks for tokens to be estimated, which Warmlane always does, so no profile needs it.
///
/// A token is 4 bytes of text or one token id, and an image, a sound or a file counts as 224.
/// Upstream's backends that call a real tokenizer are refused.
#[config]
struct TokenProducer {
    /// Ignored: the sizes of media cannot be tuned.
    estimate: Option<Value>,
    /// Refused unless `estimate` is set, as it selects the `vllm` backend.
    model_name: Option<String>,
    /// Refused.
    vllm: Option<Value>,
    /// Refused.
    uds_tokenizer_config: Option<Value>,
}

impl Plugin for TokenProducer {
    type Config = Self;

    fn build(config: Self, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let rule = "a real tokenizer is not supported; without parameters, tokens are estimated";
        InvalidParameter::check("vllm", config.vllm.is_none(), rule)?;
        InvalidParameter::check("udsTokenizerConfig", config.uds_tokenizer_config.is_none(), rule)?;
        let implies_vllm = config.model_name.is_some() && config.estimate.is_none();
        InvalidParameter::check("modelName", !implies_vllm, rule)?;
        let tuning = config.estimate.iter().filter_map(Value::as_object).flat_map(|it| it.keys());
        for key in tuning {
            setup.warn(format!("estimate.{key} has no effect: all media count as 224 tokens"));
        }
        Ok(config)
    }
}

/// The estimate is in the request already.
#[async_trait]
impl DataProducer for TokenProducer {
    async fn produce(
        &self,
        _: &InferenceRequest,
        _: &mut RequestState,
        _: &[Candidate<'_>],
    ) -> Result<(), Error> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::Harness;

    const TYPE: &str = "token-producer";

    #[test]
    fn only_tuning_gets_a_warning() {
        assert_eq!(Harness::new(TYPE, "estimate: {}").warnings(), [""; 0]);
        assert_eq!(
            Harness::new(TYPE, "estimate: {image: {mode: static}}").warnings(),
            ["estimate.image has no effect: all media count as 224 tokens"]
        );
    }

    #[test]
    fn a_real_tokenizer_is_refused_by_name() {
        for (key, value) in [("vllm", "{}"), ("udsTokenizerConfig", "{}"), ("modelName", "m")] {
            let refusal = Harness::refusal(TYPE, &format!("{key}: {value}"));
            assert!(refusal.starts_with(&format!("{key}: a real tokenizer")), "{refusal}");
        }
    }
}
