//! The `InferencePool`, in both its versions.

use std::num::NonZeroU16;

use serde::Deserialize;
use warmlane_plugin::Labels;

use crate::api::{Custom, ResourcePath};
use crate::selector::Selector;
use crate::watcher::Reading;

pub(crate) const GROUP: &str = "inference.networking.k8s.io";
pub(crate) const OLD_GROUP: &str = "inference.networking.x-k8s.io";

pub(crate) const POOLS: ResourcePath = [GROUP, "v1", "inferencepools"];
pub(crate) const OLD_POOLS: ResourcePath = [OLD_GROUP, "v1alpha2", "inferencepools"];

/// Which pods serve, and on which ports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pool {
    pub(crate) selector: Selector,
    pub(crate) ports: Vec<u16>,
}

impl Pool {
    pub(crate) fn read(object: Custom) -> Reading<Self> {
        let Spec { selector, target_ports } =
            serde_json::from_value(object.spec.unwrap_or_default())?;
        if target_ports.is_empty() {
            return Err("it has no targetPorts".into());
        }
        let ports = target_ports.iter().map(|port| port.number.get()).collect();
        Ok(Some(Self { selector: Selector::matching(&selector.match_labels)?, ports }))
    }

    pub(crate) fn read_old(object: Custom) -> Reading<Self> {
        let OldSpec { selector, target_port_number } =
            serde_json::from_value(object.spec.unwrap_or_default())?;
        let ports = vec![target_port_number.get()];
        Ok(Some(Self { selector: Selector::matching(&selector)?, ports }))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    selector: LabelSelector,
    target_ports: Vec<Port>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LabelSelector {
    match_labels: Labels,
}

#[derive(Deserialize)]
struct Port {
    number: NonZeroU16,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OldSpec {
    selector: Labels,
    target_port_number: NonZeroU16,
}
