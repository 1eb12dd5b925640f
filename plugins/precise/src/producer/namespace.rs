//! Which of an engine's caches a request can hit, and whether its events tell that one apart.

use memchr::memmem;
use warmlane_kv_events::Caches;
use warmlane_parser::Fields;
use warmlane_plugin::{Candidate, InferenceRequest};
use warmlane_prefix_cache::Seed;

/// SGLang keeps the caches of these fields apart, and its events do not say by which value.
const UNTOLD_FIELDS: [&str; 2] = ["extra_key", "lora_path"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Model {
    Base,
    Adapter,
    /// Another name for the base model, or an adapter that no event has named yet.
    Unknown,
}

/// What the model of `request` is and what its chain starts from, unless events cannot tell its blocks.
pub(super) fn of(
    request: &InferenceRequest,
    caches: &Caches,
    candidates: &[Candidate<'_>],
) -> Option<(Model, Seed)> {
    let name = request.model.as_str();
    let is_served = |pod: &Candidate<'_>| pod.metrics().model.as_deref() == Some(name);
    let (model, adapter) = if caches.is_adapter(name) {
        (Model::Adapter, name)
    } else if name.is_empty() || candidates.iter().any(is_served) {
        (Model::Base, "")
    } else if let Some((_, adapter)) = name.rsplit_once(':') {
        // This is SGLang's `BASE:ADAPTER`. Its older events pass an adapter's blocks off as the base's.
        caches.is_adapter(adapter).then_some((Model::Adapter, adapter))?
    } else {
        (Model::Unknown, "")
    };
    Some((model, caches.seed(adapter, &request.cache_salt)))
}

pub(super) fn has_untold_field(body: &[u8]) -> bool {
    // A search is far cheaper than a reading, and nearly always enough.
    let is_mentioned = |name: &&&str| memmem::find(body, name.as_bytes()).is_some();
    let is_set = |name: &&str| Fields::read(body).is_none_or(|fields| fields.get(name).is_some());
    UNTOLD_FIELDS.iter().filter(is_mentioned).any(is_set)
}
