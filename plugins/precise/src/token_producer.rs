use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use serde_json::Value;
use warmlane_plugin::{
    Candidate, DataProducer, Error, GoDuration, InferenceRequest, InvalidParameter, Key, Plugin,
    RequestState, Setup, Tls, async_trait, config, register,
};

use crate::renderers::EndpointDiscovery;
use crate::tokenizer::{MAX_TIMEOUT, Server, Settings, Tokenizer};

register!("token-producer", TokenProducer: DataProducer, default for RealTokens);

const SIDECAR_URL: &str = "http://localhost:8000";

/// A handle for getting a request's token ids. No call is made until a plugin uses it.
pub(crate) struct RealTokens(pub(crate) Arc<Tokenizer>);

/// With `estimate` it produces nothing, so a profile that needs real tokens is refused.
struct TokenProducer(Option<(Key<RealTokens>, Arc<Tokenizer>)>);

/// Gets a prompt's real token ids from an engine, for `precise-prefix-cache-producer`.
///
/// It asks the render endpoint of the request's API, or else `/tokenize`, and only when the tokens can
/// change the pick. Without parameters it asks a pod of the pool. All other plugins go by an estimate:
/// a token is 4 bytes of text or one token id, and an image, a sound or a file counts as 224.
#[config]
struct Config {
    /// The server to ask for tokens: the pool's pods with `endpointDiscovery`, and otherwise the
    /// one at `url`.
    vllm: Option<Vllm>,
    /// The model to name to the server at `vllm.url`, in place of the request's. Alone, it implies `vllm`.
    model_name: Option<String>,
    /// How long a request may wait for its tokens, up to a minute: 5s unless set.
    timeout: Option<GoDuration>,
    /// Whether to ask even for a request that has one candidate, or is shorter than a block.
    #[default(false)]
    always_tokenize: bool,
    /// If set, no server is asked. Its settings are ignored.
    estimate: Option<Value>,
}

#[config]
struct Vllm {
    /// Where the server is: `http://localhost:8000` unless set. While it has a `<placeholder>`, the
    /// pool's pods are asked.
    url: Option<String>,
    /// Asks the pool's pods, chosen by these rules.
    endpoint_discovery: Option<EndpointDiscovery>,
    /// Whether to send `max_tokens: 1`, so that a server with a short context accepts the prompt. A
    /// request whose prompt may be truncated is sent unchanged.
    #[default(false)]
    prefill_only: bool,
    /// The same as `timeout` above.
    timeout: Option<GoDuration>,
    /// For HTTPS: a PEM file of the authorities to trust, in place of the system's.
    ca_cert_path: Option<PathBuf>,
    /// For HTTPS: a PEM file of a client certificate.
    client_cert_path: Option<PathBuf>,
    /// For HTTPS: a PEM file of that certificate's key.
    client_key_path: Option<PathBuf>,
    /// For HTTPS: whether to leave the server's certificate unchecked.
    #[default(false)]
    insecure_skip_verify: bool,
    /// How a Messages request is tokenized.
    #[default(RenderMode::Auto)]
    messages_render_mode: RenderMode,
    /// How a Responses request is tokenized.
    #[default(RenderMode::Auto)]
    responses_render_mode: RenderMode,
    /// Ignored: a prompt with media is not tokenized, so no tensors come back.
    #[serde(rename = "omitMMKwargs")]
    omit_mm_kwargs: Option<bool>,
    /// Ignored: a prompt with media is not tokenized.
    mm_timeout: Option<GoDuration>,
}

