//! What has been decided lately, within fixed bounds.

mod entry;
mod recent;
mod timeline;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warmlane_director::{Decision, DecisionLog, Ending};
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

    fn add(&self, entry: Entry, is_refused: bool) {
        let (now, bytes) = (self.uptime(), entry.size());
        let mut pages = self.pages.lock();
        pages.timeline.at(now).count_request(is_refused);
        let evicted = pages.decisions.push(entry, bytes);
        drop(pages);
        drop(evicted);
    }
}

impl DecisionLog for Journal {
    fn on_decided(&self, decision: Arc<Decision>) {
        let is_refused = decision.result.is_err();
        self.add(Entry::Decided(decision), is_refused);
    }

    fn on_ended(&self, ending: &Ending) {
        let now = self.uptime();
        self.pages.lock().timeline.at(now).count_ending(ending);
    }

    fn on_queued(&self, request: &InferenceRequest, began: Instant) -> u64 {
        let request = Undecided::new(request, began);
        let mut waiting = self.waiting.lock();
        let number = waiting.last_key_value().map_or(0, |(last, _)| last + 1);
        waiting.insert(number, (request, self.host.now()));
        number
    }

    fn on_dequeued(&self, number: u64) {
        self.waiting.lock().remove(&number);
    }

    fn on_abandoned(&self, request: &InferenceRequest, began: Instant, waited: Option<Duration>) {
        self.add(Entry::Abandoned(Undecided::new(request, began), waited), false);
    }
}
