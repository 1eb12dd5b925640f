//! How requests wait while the pool is full.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::registry::Named;
use crate::{FairnessPolicy, OrderingPolicy, ReleasePolicy, SaturationDetector, UsageLimitPolicy};

/// What happens to a request at saturation.
#[derive(Clone, Debug, Default)]
pub struct FlowControl {
    /// Without one, only an empty pool is saturated.
    pub detector: Option<Named<dyn SaturationDetector>>,
    /// Without it nothing waits for the detector, and a request whose priority is below 0 is refused at saturation.
    pub queueing: Option<Queueing>,
    /// Without it a request does not wait for an engine to be ready.
    pub holding: Option<Holding>,
}

/// How requests are held until an engine can start on them.
#[derive(Clone, Debug)]
pub struct Holding {
    /// Says when that is.
    pub policy: Named<dyn ReleasePolicy>,
    /// Which flow goes next, if there is no [`Queueing`] to say so.
    pub fairness: Option<Named<dyn FairnessPolicy>>,
}

/// The queue's settings.
#[derive(Clone, Debug)]
pub struct Queueing {
    /// The limit on all priorities together.
    pub capacity: Capacity,
    /// How long a request may wait for room; `None` for ever.
    pub ttl: Option<Duration>,
    /// How long it may wait while the pool has no endpoints; `None` for ever.
    pub empty_pool_ttl: Option<Duration>,
    /// How full the pool may be for each priority.
    pub usage_limit: Named<dyn UsageLimitPolicy>,
    /// The priorities that have settings of their own.
    pub bands: BTreeMap<i32, Band>,
    /// The settings of each other priority from 0 up.
    pub default_band: Band,
    /// The settings of each other priority below 0.
    pub default_negative_band: Band,
}

/// The settings of one priority.
#[derive(Clone, Debug)]
pub struct Band {
    /// How much of it may wait.
    pub capacity: Capacity,
    /// How long it may wait for room, in place of [`Queueing::ttl`]. Zero is for ever.
    pub ttl: Option<Duration>,
    /// Which of its flows goes next.
    pub fairness: Named<dyn FairnessPolicy>,
    /// Which request of a flow does.
    pub ordering: Named<dyn OrderingPolicy>,
}

/// A limit on waiting requests. `u64::MAX` is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// Their number.
    pub requests: u64,
    /// The size of their bodies.
    pub bytes: u64,
}

impl Queueing {
    /// The settings of `priority`.
    pub fn band(&self, priority: i32) -> &Band {
        let default = if priority < 0 { &self.default_negative_band } else { &self.default_band };
        self.bands.get(&priority).unwrap_or(default)
    }

    /// How long a request of `priority` may wait for room; `None` for ever.
    pub fn ttl_of(&self, priority: i32) -> Option<Duration> {
        self.band(priority).ttl.or(self.ttl).filter(|ttl| !ttl.is_zero())
    }
}
