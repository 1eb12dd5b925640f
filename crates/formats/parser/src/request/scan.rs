use std::ops::Range;

use bytes::Bytes;
use warmlane_types::{Api, InferenceRequest};

use super::claims;
use crate::ModelPlace;
use crate::stream_usage::UsagePlace;

/// Where a request's body has the fields that may be changed before it is forwarded.
#[derive(Debug, Default)]
pub struct Scan {
    /// The body that the ranges refer to: the request's own, or its conversion to UTF-8.
    pub(super) body: Bytes,
    pub(super) places: Places,
    pub(super) obstacle: Option<String>,
    pub(super) usage_edit: Option<(Range<usize>, String)>,
}

#[derive(Debug, Default)]
pub(super) struct Places {
    pub(super) model: Option<ModelPlace>,
    /// The byte ranges to remove so that no claim is left.
    pub(super) claims: Vec<Range<usize>>,
    pub(super) usage: UsagePlace,
}

impl Scan {
    /// Whether the body names a model, which can then be replaced.
    pub fn has_model(&self) -> bool {
        self.places.model.is_some()
    }

    /// Why the scan may have missed claims that an engine would read.
    pub fn obstacle(&self) -> Option<&str> {
        let has_too_many = self.places.claims.len() > claims::MAX_CUTS;
        self.obstacle.as_deref().or(has_too_many.then_some("it has over 64 such fields"))
    }

    /// Whether the body has a claim: a field that sets a priority, a rank or a pod.
    pub fn has_claims(&self) -> bool {
        !self.places.claims.is_empty()
    }

    /// Leaves the claims out of [`Scan::edit`]'s changes.
    pub fn keep_claims(&mut self) {
        self.places.claims.clear();
    }

    /// Has [`Scan::edit`] ask for the usage of `request`'s stream, and returns whether it has to. Other APIs and
    /// other responses always report theirs.
    pub fn ask_for_usage(&mut self, request: &InferenceRequest) -> bool {
        let is_optional =
            request.is_streaming && matches!(request.api, Api::Chat | Api::Completions);
        self.usage_edit = self.places.usage.edit().filter(|_| is_optional);
        self.usage_edit.is_some()
    }

    /// The body without its claims to a priority, a rank or a pod, and with any new `model`. It is
    /// `None` if that changes nothing.
    pub fn edit(self, model: Option<&str>) -> Option<Bytes> {
        let renaming = self.places.model.zip(model).map(|(place, model)| place.edit(model));
        let cuts = self.places.claims.into_iter().map(|span| (span, String::new()));
        let mut edits: Vec<_> = cuts.chain(renaming).chain(self.usage_edit).collect();
        if edits.is_empty() {
            return None;
        }
        edits.sort_unstable_by_key(|(span, _)| (span.start, span.end));
        let added: usize = edits.iter().map(|(_, text)| text.len()).sum();
        let (mut edited, mut at) = (Vec::with_capacity(self.body.len() + added), 0);
        for (span, text) in edits {
            edited.extend_from_slice(&self.body[at..span.start]);
            edited.extend_from_slice(text.as_bytes());
            at = span.end;
        }
        edited.extend_from_slice(&self.body[at..]);
        Some(edited.into())
    }
}
