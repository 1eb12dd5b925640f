//! Which adapter and salt a request's blocks are cached under, and whether events show that.

use memchr::memmem;
use warmlane_kv_events::Caches;
use warmlane_parser::Fields;
use warmlane_plugin::{Candidate, InferenceRequest};
use warmlane_prefix_cache::Seed;

/// SGLang isolates caches by these fields, but its events do not include their values.
const UNREPORTED_FIELDS: [&str; 2] = ["extra_key", "lora_path"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Model {
    Base,
    Adapter,
    /// Another name for the base model, or an adapter that no event has named yet.
    Unknown,
}

/// The kind of model that `request` names and the seed of its chain, unless events cannot match it.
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
        // SGLang's `BASE:ADAPTER`. Older versions report an adapter's blocks as the base model's.
        caches.is_adapter(adapter).then_some((Model::Adapter, adapter))?
    } else {
        (Model::Unknown, "")
    };
    Some((model, caches.seed(adapter, &request.cache_salt)))
}

pub(super) fn has_unreported_field(body: &[u8]) -> bool {
    // A substring search nearly always rules the field out, and is far cheaper than parsing.
    let is_mentioned = |name: &&&str| memmem::find(body, name.as_bytes()).is_some();
    let is_set = |name: &&str| Fields::read(body).is_none_or(|fields| fields.get(name).is_some());
    UNREPORTED_FIELDS.iter().filter(is_mentioned).any(is_set)
}