#[config]
#[derive(PartialEq, Eq)]
enum RenderMode {
    /// By its API's render endpoint. If the engine has none, the approximate index is used.
    #[serde(alias = "")]
    Auto,
    /// The same as `auto`.
    Native,
    /// The same, with a warning: no request is converted to a chat.
    Legacy,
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
        let mut vllm = config.vllm.or_else(|| config.model_name.is_some().then(Vllm::default));
        if let Some(vllm) = vllm.as_mut()
            && vllm.url.as_ref().is_some_and(|url| url.contains('<'))
        {
            setup.warn("vllm.url has a placeholder, so the pool's pods are asked for tokens");
            vllm.url = None;
            vllm.endpoint_discovery.get_or_insert_default();
        }
        let asks_pods = vllm.as_ref().is_none_or(|vllm| vllm.endpoint_discovery.is_some());
        let vllm = vllm.unwrap_or_default();
        let timeout = config.timeout.or(vllm.timeout);
        let timeout = timeout.map_or(Duration::from_secs(5), |timeout| timeout.0);
        let is_in_range = !timeout.is_zero() && timeout <= MAX_TIMEOUT;
        InvalidParameter::check("timeout", is_in_range, "must be above 0 and at most 1m")?;
        if [&vllm.messages_render_mode, &vllm.responses_render_mode].contains(&&RenderMode::Legacy)
        {
            setup.warn(
                "the render mode `legacy` has no effect: each API's own render endpoint is asked",
            );
        }
        let (url, tls) = (vllm.url.as_deref().filter(|url| !url.is_empty()), vllm.tls()?);
        InvalidParameter::check(
            "vllm.endpointDiscovery",
            !asks_pods || (url.is_none() && tls == Tls::default()),
            "cannot be set with `url` or settings of TLS",
        )?;
        let settings = Settings {
            server: (!asks_pods).then(|| server_at(url.unwrap_or(SIDECAR_URL), tls)).transpose()?,
            model: config.model_name.clone().filter(|_| !asks_pods),
            renderers: vllm.endpoint_discovery.unwrap_or_default().check(config.model_name)?,
            timeout,
            is_prefill_only: vllm.prefill_only,
            is_eager: config.always_tokenize,
        };
        Ok(Self(Some((setup.produces(), Arc::new(Tokenizer::new(settings, setup))))))
    }
}

impl Vllm {
    fn tls(&self) -> Result<Tls, InvalidParameter> {
        let set = |path: &Option<PathBuf>| path.clone().filter(|it| !it.as_os_str().is_empty());
        let (certificate, key) = (set(&self.client_cert_path), set(&self.client_key_path));
        InvalidParameter::check(
            "vllm.clientCertPath",
            certificate.is_some() == key.is_some(),
            "must be set together with clientKeyPath",
        )?;
        let mut tls = Tls::default();
        (tls.authorities, tls.identity) = (set(&self.ca_cert_path), certificate.zip(key));
        tls.accepts_any_certificate = self.insecure_skip_verify;
        Ok(tls)
    }
}

fn server_at(url: &str, mut tls: Tls) -> Result<Server, InvalidParameter> {
    let parse = || {
        let uri: Uri = url.parse().ok()?;
        let (host, authority) = (uri.host()?, uri.authority()?.as_str());
        let bare_host = host.trim_matches(['[', ']']);
        tls.server_name = Some(bare_host.to_owned());
        let (usual_port, tls) = match uri.scheme_str()? {
            "http" => (80, None),
            "https" => (443, Some(tls)),
            _ => return None,
        };
        Some(Server {
            host: bare_host.to_owned(),
            port: if authority == host { usual_port } else { uri.port_u16()? },
            prefix: uri.path().trim_end_matches('/').to_owned(),
            tls,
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
    fn of_the_render_modes_only_the_conversion_gets_a_warning() {
        let usual =
            "vllm: {omitMMKwargs: true, messagesRenderMode: native, responsesRenderMode: auto}";
        assert_eq!(Harness::new(TYPE, usual).warnings(), [""; 0]);
        assert_eq!(Harness::new(TYPE, "vllm: {responsesRenderMode: legacy}").warnings().len(), 1);
    }

    #[test]
    fn a_url_that_is_still_a_placeholder_gets_a_warning() {
        assert_eq!(
            Harness::new(TYPE, "{modelName: m, vllm: {url: 'http://<service>:8000'}}").warnings(),
            ["vllm.url has a placeholder, so the pool's pods are asked for tokens"]
        );
    }

    #[test]
    fn settings_that_cannot_work_are_refused() {
        for url in ["localhost:8000", "ftp://render", "http://render:99999", "http://"] {
            let refusal = Harness::refusal(TYPE, &format!("vllm: {{url: '{url}'}}"));
            assert_eq!(refusal, "vllm.url: must be like http://localhost:8000", "{url}");
        }
        assert_eq!(
            Harness::refusal(TYPE, "timeout: 0s"),
            "timeout: must be above 0 and at most 1m"
        );
        for (vllm, problem) in [
            ("url: 'http://a', endpointDiscovery: {}", "cannot be set with `url`"),
            ("caCertPath: ca.pem, endpointDiscovery: {}", "or settings of TLS"),
            ("clientKeyPath: key.pem", "must be set together"),
            ("endpointDiscovery: {minModelLen: 9}", "needs discoverModelLimits"),
            ("endpointDiscovery: {attemptTimeout: 0s}", "must be above 0"),
            ("endpointDiscovery: {loadBalancer: {type: least}}", "must be round-robin"),
        ] {
            let refusal = Harness::refusal(TYPE, &format!("vllm: {{{vllm}}}"));
            assert!(refusal.contains(problem), "{refusal}");
        }
    }
}
