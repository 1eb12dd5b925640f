//! A bounded record of recent requests.

mod entry;
mod recent;
mod slowest;
mod timeline;
mod watcher;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warmlane_director::{AttemptResult, Observer, TicketStub, Watcher};
use warmlane_metrics::clip;
use warmlane_plugin::Host;
use warmlane_types::InferenceRequest;

pub(crate) use self::entry::{Course, Entry, Numbered, Record, Undecided};
use self::recent::Recent;
use self::slowest::Slowest;
use self::timeline::Timelines;
pub(crate) use self::timeline::{BUCKET, Gauges, History, Period};
use self::watcher::Following;

const MAX_DECISIONS: usize = 1000;

/// A decision grows with the pool, so a large pool reaches this bound first.
const MAX_BYTES: usize = 8 << 20;

/// The latest and the slowest requests, all that are open, and a timeline of results.
#[derive(Debug)]
pub struct Journal {
    host: Host,
    start: Instant,
    /// Every request takes this lock, so nothing is formatted or freed under it.
    kept: Mutex<Kept>,
    /// The requests in the queue, oldest first.
    waiting: Mutex<BTreeMap<u64, Waiter>>,
}

#[derive(Debug)]
struct Kept {
    latest: Recent<Entry>,
    /// Those that are no longer among the latest, and still in flight.
    running: BTreeMap<u64, Entry>,
    slowest: Slowest,
    timelines: Timelines,
}

#[derive(Clone, Debug)]
struct Waiter {
    request: Arc<Undecided>,
    since: Instant,
    ticket: TicketStub,
}

impl Journal {
    /// An empty journal on `host`'s clock.
    pub fn new(host: &Host) -> Self {
        let kept = Kept {
            latest: Recent::new(MAX_DECISIONS, MAX_BYTES),
            running: BTreeMap::new(),
            slowest: Slowest::default(),
            timelines: Timelines::default(),
        };
        Self { host: host.clone(), start: host.now(), kept: kept.into(), waiting: Mutex::default() }
    }

    /// The id of the latest request, if there has been one.
    pub fn latest_request_id(&self) -> Option<String> {
        self.latest(1).pop().map(|(_, entry)| entry.request_id())
    }

    /// At most `count` decisions, newest first.
    pub(crate) fn latest(&self, count: usize) -> Vec<Numbered> {
        let kept = self.kept.lock();
        let latest = kept.latest.newest_first().take(count);
        latest.map(|(number, entry)| (Some(number), entry.clone())).collect()
    }

    /// The recent streams and other requests whose clients waited longest for any output, each slowest first.
    pub(crate) fn slowest(&self, model: Option<&str>) -> Vec<Numbered> {
        let lists = self.kept.lock().slowest.recent(self.uptime());
        lists.into_iter().flat_map(|list| slowest::top(list, model)).collect()
    }

    /// The entries for requests with `id`: those that wait and then the others, each newest first.
    pub(crate) fn with_id(&self, id: &str) -> Vec<Numbered> {
        let id = clip(id);
        let waiting: Vec<Waiter> = self
            .waiting
            .lock()
            .values()
            .rev()
            .filter(|it| it.request.request_id == id)
            .cloned()
            .collect();
        // Finding a place takes the queue's lock for long, and only the newest is ever shown.
        let waiting =
            waiting.into_iter().enumerate().map(|(position, Waiter { request, since, ticket })| {
                let standing = (position == 0).then(|| ticket.standing()).flatten();
                (None, Entry::Waiting(request, self.time_since(since), standing.map(Box::new)))
            });
        let mut decided: Vec<Numbered> = {
            let kept = self.kept.lock();
            let running = kept.running.iter().map(|(&number, entry)| (number, entry));
            let all = kept.latest.newest_first().chain(running).chain(kept.slowest.all());
            all.map(|(number, entry)| (Some(number), entry.clone())).collect()
        };
        decided.retain(|(_, entry)| entry.request_id() == id);
        decided.sort_by_key(|(number, _)| Reverse(*number));
        decided.dedup_by_key(|(number, _)| *number);
        waiting.chain(decided).collect()
    }

