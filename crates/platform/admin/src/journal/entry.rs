//! What the journal knows of one request.

use std::sync::Arc;
use std::time::{Duration, Instant};

use warmlane_director::Decision;
use warmlane_metrics::clip;
use warmlane_types::{Api, InferenceRequest};

#[derive(Clone, Debug)]
pub(crate) enum Entry {
    /// It has been in the queue for this long.
    Waiting(Arc<Undecided>, Duration),
    /// Its client left before any decision, after this long in the queue if it was there.
    Abandoned(Arc<Undecided>, Option<Duration>),
    Decided(Arc<Decision>),
}

/// A request that has neither been given an endpoint nor been refused.
#[derive(Debug)]
pub(crate) struct Undecided {
    pub(crate) request_id: String,
    pub(crate) model: String,
    pub(crate) api: Api,
    /// When the request began.
    pub(crate) time: Instant,
    pub(crate) prompt_tokens: u64,
}

impl Undecided {
    pub(super) fn new(request: &InferenceRequest, time: Instant) -> Arc<Self> {
        Arc::new(Self {
            request_id: clip(&request.id).to_owned(),
            model: clip(&request.model).to_owned(),
            api: request.api,
            time,
            prompt_tokens: request.prompt.tokens(),
        })
    }
}

impl Entry {
    pub(super) fn request_id(&self) -> &str {
        match self {
            Self::Waiting(request, _) | Self::Abandoned(request, _) => &request.request_id,
            Self::Decided(decision) => &decision.request_id,
        }
    }

    /// When the request began.
    pub(crate) fn time(&self) -> Instant {
        match self {
            Self::Waiting(request, _) | Self::Abandoned(request, _) => request.time,
            Self::Decided(decision) => decision.time,
        }
    }

    /// The memory that dropping it would free.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Waiting(request, _) | Self::Abandoned(request, _) => {
                size_of::<Undecided>() + request.request_id.capacity() + request.model.capacity()
            }
            Self::Decided(decision) => size(decision),
        }
    }
}

fn size(decision: &Decision) -> usize {
    fn held<T>(list: &Vec<T>) -> usize {
        list.capacity() * size_of::<T>()
    }
    let runs = decision.runs.iter().map(|run| {
        let kept = run.filters.iter().flat_map(|filter| &filter.kept).map(held);
        let scores = run.scorers.iter().flat_map(|scorer| &scorer.scores).map(held);
        held(&run.filters)
            + held(&run.scorers)
            + held(&run.picked)
            + kept.chain(scores).sum::<usize>()
    });
    let refusal = decision.result.as_ref().err().map_or(0, |refusal| refusal.message.capacity());
    let texts = decision.request_id.capacity() + decision.model.capacity() + refusal;
    let lists = held(&decision.candidates) + held(&decision.runs) + runs.sum::<usize>();
    size_of::<Decision>() + texts + lists
}
