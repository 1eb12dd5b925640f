use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;

use kube::ResourceExt;
use kube::api::Object;
use serde::Deserialize;
use warmlane_plugin::{Endpoint, EndpointId};

use crate::api::ResourcePath;
use crate::watcher::Reading;

pub(crate) const PODS: ResourcePath = ["", "v1", "pods"];

/// The annotations that list a pod's active ports. The first one that it has counts.
const ACTIVE_PORTS: [&str; 2] =
    ["llm-d.ai/active-ports", "inference.networking.k8s.io/active-ports"];

/// Most of a pod's spec and status are skipped while parsing.
pub(crate) type Pod = Object<Option<PodSpec>, PodStatus>;

/// The endpoints of a pod that is ready: one for each of `ports` that it has active.
pub(crate) fn endpoints(pod: &Pod, namespace: &str, ports: &[u16]) -> Reading<Vec<Endpoint>> {
    let Some(status) = &pod.status else { return Ok(None) };
    let is_ready = status.conditions.iter().any(|it| it.kind == "Ready" && it.status == "True");
    if !is_ready || status.ip.is_empty() {
        return Ok(None);
    }
    let ip = status.ip.parse::<IpAddr>()?;
    let (name, labels) = (pod.name_any(), pod.labels());
    let active_ports = ACTIVE_PORTS.iter().find_map(|&key| pod.annotations().get(key));
    let is_active = |port: u16| {
        active_ports.is_none_or(|list| list.split(',').any(|it| it.trim().parse() == Ok(port)))
    };
    let node = pod.spec.as_ref().map_or("", |spec| &spec.node_name);
    let mut endpoints = Vec::new();
    for (rank, &port) in ports.iter().enumerate().filter(|&(_, &port)| is_active(port)) {
        let id = EndpointId::new(namespace, format!("{name}-rank-{rank}"));
        let port = NonZeroU16::new(port).ok_or("0 is not a port")?;
        let endpoint = Endpoint::new(id, SocketAddr::new(ip, port.get()), labels.clone());
        endpoints.push(endpoint.on_node(node, status.host_ip.parse().ok()));
    }
    Ok(Some(endpoints))
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct PodSpec {
    #[serde(rename = "nodeName")]
    node_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct PodStatus {
    #[serde(rename = "hostIP")]
    host_ip: String,
    #[serde(rename = "podIP")]
    ip: String,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn found(ip: &str, ready: &str, annotations: &Value) -> Vec<String> {
        let pod = json!({
            "metadata": {"name": "p", "labels": {"zone": "west"}, "annotations": annotations},
            "spec": {"containers": []},
            "status": {"podIP": ip, "conditions": [
                {"type": "Initialized", "status": "True"}, {"type": "Ready", "status": ready},
            ]},
        });
        let found = endpoints(&serde_json::from_value(pod).unwrap(), "ns", &[80, 81]).unwrap();
        let describe = |it: Endpoint| {
            let (ip, port) = (it.address().ip(), it.address().port());
            format!("{} {ip} {port} {}", it.id(), it.labels()["zone"])
        };
        found.into_iter().flatten().map(describe).collect()
    }

    #[test]
    fn a_ready_pod_has_an_endpoint_for_each_port() {
        let expected = ["ns/p-rank-0 fd00::1 80 west", "ns/p-rank-1 fd00::1 81 west"];
        assert_eq!(found("fd00::1", "True", &json!({})), expected);
        assert!(found("10.0.0.1", "False", &json!({})).is_empty());
        assert!(found("", "True", &json!({})).is_empty());
    }

    #[test]
    fn an_endpoint_knows_its_node() {
        let pod = json!({
            "metadata": {"name": "p"},
            "spec": {"nodeName": "n"},
            "status": {"podIP": "10.0.0.1", "hostIP": "10.1.0.1", "conditions": [
                {"type": "Ready", "status": "True"},
            ]},
        });
        let found = endpoints(&serde_json::from_value(pod).unwrap(), "ns", &[80]).unwrap().unwrap();
        assert_eq!(found[0].node_name(), Some("n"));
        assert_eq!(found[0].node_ip(), Some([10, 1, 0, 1].into()));
    }

    #[test]
    fn active_ports_keep_their_ranks() {
        let (new, old) = ("llm-d.ai/active-ports", "inference.networking.k8s.io/active-ports");
        let active = |annotations| found("10.0.0.1", "True", &annotations);
        assert_eq!(active(json!({old: "x, 81,99"})), ["ns/p-rank-1 10.0.0.1 81 west"]);
        assert_eq!(active(json!({new: "80", old: "81"})), ["ns/p-rank-0 10.0.0.1 80 west"]);
        assert!(active(json!({new: ""})).is_empty());
    }
}
