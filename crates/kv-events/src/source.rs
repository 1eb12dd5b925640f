//! How far one engine's events can be trusted.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

/// How long events may lag behind the answer that caused them.
const LONGEST_LAG: Duration = Duration::from_secs(2);

/// What is known of an endpoint's cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Knowledge {
    /// All of it.
    Exact,
    /// Some of it: events were missed, so it may hold more.
    Partial,
    /// Nothing, since no event has come on the present connection, if there is one.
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

#[derive(Debug, Default)]
pub(crate) struct Source {
    /// The number that the next batch should have.
    pub(crate) next: u64,
    latest_time: f64,
    pub(crate) is_heard: bool,
    pub(crate) block_tokens: Option<NonZeroUsize>,
    /// A bit for each group of layers that keeps only a window. Removals name the group alone.
    pub(crate) windowed_groups: u64,
    /// Since when it has owed word of blocks.
    pub(crate) owing_since: Option<Instant>,
    /// While it may hold blocks that we lack: how many it has evicted since the last sign of one.
    pub(crate) evicted_in_doubt: Option<usize>,
}

impl Source {
    /// An engine counts from 0 again when it restarts, so only the time tells that from a repeat.
    pub(crate) fn order(&self, sequence: u64, time: f64) -> Order {
        match sequence.cmp(&self.next) {
            std::cmp::Ordering::Equal => Order::Next,
            std::cmp::Ordering::Greater => Order::AfterGap,
            std::cmp::Ordering::Less if time > self.latest_time => Order::AfterRestart,
            std::cmp::Ordering::Less => Order::Repeat,
        }
    }

    pub(crate) fn advance(&mut self, sequence: u64, time: f64) {
        self.next = sequence.saturating_add(1);
        self.latest_time = self.latest_time.max(time);
        self.owing_since = None;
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
        } else if !self.is_heard {
            Knowledge::Unheard
        } else if self.evicted_in_doubt.is_some() {
            Knowledge::Partial
        } else {
            Knowledge::Exact
        }
    }
}
