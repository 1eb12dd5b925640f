//! Asks the profile's authenticator who a client is, and holds the request to the answer.

use std::fmt;
use std::sync::{Arc, Once};

use warmlane_metrics::clip;
use warmlane_plugin::Grant;
use warmlane_plugin::runtime::Named;
use warmlane_types::{ErrorCode, InferenceRequest, Rejection};

use crate::context::Context;
use crate::request::Inner;

const CREDENTIAL_HEADERS: [&str; 2] = ["authorization", "x-api-key"];

/// The key that the pods ask for.
#[derive(Clone)]
pub struct PodKey(Arc<str>);

impl PodKey {
    /// The key, unless `text` is empty or cannot stand in a header.
    pub fn new(text: &str) -> Option<Self> {
        let is_valid = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        is_valid.then(|| Self(format!("Bearer {text}").into()))
    }

    /// The value of the header `authorization`.
    pub fn authorization(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for PodKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PodKey")
    }
}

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
    let grant = grant.unwrap_or_else(|| Err(failed(&name)))?;
    Ok(grant.map(|plugin| Named { name, type_name, plugin }))
}

fn failed(plugin: &str) -> Rejection {
    Rejection::new(ErrorCode::Internal, format!("the plugin {plugin} failed"))
}

impl Inner {
    /// Runs a `hook` of the request's grant, if it has one and that does not panic.
    pub(crate) fn ask_grant<T>(
        &self,
        hook: &'static str,
        ask: impl FnOnce(&(dyn Grant + 'static)) -> T,
    ) -> Option<T> {
        self.grant.as_ref()?.call(&self.context.shared.host, hook, ask)
    }

    pub(crate) fn may_use(&self, model: &str) -> bool {
        self.grant.is_none() || self.ask_grant("may_use", |it| it.may_use(model)) == Some(true)
    }

    /// Refuses a model that the client may not use, whether or not it exists.
    pub(crate) fn check_model(&self) -> Result<(), Rejection> {
        let (asked, model) = (self.request.requested_model(), &self.request.model);
        let needs_none = model.is_empty()
            && self.request.prompt.tokens() == 0
            && !self.request.headers.asks_for_websocket();
        if needs_none || self.may_use(asked) || self.may_use(model) {
            return Ok(());
        }
        let message = match asked {
            "" => "this API key is for certain models, and the request names none".to_owned(),
            _ => format!("this API key may not use the model `{}`", clip(asked)),
        };
        Err(Rejection::new(ErrorCode::Forbidden, message))
    }

    /// Refuses a request that is past its client's limits.
    pub(crate) fn check_allowance(&self) -> Result<(), Rejection> {
        let Some(grant) = &self.grant else { return Ok(()) };
        let verdict = self.ask_grant("admit", |it| it.admit(&self.request));
        verdict.unwrap_or_else(|| Err(failed(&grant.name)))
    }

    /// The key to send to the pod. Only a known client's request gets it, or the pods would be open to all.
    pub(crate) fn pod_key(&self) -> Option<&PodKey> {
        let key = self.context.shared.settings.pod_key.as_ref().filter(|_| self.grant.is_some())?;
        if !self.may_carry_pod_key {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!(
                    "a proxy on another machine is not given the pods' key; have it add that itself, or pass \
                     --reveal-pod-key"
                );
            });
        }
        self.may_carry_pod_key.then_some(key)
    }
}
