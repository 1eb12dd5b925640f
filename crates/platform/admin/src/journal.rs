//! What has been decided lately, within fixed bounds.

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
use warmlane_types::InferenceRequest;

pub(crate) use self::entry::{Entry, Undecided};
use self::recent::Recent;
pub(crate) use self::timeline::{BUCKET, Bucket, Timeline};

const MAX_DECISIONS: usize = 1000;

/// A decision grows with the pool, so a large pool reaches this bound first.
const MAX_BYTES: usize = 8 << 20;

/// The latest decisions, the requests that wait for one, and a timeline of how requests fared.
#[derive(Debug)]
pub struct Journal {
    host: Host,
    start: Instant,
    /// Every request takes this lock, so nothing is formatted or freed under it.
    pages: Mutex<Pages>,
    /// The requests in the queue, oldest first, with the times at which they joined it.
    waiting: Mutex<BTreeMap<u64, (Arc<Undecided>, Instant)>>,
}

#[derive(Debug)]
struct Pages {
    decisions: Recent<Entry>,
    timeline: Timeline,
}

/// An entry, and its place among all that were made, counted from 1. One that waits has none yet.
pub(crate) type Numbered = (Option<u64>, Entry);

impl Journal {
    /// An empty journal on `host`'s clock.
    pub fn new(host: &Host) -> Self {
        let decisions = Recent::new(MAX_DECISIONS, MAX_BYTES);
        let pages = Mutex::new(Pages { decisions, timeline: Timeline::new() });
        Self { host: host.clone(), start: host.now(), pages, waiting: Mutex::default() }
    }

    /// The id of the latest request, if there has been one.
    pub fn latest_request_id(&self) -> Option<String> {
        self.latest(1).pop().map(|(_, entry)| entry.request_id().to_owned())
    }

    /// At most `count` decisions, newest first.
    pub(crate) fn latest(&self, count: usize) -> Vec<Numbered> {
        let pages = self.pages.lock();
        let latest = pages.decisions.newest_first().take(count);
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
        let pages = self.pages.lock();
        (pages.decisions.len(), pages.decisions.pushed())
    }

    /// How many requests are in the queue, and the longest of their waits.
    pub(crate) fn queue(&self) -> (usize, Option<Duration>) {
        let waiting = self.waiting.lock();
        (waiting.len(), waiting.first_key_value().map(|(_, &(_, since))| self.time_since(since)))
    }

    pub(crate) fn timeline(&self) -> Timeline {
        self.pages.lock().timeline.clone()
    }

    pub(crate) fn uptime(&self) -> Duration {
        self.time_since(self.start)
    }

    pub(crate) fn time_since(&self, time: Instant) -> Duration {
        self.host.now().saturating_duration_since(time)
    }

    /// Returns a number for the wait.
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

    /// A request's first entry counts it in the timeline, as one that `is_refused` or not.
    fn add(&self, entry: Entry, is_refused: Option<bool>) {
        let (now, bytes) = (self.uptime(), entry.size());
        let mut pages = self.pages.lock();
        if let Some(is_refused) = is_refused {
            pages.timeline.at(now).count_request(is_refused);
        }
        let evicted = pages.decisions.push(entry, bytes);
        drop(pages);
        drop(evicted);
    }
}

impl Observer for Journal {
    fn watch(self: Arc<Self>, _: &InferenceRequest, began: Instant) -> Option<Watcher> {
        let mut stage = Stage::Arriving;
        Some(Box::new(move |request, now, event| match (&*event, &stage) {
            (Event::Parsed { .. }, _) => stage = Stage::Whole(None),
            (Event::Queued { is_waiting: true, .. }, _) => {
                stage = Stage::Waiting(self.begin_wait(Undecided::new(request, began), now));
            }
            (Event::Dequeued(_), &Stage::Waiting(number)) => {
                stage = Stage::Whole(self.end_wait(number));
            }
            (Event::Decided(decision), _) => {
                let is_refused = decision.result.is_err();
                let count = (!matches!(stage, Stage::Decided(_))).then_some(is_refused);
                self.add(Entry::Decided(Arc::clone(decision)), count);
                stage = Stage::Decided(Arc::downgrade(decision));
            }
            (&Event::AttemptFailed(result), Stage::Decided(decision)) => note(decision, result),
            (Event::Ended(ending), Stage::Decided(decision)) => {
                let Some(result) = ending.attempt() else { return };
                note(decision, result);
                let uptime = self.uptime();
                self.pages.lock().timeline.at(uptime).count_ending(&result);
            }
            (Event::Ended(_), &Stage::Waiting(number)) => {
                let waited = self.end_wait(number);
                self.add(Entry::Abandoned(Undecided::new(request, began), waited), Some(false));
            }
            (Event::Ended(_), &Stage::Whole(waited)) => {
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
    Whole(Option<Duration>),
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
