//! Which flows have lately had more than their share of the work.

use std::collections::BTreeMap;

/// Each flow's tokens are halved this often, in seconds.
const HALF_LIFE: f64 = 10.0;

/// A flow is forgotten this long after its last request.
const MEMORY_SECONDS: f64 = 60.0;

/// Further flows count towards the total only.
const MAX_FLOWS: usize = 1024;

/// A flow is over its share from this many times an equal one, and only from [`LEAST_PART`] of all the work.
const MARGIN: f64 = 1.1;
const LEAST_PART: f64 = 0.2;

#[derive(Debug, Default)]
pub(crate) struct Shares {
    /// The tokens of each flow, and when it last had a request.
    flows: BTreeMap<String, (f64, f64)>,
    total: f64,
    halved: f64,
}

impl Shares {
    pub(crate) fn count(&mut self, flow: &str, tokens: f64, now: f64) {
        if now >= self.halved + HALF_LIFE {
            let left = ((self.halved - now) / HALF_LIFE).exp2();
            self.flows.retain(|_, (tokens, seen)| {
                *tokens *= left;
                now < *seen + MEMORY_SECONDS
            });
            (self.total, self.halved) = (self.total * left, now);
        }
        self.total += tokens;
        if let Some(known) = self.flows.get_mut(flow) {
            *known = (known.0 + tokens, now);
        } else if self.flows.len() < MAX_FLOWS {
            self.flows.insert(flow.to_owned(), (tokens, now));
        }
    }

    pub(crate) fn is_over(&self, flow: &str) -> bool {
        let most = (MARGIN / self.flows.len() as f64).max(LEAST_PART) * self.total;
        self.flows.get(flow).is_some_and(|&(tokens, _)| tokens > most)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flow_is_over_its_share_only_while_others_are_about() {
        let mut shares = Shares::default();
        shares.count("heavy", 900.0, 0.0);
        assert!(!shares.is_over("heavy"));
        shares.count("light", 100.0, 1.0);
        assert!(shares.is_over("heavy") && !shares.is_over("light") && !shares.is_over("new"));
        shares.count("heavy", 900.0, 61.0);
        assert!(!shares.is_over("heavy"));
    }
}
