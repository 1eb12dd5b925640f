//! Tracks one engine's stream of events, to detect gaps, restarts and silence.

use std::cmp::Ordering;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

/// How long events may lag behind the answer that caused them.
const MAX_EVENT_LAG: Duration = Duration::from_secs(2);

/// One request may be fully cached and cause no event. This many in a row mean a silent engine.
const MAX_REQUESTS_WITHOUT_EVENTS: u32 = 16;

/// What is known of an endpoint's cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Knowledge {
    /// All of it.
    Exact,
    /// Some of it: events were missed or unreadable, so it may hold more.
    Partial,
    /// Nothing: no event has come on the current connection, or a replay is under way.
    Unheard,
    /// Nothing: it has served uncached text and published no events for it.
    Silent,
}

impl Knowledge {
    /// Every value.
    pub const ALL: [Self; 4] = [Self::Exact, Self::Partial, Self::Unheard, Self::Silent];

    /// Its name in metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Partial => "partial",
            Self::Unheard => "unheard",
            Self::Silent => "silent",
        }
    }
}

/// How a batch relates to those already applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Next,
    Repeat,
    AfterGap,
    AfterRestart,
}

/// The state of the connection that the next batch comes on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Connection {
    /// No batch has come on it yet, so the engine may have restarted since the last one.
    #[default]
    New,
    Active,
}

#[derive(Debug, Default)]
pub(crate) struct Source {
    /// The number that the next batch should have.
    pub(crate) next: u64,
    /// The time of the batch before that.
    last_time: f64,
    pub(crate) connection: Connection,
    /// Whether a replay is under way, so that the index is behind the engine.
    pub(crate) is_replaying: bool,
    pub(crate) block_tokens: Option<NonZeroUsize>,
    /// A bit for each KV cache group with a sliding window. A removal gives only the group's
    /// number.
    pub(crate) windowed_groups: u64,
    /// How many requests since its last batch may have stored blocks.
    requests_without_events: u32,
    /// When it served uncached text for which no batch has come yet.
    batch_due_since: Option<Instant>,
    /// `Some` while it may hold blocks that the index lacks: its evictions since one last showed
    /// up.
    pub(crate) evicted_since_unknown: Option<usize>,
}

impl Source {
    /// A restarted engine counts from 0 again, so on a new connection a sequence number proves
    /// nothing. Only a repeat of the last batch proves that it is the same process.
    pub(crate) fn order(&self, sequence: u64, time: f64) -> Order {
        let is_last =
            self.next.checked_sub(1) == Some(sequence) && time.total_cmp(&self.last_time).is_eq();
        match (sequence.cmp(&self.next), self.connection) {
            (Ordering::Equal, Connection::New) if sequence > 0 => Order::AfterGap,
            (Ordering::Equal, _) => Order::Next,
            (Ordering::Greater, _) => Order::AfterGap,
            (Ordering::Less, Connection::New) if is_last => Order::Repeat,
            (Ordering::Less, Connection::Active) if time <= self.last_time => Order::Repeat,
            (Ordering::Less, _) => Order::AfterRestart,
        }
    }

    pub(crate) fn advance(&mut self, sequence: u64, time: f64) {
        (self.next, self.last_time) = (sequence.saturating_add(1), time);
        (self.requests_without_events, self.batch_due_since) = (0, None);
    }

    pub(crate) fn expect_batch(&mut self, is_certain: bool, now: Instant) {
        self.requests_without_events = self.requests_without_events.saturating_add(1);
        if is_certain || self.requests_without_events >= MAX_REQUESTS_WITHOUT_EVENTS {
            self.batch_due_since.get_or_insert(now);
        }
    }

    /// Once the engine has evicted as many known blocks as it `holds`, with no unknown one among
    /// them, the unknown ones must be gone, since they were older. The index is then exact again.
    pub(crate) fn note_evictions(&mut self, evicted: usize, holds: usize) {
        let total = self.evicted_since_unknown.map(|before| before + evicted);
        self.evicted_since_unknown = total.filter(|&total| total < holds.max(1));
    }

    pub(crate) fn knowledge(&self, now: Instant) -> Knowledge {
        if self
            .batch_due_since
            .is_some_and(|since| now.saturating_duration_since(since) > MAX_EVENT_LAG)
        {
            Knowledge::Silent
        } else if self.connection == Connection::New || self.is_replaying {
            Knowledge::Unheard
        } else if self.evicted_since_unknown.is_some() {
            Knowledge::Partial
        } else {
            Knowledge::Exact
        }
    }
}
