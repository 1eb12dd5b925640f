//! The parameters that the affinity scorer and filter share.

use warmlane_plugin::{HeaderEdits, InvalidParameter, config};

/// The parameters of a session-affinity plugin.
#[config]
#[expect(clippy::struct_field_names, reason = "these are upstream's names")]
pub(crate) struct Config {
    /// Where a session's endpoint is stored. With `encoded_endpoint_header` each response names it
    /// in a header, which the client sends back. With `session_id` this replica remembers it.
    #[default(Strategy::EncodedEndpointHeader)]
    pub(crate) strategy: Strategy,
    /// The scheduling profile whose pick the session is bound to. If unset it is the primary one.
    pub(crate) profile_name: Option<String>,
    /// For the strategy `encoded_endpoint_header`.
    #[default]
    pub(crate) encoded_endpoint_header_config: TokenConfig,
    /// For the strategy `session_id`.
    #[default]
    pub(crate) session_id_config: SessionIdConfig,
}

#[config]
#[serde(rename_all = "snake_case")]
pub(crate) enum Strategy {
    EncodedEndpointHeader,
    SessionId,
}

#[config]
pub(crate) struct TokenConfig {
    /// The header, whose value is the endpoint's `namespace/name` in base64.
    #[default("x-session-token")]
    pub(crate) header: String,
}

#[config]
pub(crate) struct SessionIdConfig {
    /// Where to look for the session id, in order. If empty, it is the header `x-session-id`.
    #[default]
    pub(crate) sources: Vec<SourceConfig>,
    /// How long an idle session keeps its endpoint.
    #[default(300.0)]
    pub(crate) eviction_ttl_seconds: f64,
    /// How many sessions to remember. Beyond it, the one that has been idle longest is forgotten.
    #[default(100_000)]
    pub(crate) max_sessions: usize,
    /// Ignored: a session expires on time, with no sweep.
    pub(crate) eviction_sweep_seconds: Option<f64>,
}

#[config]
pub(crate) struct SourceConfig {
    /// A request header.
    pub(crate) header: Option<String>,
    /// `SessionIDDataKey`, in place of `header`: what a `session-id-producer` found.
    pub(crate) attribute: Option<String>,
    /// That producer's name, if it is not its type.
    pub(crate) producer: Option<String>,
}

pub(crate) fn check_header(
    parameter: &'static str,
    name: String,
) -> Result<String, InvalidParameter> {
    let rule = format!("{name:?} is not a header's name");
    InvalidParameter::check(parameter, HeaderEdits::is_valid_name(&name), &rule).map(|()| name)
}