    /// How many of the latest decisions are kept, and how many were made.
    pub(crate) fn kept_and_made(&self) -> (usize, u64) {
        let kept = self.kept.lock();
        (kept.latest.len(), kept.latest.pushed())
    }

    /// How many requests are in the queue, and the longest of their waits.
    pub(crate) fn queue(&self) -> (usize, Option<Duration>) {
        let waiting = self.waiting.lock();
        (waiting.len(), waiting.first_key_value().map(|(_, it)| self.time_since(it.since)))
    }

    /// The last hour of one base `model`, or else of all.
    pub(crate) fn history(&self, model: Option<&str>) -> History {
        let timeline = self.kept.lock().timelines.of(model).cloned();
        timeline.unwrap_or_default().history(self.uptime())
    }

    /// Notes the gauges of the whole fleet, and of each of the `models`. It forgets any other model.
    pub(crate) fn sample(&self, all: Gauges, models: &BTreeMap<Arc<String>, Gauges>) {
        self.kept.lock().timelines.sample(self.uptime(), all, models);
    }

    pub(crate) fn uptime(&self) -> Duration {
        self.time_since(self.start)
    }

    pub(crate) fn time_since(&self, time: Instant) -> Duration {
        self.host.now().saturating_duration_since(time)
    }
}

impl watcher::Book for Arc<Journal> {
    fn begin_wait(&self, request: Arc<Undecided>, since: Instant, ticket: TicketStub) -> u64 {
        let mut waiting = self.waiting.lock();
        let number = waiting.last_key_value().map_or(0, |(last, _)| last + 1);
        waiting.insert(number, Waiter { request, since, ticket });
        number
    }

    fn end_wait(&self, number: u64) -> Option<Duration> {
        let waiter = self.waiting.lock().remove(&number)?;
        Some(self.time_since(waiter.since))
    }

    fn add(&self, entry: Entry, is_first: bool, now: Instant) -> u64 {
        let (bytes, model, is_refused) = (entry.size(), entry.served_model(), entry.is_refused());
        let mut kept = self.kept.lock();
        if is_first {
            kept.timelines
                .update(model.as_ref(), now - self.start, |it| it.count_request(is_refused));
        }
        let (first, more) = kept.latest.push(entry, bytes);
        let evicted = || first.iter().chain(&more);
        let oldest = kept.latest.pushed() + 1 - (kept.latest.len() + evicted().count()) as u64;
        let running = (oldest..).zip(evicted()).filter(|(_, entry)| entry.is_in_flight());
        kept.running.extend(running.map(|(number, entry)| (number, entry.clone())));
        let number = kept.latest.pushed();
        drop(kept);
        evicted().for_each(Entry::abridge_if_shared);
        number
    }

    fn end_attempt(&self, number: u64) {
        let entry = self.kept.lock().running.remove(&number);
        drop(entry);
    }

    fn end(&self, (number, entry): (u64, Entry), result: Option<&AttemptResult>, now: Instant) {
        let (model, wait) = (entry.served_model(), entry.wait(now));
        let mut kept = self.kept.lock();
        if let Some(result) = result {
            kept.timelines.update(model.as_ref(), now - self.start, |it| it.count_ending(result));
        }
        let running = kept.running.remove(&number);
        let displaced =
            wait.map(|wait| kept.slowest.offer(now - self.start, (wait, model), (number, entry)));
        drop(kept);
        drop((running, displaced));
    }
}

impl Observer for Journal {
    fn watch(self: Arc<Self>, _: &InferenceRequest, began: Instant) -> Option<Watcher> {
        let mut following = Following::new(self, began);
        Some(Box::new(move |request, now, event| following.on(request, now, event)))
    }

    fn wants_decisions(&self) -> bool {
        true
    }
}
