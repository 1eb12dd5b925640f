//! The flags that reach into a profile: upstream's feature gates and old scraping flags, and `--api-keys`.

use std::path::Path;

use anyhow::Context;
use serde_json::{Map, Value, json};
use warmlane_config::FeatureGate;

use crate::flags::{ScrapeFlags, ServerFlags};

type Parameters = Map<String, Value>;

#[derive(Clone, Debug)]
pub(crate) struct Defaults {
    /// What the plugins of each type have unless the profile says otherwise.
    parameters: Vec<(&'static str, Parameters)>,
    pub(super) gates: Vec<FeatureGate>,
}

impl Defaults {
    pub(crate) fn of(ServerFlags { scraping: flags, feature_gates, .. }: &ServerFlags) -> Self {
        let all =
            [("metrics-data-source", source(flags)), ("core-metrics-extractor", extractor(flags))];
        let parameters = all.into_iter().filter(|(_, parameters)| !parameters.is_empty()).collect();
        Self { parameters, gates: feature_gates.clone() }
    }

    /// The same for the main profile, which has the file of `api_keys` if there is one.
    pub(crate) fn with_keys(mut self, api_keys: Option<&Path>) -> Self {
        let parameters =
            api_keys.map(|it| Map::from_iter([("path".into(), it.to_string_lossy().into())]));
        self.parameters.extend(parameters.map(|it| ("api-key-authenticator", it)));
        self
    }

    /// The valid profile `text` with these defaults written into it, if there are any.
    pub(super) fn applied_to(&self, text: &[u8]) -> anyhow::Result<Option<Vec<u8>>> {
        if self.parameters.is_empty() {
            return Ok(None);
        }
        let mut profile: Parameters = warmlane_yaml::parse(text)?.deserialize()?;
        let mut plugins: Vec<Parameters> = take(&mut profile, "plugins")?;
        for (type_name, defaults) in &self.parameters {
            let is_it = |plugin: &Parameters| plugin.get("type").is_some_and(|it| it == type_name);
            // Under its type's name, a declared plugin stands in for the implied one.
            if !plugins.iter().any(is_it) {
                plugins.push(Map::from_iter([("type".into(), json!(type_name))]));
            }
            for plugin in plugins.iter_mut().filter(|plugin| is_it(plugin)) {
                let mut parameters = defaults.clone();
                for (name, stated) in take::<Parameters>(plugin, "parameters")? {
                    if !parameters.contains_key(&name) || !stated.is_null() {
                        parameters.insert(name, stated);
                    }
                }
                plugin.insert("parameters".into(), parameters.into());
            }
        }
        profile.insert("plugins".into(), plugins.into());
        Ok(Some(serde_json::to_vec(&profile)?))
    }
}

/// Removes the value of `key`, which may be null or absent.
fn take<T>(map: &mut Parameters, key: &str) -> anyhow::Result<T>
where
    T: Default + serde::de::DeserializeOwned,
{
    let value = serde_json::from_value::<Option<T>>(map.remove(key).unwrap_or_default());
    Ok(value.with_context(|| format!("cannot read `{key}`"))?.unwrap_or_default())
}

fn source(flags: &ScrapeFlags) -> Parameters {
    let parameters = [
        // Port 0 stands for the one that serves inference.
        ("port", json!(flags.model_server_metrics_port.filter(|&port| port != 0))),
        ("path", json!(flags.model_server_metrics_path)),
        ("scheme", json!(flags.model_server_metrics_scheme)),
        ("insecureSkipVerify", json!(flags.model_server_metrics_https_insecure_skip_verify)),
    ];
    let given = parameters.into_iter().filter(|(_, value)| !value.is_null());
    given.map(|(name, value)| (name.into(), value)).collect()
}

/// The flags redefine `vllm`, which is tried first on every pod without a label.
fn extractor(flags: &ScrapeFlags) -> Parameters {
    let specs = [
        ("queuedRequestsSpec", &flags.total_queued_requests_metric, "vllm:num_requests_waiting"),
        ("runningRequestsSpec", &flags.total_running_requests_metric, "vllm:num_requests_running"),
        ("kvUsageSpec", &flags.kv_cache_usage_percentage_metric, "vllm:kv_cache_usage_perc"),
        ("loraSpec", &flags.lora_info_metric, "vllm:lora_requests_info"),
        ("cacheInfoSpec", &flags.cache_info_metric, "vllm:cache_config_info"),
    ];
    if specs.iter().all(|(_, given, _)| given.is_none()) {
        return Map::new();
    }
    let mut engine = json!({"name": "vllm", "promptTokensSpec": "vllm:prompt_tokens_total"});
    for (name, given, usual) in specs {
        engine[name] = given.as_deref().unwrap_or(usual).into();
    }
    Map::from_iter([("engineConfigs".into(), json!([engine]))])
}
