//! A bounded record of recent decisions.

mod entry;
mod recent;
mod timeline;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warmlane_director::{AttemptResult, Decision, Event, Observer, Watcher};
use warmlane_metrics::clip;
use warmlane_plugin::Host;
use warmlane_types::{Failure, InferenceRequest};

pub(crate) use self::entry::{Entry, Undecided};
use self::recent::Recent;
pub(crate) use self::timeline::{BUCKET, Bucket, Timeline};

const MAX_DECISIONS: usize = 1000;

/// A decision grows with the pool, so a large pool reaches this bound first.
const MAX_BYTES: usize = 8 << 20;

/// The latest decisions, the requests in the queue, and a timeline of results.
#[derive(Debug)]
pub struct Journal {
    host: Host,
    start: Instant,
    /// Every request takes this lock, so nothing is formatted or freed under it.
    history: Mutex<History>,
    /// The requests in the queue, oldest first, with the times at which they joined it.
    waiting: Mutex<BTreeMap<u64, (Arc<Undecided>, Instant)>>,
}

#[derive(Debug)]
struct History {
    decisions: Recent<Entry>,
    timeline: Timeline,
}

/// An entry and its sequence number, from 1. A request in the queue has no number yet.
pub(crate) type Numbered = (Option<u64>, Entry);

impl Journal {
    /// An empty journal on `host`'s clock.
    pub fn new(host: &Host) -> Self {
        let decisions = Recent::new(MAX_DECISIONS, MAX_BYTES);
        let history = Mutex::new(History { decisions, timeline: Timeline::new() });
        Self { host: host.clone(), start: host.now(), history, waiting: Mutex::default() }
    }

    /// The id of the latest request, if there has been one.
    pub fn latest_request_id(&self) -> Option<String> {
        self.latest(1).pop().map(|(_, entry)| entry.request_id().to_owned())
    }

    /// At most `count` decisions, newest first.
    pub(crate) fn latest(&self, count: usize) -> Vec<Numbered> {
        let history = self.history.lock();
        let latest = history.decisions.newest_first().take(count);
        latest.map(|(number, entry)| (Some(number), entry.clone())).collect()
    }

    /// The entries for requests with `id`: those that wait and then the others, each newest first.
    pub(crate) fn with_id(&self, id: &str) -> Vec<Numbered> {
        let id = clip(id);
        let mut entries: Vec<Numbered> = (self.waiting.lock().values().rev())
            .filter(|(request, _)| request.request_id == id)
            .map(|(request, since)| {
                (None, Entry::Waiting(request.clone(), self.time_since(*since)))
            })
            .collect();
        let latest = self.latest(MAX_DECISIONS).into_iter();
        entries.extend(latest.filter(|(_, entry)| entry.request_id() == id));
        entries
    }

    /// How many decisions are kept, and how many were made.
    pub(crate) fn kept_and_made(&self) -> (usize, u64) {
        let history = self.history.lock();
        (history.decisions.len(), history.decisions.pushed())
    }

    /// How many requests are in the queue, and the longest of their waits.
    pub(crate) fn queue(&self) -> (usize, Option<Duration>) {
        let waiting = self.waiting.lock();
        (waiting.len(), waiting.first_key_value().map(|(_, &(_, since))| self.time_since(since)))
    }

    pub(crate) fn timeline(&self) -> Timeline {
        self.history.lock().timeline.clone()
    }

    pub(crate) fn uptime(&self) -> Duration {
        self.time_since(self.start)
    }

    pub(crate) fn time_since(&self, time: Instant) -> Duration {
        self.host.now().saturating_duration_since(time)
    }

    /// Records that `request` has joined the queue. Returns the key for [`Self::end_wait`].
    fn begin_wait(&self, request: Arc<Undecided>, now: Instant) -> u64 {
        let mut waiting = self.waiting.lock();
        let number = waiting.last_key_value().map_or(0, |(last, _)| last + 1);
        waiting.insert(number, (request, now));
        number
    }

    /// Returns how long the wait of this `number` took.
    fn end_wait(&self, number: u64) -> Option<Duration> {
        let (_, since) = self.waiting.lock().remove(&number)?;
        Some(self.time_since(since))
    }

    /// `is_refused` is `Some` only for a request's first entry, which counts it in the timeline.
    fn add(&self, entry: Entry, is_refused: Option<bool>) {
        let (now, bytes) = (self.uptime(), entry.size());
        let mut history = self.history.lock();
        if let Some(is_refused) = is_refused {
            history.timeline.at(now).count_request(is_refused);
        }
        let evicted = history.decisions.push(entry, bytes);
        drop(history);
        drop(evicted);
    }
}

impl Observer for Journal {
    fn watch(self: Arc<Self>, _: &InferenceRequest, began: Instant) -> Option<Watcher> {
        let mut stage = Stage::Arriving;
        Some(Box::new(move |request, now, event| match (&*event, &stage) {
            (Event::Parsed { .. }, _) => stage = Stage::Parsed(None),
            (Event::Queued { is_waiting: true, .. }, _) => {
                stage = Stage::Waiting(self.begin_wait(Undecided::new(request, began), now));
            }
            (Event::Dequeued(_), &Stage::Waiting(number)) => {
                stage = Stage::Parsed(self.end_wait(number));
            }
            (Event::Decided(decision), _) => {
                let is_refused = decision.result.is_err();
                let count = (!matches!(stage, Stage::Decided(_))).then_some(is_refused);
                self.add(Entry::Decided(Arc::clone(decision)), count);
                stage = Stage::Decided(Arc::downgrade(decision));
            }
            // A proxy's own retry belongs to the same decision.
            (&Event::AttemptFailed(failed, result), Stage::Decided(decision))
                if failed.next.is_attempt() && failed.failure != Failure::Skipped =>
            {
                note(decision, result);
            }
            (Event::Ended(ending), Stage::Decided(decision)) => {
                let Some(result) = ending.attempt() else { return };
                note(decision, result);
                let uptime = self.uptime();
                self.history.lock().timeline.at(uptime).count_ending(&result);
            }
            (Event::Ended(_), &Stage::Waiting(number)) => {
                let waited = self.end_wait(number);
                self.add(Entry::Abandoned(Undecided::new(request, began), waited), Some(false));
            }
            (Event::Ended(_), &Stage::Parsed(waited)) => {
                self.add(Entry::Abandoned(Undecided::new(request, began), waited), Some(false));
            }
            _ => {}
        }))
    }

    fn wants_decisions(&self) -> bool {
        true
    }
}

/// How far one request has come.
enum Stage {
    Arriving,
    /// With how long it waited in the queue, if it did.
    Parsed(Option<Duration>),
    /// With the number of its wait.
    Waiting(u64),
    /// Only the journal keeps the decision alive.
    Decided(Weak<Decision>),
}

fn note(decision: &Weak<Decision>, result: AttemptResult) {
    if let Some(decision) = decision.upgrade() {
        decision.ending.get_or_init(|| result);
    }
}
