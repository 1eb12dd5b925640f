//! The few fields of an object that are read. The rest are skipped while parsing.

use serde::Deserialize;
use serde::de::IgnoredAny;
use warmlane_plugin::Labels;

#[derive(Clone, Deserialize)]
pub(crate) struct Object<Spec, Status> {
    pub(crate) metadata: Metadata,
    #[serde(default)]
    pub(crate) spec: Spec,
    #[serde(default)]
    pub(crate) status: Status,
}

/// An object of a CRD. Its spec is read afterwards, so that a malformed one does not fail its list.
pub(crate) type Custom = Object<serde_json::Value, IgnoredAny>;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) name: String,
    pub(crate) resource_version: String,
    /// In UTC and whole seconds, so it sorts as text.
    pub(crate) creation_timestamp: Option<String>,
    pub(crate) deletion_timestamp: Option<IgnoredAny>,
    pub(crate) labels: Labels,
    pub(crate) annotations: Annotations,
}

#[derive(Clone, Default, Deserialize)]
pub(crate) struct Annotations {
    #[serde(rename = "llm-d.ai/active-ports")]
    pub(crate) active_ports: Option<String>,
    #[serde(rename = "inference.networking.k8s.io/active-ports")]
    pub(crate) old_active_ports: Option<String>,
}

/// One page of a list.
#[derive(Deserialize)]
pub(crate) struct Page<T> {
    pub(crate) metadata: PageMetadata,
    pub(crate) items: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PageMetadata {
    pub(crate) resource_version: String,
    /// Empty on the last page.
    #[serde(rename = "continue")]
    pub(crate) next: String,
}
