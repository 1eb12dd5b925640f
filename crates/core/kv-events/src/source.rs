//! How far one engine's events can be trusted.

use std::cmp::Ordering;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

/// How long events may lag behind the answer that caused them.
const LONGEST_LAG: Duration = Duration::from_secs(2);

/// A request may be all cached though we think it new. So many in a row are not.
const MOST_UNANSWERED: u32 = 16;

/// What is known of an endpoint's cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Knowledge {
    /// All of it.
    Exact,
    /// Some of it: events were missed or unreadable, so it may hold more.
    Partial,
    /// Nothing, since no event has come on the present connection, if there is one, or a replay is under way.
    Unheard,
    /// Nothing, since it has served new text and has not told of it.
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

/// Where a batch stands among those seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Next,
    Repeat,
    AfterGap,
    /// The engine has started anew.
    AfterRestart,
}

/// What can be said of the connection that the next batch comes on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Link {
    /// No batch has come on it, so the engine may be another than the last one's.
    #[default]
    New,
    Heard,
}

#[derive(Debug, Default)]
pub(crate) struct Source {
    /// The number that the next batch should have.
    pub(crate) next: u64,
    /// The time of the batch before that.
    last_time: f64,
    pub(crate) link: Link,
    /// Whether old batches are being applied, so that the mirror shows the past.
    pub(crate) is_replaying: bool,
    pub(crate) block_tokens: Option<NonZeroUsize>,
    /// A bit for each group of layers that keeps only a window. Removals name the group alone.
    pub(crate) windowed_groups: u64,
    /// How many requests since its last batch may have stored blocks.
    unanswered: u32,
    /// Since when it has owed word of blocks.
    owing_since: Option<Instant>,
    /// While it may hold blocks that we lack: how many it has evicted since the last sign of one.
    pub(crate) evicted_in_doubt: Option<usize>,
}

impl Source {
    /// An engine counts from 0 again when it restarts, so a number alone shows nothing on a new link.
    /// Only the last batch, seen again, shows that the engine is the same.
    pub(crate) fn order(&self, sequence: u64, time: f64) -> Order {
        let is_last =
            self.next.checked_sub(1) == Some(sequence) && time.total_cmp(&self.last_time).is_eq();
        match (sequence.cmp(&self.next), self.link) {
            (Ordering::Equal, Link::New) if sequence > 0 => Order::AfterGap,
            (Ordering::Equal, _) => Order::Next,
            (Ordering::Greater, _) => Order::AfterGap,
            (Ordering::Less, Link::New) if is_last => Order::Repeat,
            (Ordering::Less, Link::Heard) if time <= self.last_time => Order::Repeat,
            (Ordering::Less, _) => Order::AfterRestart,
        }
    }

    pub(crate) fn advance(&mut self, sequence: u64, time: f64) {
        (self.next, self.last_time) = (sequence.saturating_add(1), time);
        (self.unanswered, self.owing_since) = (0, None);
    }

    pub(crate) fn expect_batch(&mut self, is_certain: bool, now: Instant) {
        self.unanswered = self.unanswered.saturating_add(1);
        if is_certain || self.unanswered >= MOST_UNANSWERED {
            self.owing_since.get_or_insert(now);
        }
    }

    /// Ends any doubt once the engine has evicted as many known blocks as it `holds`, with no sign of an
    /// unknown one. Those were older, and must be gone.
    pub(crate) fn note_evictions(&mut self, evicted: usize, holds: usize) {
        let total = self.evicted_in_doubt.map(|before| before + evicted);
        self.evicted_in_doubt = total.filter(|&total| total < holds.max(1));
    }

    pub(crate) fn knowledge(&self, now: Instant) -> Knowledge {
        if self.owing_since.is_some_and(|since| now.saturating_duration_since(since) > LONGEST_LAG)
        {
            Knowledge::Silent
        } else if self.link == Link::New || self.is_replaying {
            Knowledge::Unheard
        } else if self.evicted_in_doubt.is_some() {
            Knowledge::Partial
        } else {
            Knowledge::Exact
        }
    }
}
