use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use serde_json::Value;
use warmlane_plugin::{
    Candidate, DataProducer, Error, GoDuration, InferenceRequest, InvalidParameter, Key, Plugin,
    RequestState, Setup, async_trait, config, register,
};

use crate::tokenizer::{MAX_TIMEOUT, Server, Settings, Tokenizer};

register!("token-producer", TokenProducer: DataProducer, default for RealTokens);

const SIDECAR_URL: &str = "http://localhost:8000";

/// The means to get a request's token ids. Nothing is paid until a reader asks it.
pub(crate) struct RealTokens(pub(crate) Arc<Tokenizer>);

/// With `estimate` it produces nothing, so a profile that needs real tokens is refused.
struct TokenProducer(Option<(Key<RealTokens>, Arc<Tokenizer>)>);

/// Gets a prompt's real token ids from an engine, for `precise-prefix-cache-producer`.
///
/// It asks the render endpoint of the request's API, or else `/tokenize`, and only when the tokens can
/// change the pick. Without parameters it asks a pod of the pool. All other plugins go by an estimate:
/// a token is 4 bytes of text or one token id, and an image, a sound or a file counts as 224.
#[config]
#[expect(clippy::struct_field_names, reason = "these are upstream's names")]
struct Config {
    /// A server to ask in place of the pool's pods.
    vllm: Option<Vllm>,
    /// The model to name to the server, in place of the request's. Alone, it implies `vllm`.
    model_name: Option<String>,
    /// How long a request may wait for its tokens, up to a minute: 5s unless set.
    timeout: Option<GoDuration>,
    /// Whether to ask even for a request that has one candidate, or is shorter than a block.
    #[default(false)]
    always_tokenize: bool,
    /// If set, no server is asked. Its settings are ignored.
    estimate: Option<Value>,
    /// Not supported: a pod of the pool is asked instead.
    uds_tokenizer_config: Option<Value>,
}

#[config]
struct Vllm {
    /// Where it is. It must be plain HTTP.
    #[default(SIDECAR_URL.to_owned())]
    #[serde(alias = "http")]
    url: String,
    /// The same as `timeout` above.
    timeout: Option<GoDuration>,
    /// Ignored: a prompt with media is not tokenized.
    mm_timeout: Option<GoDuration>,
}

impl Plugin for TokenProducer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        if let Some(estimate) = &config.estimate {
            InvalidParameter::check(
                "vllm",
                config.vllm.is_none(),
                "cannot be set with `estimate`",
            )?;
            for key in estimate.as_object().into_iter().flat_map(|it| it.keys()) {
                setup.warn(format!("estimate.{key} has no effect: all media count as 224 tokens"));
            }
            return Ok(Self(None));
        }
        let has_socket = config.uds_tokenizer_config.is_some();
        if has_socket {
            setup.warn("udsTokenizerConfig has no effect: an engine is asked for tokens");
        }
        let implies_vllm = config.model_name.is_some() && !has_socket;
        let vllm = config.vllm.or_else(|| implies_vllm.then(Vllm::default));
        let timeout = config.timeout.or(vllm.as_ref().and_then(|vllm| vllm.timeout));
        let timeout = timeout.map_or(Duration::from_secs(5), |timeout| timeout.0);
        let is_in_range = !timeout.is_zero() && timeout <= MAX_TIMEOUT;
        InvalidParameter::check("timeout", is_in_range, "must be above 0 and at most 1m")?;
        let settings = Settings {
            model: config.model_name.filter(|_| vllm.is_some()),
            server: vllm.map(|vllm| server_at(&vllm.url)).transpose()?,
            timeout,
            is_eager: config.always_tokenize,
        };
        Ok(Self(Some((setup.produces(), Arc::new(Tokenizer::new(settings, setup))))))
    }
}

fn server_at(url: &str) -> Result<Server, InvalidParameter> {
    let parse = || {
        let uri: Uri = url.parse().ok().filter(|it: &Uri| it.scheme_str() == Some("http"))?;
        let (host, authority) = (uri.host()?, uri.authority()?.as_str());
        Some(Server {
            host: host.trim_matches(['[', ']']).to_owned(),
            port: if authority == host { 80 } else { uri.port_u16()? },
            prefix: uri.path().trim_end_matches('/').to_owned(),
        })
    };
    parse().ok_or_else(|| InvalidParameter::new("vllm.url", format!("must be like {SIDECAR_URL}")))
}

#[async_trait]
impl DataProducer for TokenProducer {
    async fn produce(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        _: &[Candidate<'_>],
    ) -> Result<(), Error> {
        if let Some((source, tokenizer)) = &self.0 {
            state.insert(*source, RealTokens(tokenizer.clone()));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::Harness;

    const TYPE: &str = "token-producer";

    #[test]
    fn only_tuning_of_the_estimate_gets_a_warning() {
        assert_eq!(Harness::new(TYPE, "estimate: {}").warnings(), [""; 0]);
        assert_eq!(
            Harness::new(TYPE, "estimate: {image: {mode: static}}").warnings(),
            ["estimate.image has no effect: all media count as 224 tokens"]
        );
    }

    #[test]
    fn settings_that_cannot_work_are_refused() {
        for url in ["localhost:8000", "https://render", "http://render:99999", "http://"] {
            let refusal = Harness::refusal(TYPE, &format!("vllm: {{url: '{url}'}}"));
            assert_eq!(refusal, "vllm.url: must be like http://localhost:8000", "{url}");
        }
        assert_eq!(
            Harness::refusal(TYPE, "timeout: 0s"),
            "timeout: must be above 0 and at most 1m"
        );
    }
}
