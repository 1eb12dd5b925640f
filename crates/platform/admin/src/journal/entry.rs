//! What the journal knows of one request.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warmlane_director::{AttemptResult, Decision, Standing};
use warmlane_metrics::clip;
use warmlane_types::{Api, InferenceRequest};

/// A decision with more candidates is abridged once it is no longer among the latest.
const MAX_LASTING_CANDIDATES: usize = 32;

#[derive(Clone, Debug)]
pub(crate) enum Entry {
    /// It has been in the queue for this long.
    Waiting(Arc<Undecided>, Duration, Option<Box<Standing>>),
    /// Its client left before any decision, after this long in the queue if it was there.
    Abandoned(Arc<Undecided>, Option<Duration>),
    Decided(Arc<Record>),
}

/// An entry and its sequence number, from 1. A request in the queue has no number yet.
pub(crate) type Numbered = (Option<u64>, Entry);

/// A decision, and what has come of it so far.
#[derive(Debug)]
pub(crate) struct Record(Mutex<Course>);

/// A [`Record`] at one moment. Times count from the request's start.
#[derive(Clone, Debug)]
pub(crate) struct Course {
    pub(crate) decision: Arc<Decision>,
    /// When the request's first decision was made.
    pub(crate) first_sent: Duration,
    /// When this one was, or when the proxy went on to a fallback.
    pub(crate) sent: Duration,
    /// Only a stream has one. It is before `sent` if the stream was resumed.
    pub(crate) first_token: Option<Duration>,
    pub(crate) ending: Option<AttemptResult>,
}

/// How long a client waited for any output.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub(super) time: Duration,
    pub(super) is_for_token: bool,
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

impl Record {
    /// Of a `decision` that was made at the time `sent`, after an `earlier` one if it is a retry.
    pub(crate) fn new(
        decision: Arc<Decision>,
        sent: Duration,
        earlier: Option<&Course>,
    ) -> Arc<Self> {
        let first_sent = earlier.map_or(sent, |it| it.first_sent);
        Arc::new(Self(Mutex::new(Course {
            decision,
            first_sent,
            sent,
            first_token: None,
            ending: None,
        })))
    }

    pub(crate) fn course(&self) -> Course {
        self.0.lock().clone()
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Course)) {
        change(&mut self.0.lock());
    }
}

impl Entry {
    fn read<T>(
        &self,
        undecided: impl FnOnce(&Undecided) -> T,
        decided: impl FnOnce(&Course) -> T,
    ) -> T {
        match self {
            Self::Waiting(request, ..) | Self::Abandoned(request, _) => undecided(request),
            Self::Decided(record) => decided(&record.0.lock()),
        }
    }

    pub(super) fn request_id(&self) -> String {
        self.read(|it| it.request_id.clone(), |it| it.decision.request_id.clone())
    }

    /// When the request began.
    pub(crate) fn time(&self) -> Instant {
        self.read(|it| it.time, |it| it.decision.time)
    }

    pub(super) fn served_model(&self) -> Option<Arc<String>> {
        self.read(|_| None, |it| it.decision.served_model.clone())
    }

    pub(super) fn is_refused(&self) -> bool {
        self.read(|_| false, |it| it.decision.result.is_err())
    }

    pub(super) fn is_in_flight(&self) -> bool {
        self.read(|_| false, |it| it.decision.result.is_ok() && it.ending.is_none())
    }

    /// Of a request that ends `now`. One without a prompt, such as a WebSocket, has none.
    pub(super) fn wait(&self, now: Instant) -> Option<Wait> {
        let (tokens, began, first_token) = self.read(
            |it| (it.prompt_tokens, it.time, None),
            |it| (it.decision.prompt_tokens, it.decision.time, it.first_token),
        );
        let time = first_token.unwrap_or(now - began);
        (tokens > 0).then_some(Wait { time, is_for_token: first_token.is_some() })
    }

    /// Cuts a large decision down, if something else keeps it.
    pub(super) fn abridge_if_shared(&self) {
        if let Self::Decided(record) = self
            && Arc::strong_count(record) > 1
            && let decision = record.course().decision
            && decision.candidates.len() > MAX_LASTING_CANDIDATES
        {
            let abridged = Arc::new(decision.abridged());
            record.update(|course| course.decision = abridged);
        }
    }

    /// The memory that dropping it would free.
    pub(super) fn size(&self) -> usize {
        self.read(
            |it| size_of::<Undecided>() + it.request_id.capacity() + it.model.capacity(),
            |it| size_of::<Record>() + size(&it.decision),
        )
    }
}

fn size(decision: &Decision) -> usize {
    fn held<T>(list: &Vec<T>) -> usize {
        list.capacity() * size_of::<T>()
    }
    let runs = decision.runs.iter().map(|run| {
        let kept = run.filters.iter().flat_map(|filter| &filter.kept).map(held);
        let scores = run.scorers.iter().flat_map(|scorer| &scorer.scores).map(held);
        let terms = run.scorers.iter().map(|scorer| scorer.terms.heap_bytes());
        held(&run.filters)
            + held(&run.scorers)
            + held(&run.picked)
            + kept.chain(scores).chain(terms).sum::<usize>()
    });
    let refusal = decision.result.as_ref().err().map_or(0, |refusal| refusal.message.capacity());
    let texts = decision.request_id.capacity() + decision.model.capacity() + refusal;
    let lists = held(&decision.candidates) + held(&decision.runs) + runs.sum::<usize>();
    size_of::<Decision>() + texts + lists
}
