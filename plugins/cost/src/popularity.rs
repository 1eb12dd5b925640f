use warmlane_plugin::{Candidate, PrefixMatch};

/// A prefix with more recent uses than this is shared by several conversations.
const SHARED_USES: f64 = 2.5;

/// The size of the table. A colliding prefix replaces the old one, so rare ones do not stay long.
const SLOTS: usize = 4096;

/// A use counts for half after this many requests.
const HALF_LIFE_REQUESTS: f64 = 256.0;

/// How often each prefix has recently been a request's longest match.
///
/// A system prompt is that often, and is worth copying to another endpoint. In a conversation the
/// longest match is new at every turn.
#[derive(Debug)]
pub(crate) struct Popularity {
    slots: Box<[Slot]>,
    requests: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    prefix: u64,
    uses: f64,
    last_request: u64,
}

impl Default for Popularity {
    fn default() -> Self {
        Self { slots: vec![Slot::default(); SLOTS].into(), requests: 0 }
    }
}

impl Popularity {
    /// The recent uses of `prefix`.
    pub(crate) fn uses(&self, prefix: u64) -> f64 {
        let slot = self.slots[position(prefix)];
        let age = (self.requests - slot.last_request) as f64;
        if slot.prefix == prefix { slot.uses * (-age / HALF_LIFE_REQUESTS).exp2() } else { 0.0 }
    }

    /// The tokens of `prefix` that other requests on `candidate` most likely hold already, and so take no room.
    pub(crate) fn shared_tokens(&self, prefix: &PrefixMatch, candidate: &Candidate<'_>) -> f64 {
        let is_shared = prefix.longest_id().is_some_and(|id| self.uses(id) > SHARED_USES);
        if is_shared { prefix.tokens(candidate) as f64 } else { 0.0 }
    }

    /// The number of recent requests, with the same decay as uses, and at least 1.
    pub(crate) fn requests(&self) -> f64 {
        let faded = |requests: f64| 1.0 - (-requests / HALF_LIFE_REQUESTS).exp2();
        (faded(self.requests as f64) / faded(1.0)).max(1.0)
    }

    /// Counts a request, whose longest match was `prefix` if it had one.
    pub(crate) fn count(&mut self, prefix: Option<u64>) {
        self.requests += 1;
        if let Some(prefix) = prefix {
            self.slots[position(prefix)] =
                Slot { prefix, uses: self.uses(prefix) + 1.0, last_request: self.requests };
        }
    }
}

fn position(prefix: u64) -> usize {
    usize::try_from(prefix % SLOTS as u64).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uses_add_up_and_fade() {
        let mut popularity = Popularity::default();
        popularity.count(Some(7));
        for _ in 0..256 {
            popularity.count(None);
        }
        assert!((popularity.uses(7) - 0.5).abs() < 1e-9);
        popularity.count(Some(7));
        assert!((popularity.uses(7) - 1.5).abs() < 0.01);
        assert!(popularity.uses(7 + SLOTS as u64) < f64::EPSILON);
    }
}
