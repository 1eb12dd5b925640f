//! Asks the profile's authenticator who a client is.

use warmlane_plugin::Grant;
use warmlane_plugin::runtime::Named;
use warmlane_types::{ErrorCode, InferenceRequest, Rejection};

use crate::context::Context;
use crate::plugin_failure::plugin_failed;

const CREDENTIAL_HEADERS: [&str; 2] = ["authorization", "x-api-key"];

/// The grant of `request`. If there is an authenticator, the credentials go from its headers, and their names to `removed`.
pub(crate) fn authenticate(
    context: &Context,
    request: &mut InferenceRequest,
    removed: &mut Vec<String>,
) -> Result<Option<Named<dyn Grant>>, Rejection> {
    let Some(authenticator) = &context.pipeline.authenticator else { return Ok(None) };
    // Only an operator can ask for a dry run.
    let grant = if request.is_dry_run {
        Some(Ok(None))
    } else {
        authenticator.call(&context.shared.host, "authenticate", |it| it.authenticate(request))
    };
    let others = request.headers.iter().filter(|(name, _)| !CREDENTIAL_HEADERS.contains(name));
    request.headers = others.collect();
    removed.extend(CREDENTIAL_HEADERS.map(str::to_owned));

    let Named { name, type_name, .. } = authenticator.clone();
    let grant = grant.unwrap_or_else(|| Err(plugin_failed(ErrorCode::Internal, &name)))?;
    Ok(grant.map(|plugin| Named { name, type_name, plugin }))
}
