//! Which of the pool's pods are asked for tokens, and on which port.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::time::Duration;

use warmlane_plugin::{Endpoint, GoDuration, InvalidParameter, Labels, config};

use crate::events::rank_in_pod;

#[config]
pub(crate) struct EndpointDiscovery {
    /// The first rule that selects a pod gives its port. If there are rules, a pod that none selects is
    /// not asked.
    #[default]
    port_rules: Vec<PortRule>,
    /// Ignored: pods are asked at random, which spreads the calls as evenly.
    load_balancer: Option<LoadBalancer>,
    /// How long one pod may take, so that there is time left to ask another.
    attempt_timeout: Option<GoDuration>,
    /// Whether to ask only the pods whose `/v1/models` gives a context length for `modelName`.
    #[default(false)]
    discover_model_limits: bool,
    /// The least context length that a pod must have to be asked, from `/v1/models` or
    /// `contextLimitLabel`.
    #[default(0)]
    min_model_len: u64,
    /// A label that gives a pod's context length. A pod without it is not asked.
    context_limit_label: Option<String>,
}

#[config]
struct LoadBalancer {
    /// Only `round-robin`.
    #[serde(rename = "type")]
    kind: Option<String>,
}

#[config]
struct PortRule {
    /// A Kubernetes label selector. An empty one selects all.
    #[default]
    selector: Selector,
    /// The port of a pod's first rank. Each further rank has the next.
    base_port: NonZeroU16,
}

#[config]
struct Selector {
    /// Labels that a pod must have, each with exactly this value.
    #[default]
    match_labels: Labels,
    /// Further requirements, as in `label-selector-filter`.
    #[default]
    match_expressions: Vec<Requirement>,
}

#[config]
struct Requirement {
    /// The label's key.
    key: String,
    /// How the label is tested.
    operator: Operator,
    /// The values for `In` and `NotIn`.
    #[default]
    values: Vec<String>,
}

#[config]
#[serde(rename_all = "PascalCase")]
enum Operator {
    /// The label has one of the values.
    In,
    /// The label is absent, or has none of the values.
    NotIn,
    /// The label is present.
    Exists,
    /// The label is absent.
    DoesNotExist,
}

/// A checked [`EndpointDiscovery`].
pub(crate) struct Renderers {
    port_rules: Vec<PortRule>,
    length_label: Option<String>,
    pub(crate) attempt_timeout: Duration,
    pub(crate) min_length: u64,
    pub(crate) asks_length: bool,
    /// The model whose context length is asked for.
    pub(crate) model: Option<String>,
}

impl EndpointDiscovery {
    pub(crate) fn check(self, model: Option<String>) -> Result<Renderers, InvalidParameter> {
        let balancer = self.load_balancer.and_then(|balancer| balancer.kind).unwrap_or_default();
        InvalidParameter::check(
            "vllm.endpointDiscovery.loadBalancer.type",
            matches!(balancer.as_str(), "" | "round-robin"),
            "must be round-robin",
        )?;
        let attempt_timeout = self.attempt_timeout.map_or(Duration::MAX, |timeout| timeout.0);
        InvalidParameter::check(
            "vllm.endpointDiscovery.attemptTimeout",
            !attempt_timeout.is_zero(),
            "must be above 0",
        )?;
        let length_label = self.context_limit_label.filter(|label| !label.is_empty());
        InvalidParameter::check(
            "vllm.endpointDiscovery.minModelLen",
            self.min_model_len == 0 || self.discover_model_limits || length_label.is_some(),
            "needs discoverModelLimits or contextLimitLabel",
        )?;
        Ok(Renderers {
            port_rules: self.port_rules,
            length_label,
            attempt_timeout,
            min_length: self.min_model_len.max(1),
            asks_length: self.discover_model_limits,
            model,
        })
    }
}

impl Renderers {
    /// The address at which `pod` is asked for tokens, unless its labels rule it out.
    pub(crate) fn address_of(&self, pod: &Endpoint) -> Option<SocketAddr> {
        if let Some(label) = &self.length_label
            && pod.label(label)?.parse::<u64>().ok()? < self.min_length
        {
            return None;
        }
        if self.port_rules.is_empty() {
            return Some(pod.address());
        }
        let rule = self.port_rules.iter().find(|rule| rule.selector.selects(pod))?;
        let port = rule.base_port.checked_add(rank_in_pod(pod))?;
        Some(SocketAddr::new(pod.address().ip(), port.get()))
    }
}

impl Selector {
    fn selects(&self, pod: &Endpoint) -> bool {
        let is_met = |Requirement { key, operator, values }: &Requirement| {
            let label = pod.label(key);
            let is_listed = values.iter().any(|value| label == Some(value));
            match operator {
                Operator::In => is_listed,
                Operator::NotIn => !is_listed,
                Operator::Exists => label.is_some(),
                Operator::DoesNotExist => label.is_none(),
            }
        };
        self.match_labels.iter().all(|(key, value)| pod.label(key) == Some(value))
            && self.match_expressions.iter().all(is_met)
    }
}
