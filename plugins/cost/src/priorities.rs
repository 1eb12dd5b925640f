//! Which priorities the recent requests had.

/// A priority is forgotten this long after its last request.
const MEMORY_SECONDS: f64 = 60.0;

/// The weight of each new request in the share.
const WEIGHT: f64 = 0.02;

#[derive(Debug)]
pub(crate) struct Priorities {
    highest: i32,
    seen: f64,
    /// The share of requests that have the highest.
    share: f64,
}

impl Default for Priorities {
    fn default() -> Self {
        Self { highest: i32::MIN, seen: 0.0, share: 1.0 }
    }
}

impl Priorities {
    pub(crate) fn count(&mut self, priority: i32, now: f64) {
        if now >= self.seen + MEMORY_SECONDS || self.highest == i32::MIN {
            *self = Self { highest: priority, seen: now, share: 1.0 };
        } else if priority > self.highest {
            *self = Self { highest: priority, seen: now, share: WEIGHT };
        } else {
            let is_highest = priority == self.highest;
            self.share += WEIGHT * (f64::from(is_highest) - self.share);
            self.seen = if is_highest { now } else { self.seen };
        }
    }

    /// Whether requests above `priority` are to be expected.
    pub(crate) fn is_outranked(&self, priority: i32) -> bool {
        priority < self.highest
    }

    /// Whether a minority of requests outranks the rest.
    pub(crate) fn has_urgent(&self) -> bool {
        self.share < 0.5
    }

    /// Whether `priority` is of that minority.
    pub(crate) fn is_urgent(&self, priority: i32) -> bool {
        priority > self.highest.max(0) || (priority == self.highest && self.has_urgent())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recent_minority_is_urgent() {
        let mut priorities = Priorities::default();
        for (priority, time) in [(0, 0.0), (5, 1.0), (0, 60.0)] {
            priorities.count(priority, time);
        }
        assert!(priorities.is_urgent(5) && priorities.is_outranked(0) && !priorities.is_urgent(0));
        priorities.count(0, 61.0);
        assert!(!priorities.has_urgent() && !priorities.is_outranked(0));
        (0..100).for_each(|_| priorities.count(5, 62.0));
        assert!(!priorities.is_urgent(5) && priorities.is_outranked(0));
    }
}
