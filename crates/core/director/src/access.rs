//! Holds a request to what its client was granted.

use std::sync::Once;

use warmlane_metrics::clip;
use warmlane_plugin::Grant;
use warmlane_types::{ErrorCode, Rejection};

use crate::plugin_failure::plugin_failed;
use crate::pod_key::PodKey;
use crate::request::Inner;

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
        verdict.unwrap_or_else(|| Err(plugin_failed(ErrorCode::Internal, &grant.name)))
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
