//! What has been decided lately, within fixed bounds.

mod recent;
mod timeline;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warmlane_director::{Decision, DecisionLog, Ending};
use warmlane_metrics::clip;
use warmlane_plugin::Host;

use self::recent::Recent;
pub(crate) use self::timeline::{BUCKET, Bucket, Timeline};

const MAX_DECISIONS: usize = 1000;

/// A decision grows with the pool, so a large pool reaches this bound first.
const MAX_BYTES: usize = 8 << 20;

/// The latest decisions, and a timeline of how requests fared.
#[derive(Debug)]
pub struct Journal {
    host: Host,
    start: Instant,
    /// Every request takes this lock, so nothing is formatted or freed under it.
    pages: Mutex<Pages>,
}

#[derive(Debug)]
struct Pages {
    decisions: Recent<Arc<Decision>>,
    timeline: Timeline,
}

/// A decision, and its place among all that were made, counted from 1.
pub(crate) type Numbered = (u64, Arc<Decision>);

impl Journal {
    /// An empty journal on `host`'s clock.
    pub fn new(host: &Host) -> Self {
        let decisions = Recent::new(MAX_DECISIONS, MAX_BYTES);
        let pages = Mutex::new(Pages { decisions, timeline: Timeline::new() });
        Self { host: host.clone(), start: host.now(), pages }
    }

    /// The id of the latest request, if there has been one.
    pub fn latest_request_id(&self) -> Option<String> {
        self.latest(1).pop().map(|(_, decision)| decision.request_id.clone())
    }

    /// At most `count` decisions, newest first.
    pub(crate) fn latest(&self, count: usize) -> Vec<Numbered> {
        let pages = self.pages.lock();
        let latest = pages.decisions.newest_first().take(count);
        latest.map(|(number, decision)| (number, decision.clone())).collect()
    }

    /// The decisions for requests with `id`, newest first.
    pub(crate) fn with_id(&self, id: &str) -> Vec<Numbered> {
        let mut decisions = self.latest(MAX_DECISIONS);
        decisions.retain(|(_, decision)| decision.request_id == clip(id));
        decisions
    }

    /// How many decisions are kept, and how many were made.
    pub(crate) fn kept_and_made(&self) -> (usize, u64) {
        let pages = self.pages.lock();
        (pages.decisions.len(), pages.decisions.pushed())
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
}

impl DecisionLog for Journal {
    fn on_decided(&self, decision: Arc<Decision>) {
        let (now, bytes, is_refused) = (self.uptime(), size(&decision), decision.result.is_err());
        let mut pages = self.pages.lock();
        pages.timeline.at(now).count_request(is_refused);
        let evicted = pages.decisions.push(decision, bytes);
        drop(pages);
        drop(evicted);
    }

    fn on_ended(&self, ending: &Ending) {
        let now = self.uptime();
        self.pages.lock().timeline.at(now).count_ending(ending);
    }
}

/// The bytes that `decision` alone keeps alive.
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
