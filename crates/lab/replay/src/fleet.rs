use std::time::Duration;

use serde::Deserialize;
use warmlane_plugin::Labels;
use warmlane_sim::EngineConfig;

use crate::autoscaler::Autoscaling;
use crate::wire;

/// The modelled pods. Read from YAML, every key is optional.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Fleet {
    /// How many pods there are.
    pub pods: u16,
    /// How many of them, from the first on, refuse every request's connection.
    pub(crate) unreachable_pods: u16,
    /// The size and speed of each.
    pub engine: EngineConfig,
    /// How many times slower than `engine` each pod is. The list repeats over the pods.
    pub slowdowns: Vec<f64>,
    /// Each pod's labels, beside its `zone`. The list repeats over the pods.
    pub labels: Vec<Labels>,
    /// The model that each pod serves. The list repeats over the pods.
    pub models: Vec<String>,
    /// Whether responses report usage at all.
    pub(crate) reports_usage: bool,
    /// Whether usage has `cached_tokens`, as with vLLM's `--enable-prompt-tokens-details`.
    pub(crate) reports_cached_tokens: bool,
    /// The bytes of text in a token.
    pub bytes_per_token: u8,
    /// The share of requests that go straight to a random pod, unseen by the router and its report.
    pub(crate) bypass_share: f64,
    /// The fixed time that a pod takes to tokenize a prompt.
    pub(crate) tokenize_ms: f64,
    /// What each token adds to that.
    pub(crate) tokenize_token_ms: f64,
    /// How the number of pods follows the load, if it does.
    pub autoscaling: Option<Autoscaling>,
}

impl Default for Fleet {
    fn default() -> Self {
        Self {
            pods: 8,
            unreachable_pods: 0,
            engine: EngineConfig::default(),
            slowdowns: vec![1.0],
            labels: Vec::new(),
            models: vec![wire::MODEL.to_owned()],
            reports_usage: true,
            reports_cached_tokens: true,
            bytes_per_token: 4,
            bypass_share: 0.0,
            tokenize_ms: 3.0,
            tokenize_token_ms: 0.002,
            autoscaling: None,
        }
    }
}

impl Fleet {
    /// The labels of the pod at `position`.
    pub fn labels_of(&self, position: usize) -> Labels {
        let mut labels = warmlane_sim::pod_labels(position);
        labels.extend(self.labels.iter().cycle().nth(position).cloned().unwrap_or_default());
        labels
    }

    /// The model of the pod at `position`.
    pub fn model_of(&self, position: usize) -> &str {
        position.checked_rem(self.models.len()).map_or(wire::MODEL, |at| &self.models[at])
    }

    /// The positions of the pods that serve `model`.
    pub fn pods_of(&self, model: &str) -> Vec<usize> {
        (0..self.pods.into()).filter(|&pod| self.model_of(pod) == model).collect()
    }

    pub(crate) fn tokenize_time(&self, tokens: usize) -> Duration {
        let milliseconds = self.tokenize_ms + self.tokenize_token_ms * tokens as f64;
        Duration::try_from_secs_f64(milliseconds / 1000.0).unwrap_or(Duration::MAX)
    }

    /// The engine of each pod, or what is wrong with the settings.
    pub(crate) fn engines(&self) -> Result<Vec<EngineConfig>, &'static str> {
        if self.pods == 0 {
            return Err("`pods` must be at least 1");
        }
        if self.unreachable_pods >= self.pods {
            return Err("`unreachablePods` must be less than `pods`");
        }
        let is_plain = |it: char| it.is_ascii_graphic() && !matches!(it, '"' | '\\');
        if self.models.iter().any(|name| name.is_empty() || !name.chars().all(is_plain)) {
            return Err(
                "`models` must list words of printable ASCII, without quotes or backslashes",
            );
        }
        if !(1..=16).contains(&self.bytes_per_token) {
            return Err("`bytesPerToken` must be from 1 to 16");
        }
        if !(0.0..=1.0).contains(&self.bypass_share) {
            return Err("`bypassShare` must be from 0 to 1");
        }
        if ![self.tokenize_ms, self.tokenize_token_ms].iter().all(|ms| (0.0..=1e6).contains(ms)) {
            return Err("`tokenizeMs` and `tokenizeTokenMs` must be from 0 to 1000000");
        }
        if self.slowdowns.is_empty()
            || !self.slowdowns.iter().all(|slowdown| (0.001..=1000.0).contains(slowdown))
        {
            return Err("`slowdowns` must list numbers from 0.001 to 1000");
        }
        if let Some(Autoscaling { target, first_pods, .. }) = self.autoscaling {
            if !(target > 0.0 && (1..=self.pods).contains(&first_pods)) {
                return Err(
                    "`autoscaling` needs a `target` above 0, and `firstPods` from 1 to `pods`",
                );
            }
            if self.models.len() > 1 || self.bypass_share > 0.0 || self.unreachable_pods > 0 {
                return Err(
                    "`autoscaling` does not go with several `models`, `bypassShare` or `unreachablePods`",
                );
            }
        }
        let slowdowns = self.slowdowns.iter().cycle().take(self.pods.into());
        Ok(slowdowns.map(|&slowdown| self.engine.slowed(slowdown)).collect())
    }
}
