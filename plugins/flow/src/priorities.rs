//! Where a priority stands among those that are in use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warmlane_plugin::{Host, Setup};

const MEMORY: Duration = Duration::from_mins(10);
const MAX_SEEN: usize = 256;

/// The priorities of the profile, and those of recent requests, which may come from a cluster's objectives.
pub(crate) struct Priorities {
    host: Host,
    declared: BTreeSet<i32>,
    /// When each of the others was last asked about.
    seen: Arc<Mutex<BTreeMap<i32, Instant>>>,
}

/// One priority among them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Standing {
    above: u32,
    below: u32,
    highest: i32,
    lowest: i32,
}

impl Priorities {
    pub(crate) fn new(setup: &mut Setup<'_>) -> Self {
        let seen = setup.lasting_state(Mutex::default);
        Self { host: setup.host().clone(), declared: setup.priorities().collect(), seen }
    }

    /// Notes that `priority` is in use.
    pub(crate) fn standing(&self, priority: i32) -> Standing {
        let (mut seen, now) = (self.seen.lock(), self.host.now());
        if seen.len() < MAX_SEEN || seen.contains_key(&priority) {
            seen.insert(priority, now);
        }
        seen.retain(|it, last| now - *last < MEMORY && !self.declared.contains(it));
        let mut standing = Standing { above: 0, below: 0, highest: priority, lowest: priority };
        for &other in self.declared.iter().chain(seen.keys()) {
            standing.above += u32::from(other > priority);
            standing.below += u32::from(other < priority);
            standing.highest = standing.highest.max(other);
            standing.lowest = standing.lowest.min(other);
        }
        standing
    }
}

impl Standing {
    /// From 0 for the highest to 1 for the lowest, in equal steps.
    pub(crate) fn depth_by_rank(self) -> f64 {
        f64::from(self.above) / f64::from((self.above + self.below).max(1))
    }

    /// The same in proportion to the `priority` itself.
    pub(crate) fn depth_by_value(self, priority: i32) -> f64 {
        f64::from(self.highest.abs_diff(priority))
            / f64::from(self.highest.abs_diff(self.lowest).max(1))
    }
}
