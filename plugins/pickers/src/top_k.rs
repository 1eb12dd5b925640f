//! Shared by the pickers, which differ only in the key that they rank candidates by.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use warmlane_plugin::{Host, Rng, Setup, config};

/// Picks the candidates with the highest keys, in one pass. Ties are broken uniformly at random.
pub(crate) struct TopK {
    length: usize,
    host: Host,
}

/// The parameters of a picker.
#[config]
pub(crate) struct Config {
    /// How many endpoints to pick. Those after the first are fallbacks for the proxy. A value below
    /// 1 counts as 1, with a warning.
    #[default(1)]
    max_num_of_endpoints: isize,
}

impl TopK {
    pub(crate) fn new(config: &Config, setup: &mut Setup<'_>) -> Self {
        if config.max_num_of_endpoints < 1 {
            setup.warn("maxNumOfEndpoints is less than 1, so 1 is used");
        }
        let length = config.max_num_of_endpoints.max(1).unsigned_abs();
        Self { length, host: setup.host().clone() }
    }

    /// Positions in `scores`, best first by the `key` of each score.
    pub(crate) fn pick(&self, scores: &[f64], key: impl Fn(f64, &mut Rng) -> f64) -> Vec<usize> {
        let mut rng = self.host.rng();
        let mut entries = scores.iter().enumerate().map(|(position, &score)| Entry {
            // Adding zero turns -0.0 into 0.0, which `total_cmp` would tell apart.
            key: key(score, &mut rng) + 0.0,
            tie_breaker: rng.bits(),
            position,
        });
        let mut best: BinaryHeap<Entry> = entries.by_ref().take(self.length).collect();
        for entry in entries {
            if let Some(mut worst) = best.peek_mut()
                && entry < *worst
            {
                *worst = entry;
            }
        }
        best.into_sorted_vec().iter().map(|entry| entry.position).collect()
    }
}

/// A candidate, ordered best first.
struct Entry {
    key: f64,
    tie_breaker: u64,
    position: usize,
}

impl Ord for Entry {
    fn cmp(&self, other: &Self) -> Ordering {
        other.key.total_cmp(&self.key).then(self.tie_breaker.cmp(&other.tie_breaker))
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Entry {}

#[cfg(test)]
pub(crate) mod tests {
    use warmlane_testkit::{Harness, request};

    /// The percentage of first picks, to the nearest 5, that goes to each of `scores`.
    pub(crate) fn shares(picker: &str, scores: &[f64]) -> Vec<u32> {
        let (picker, request) = (Harness::new(picker, ""), request());
        let mut picks = vec![0; scores.len()];
        for _ in 0..5000 {
            picks[picker.pick(&request, scores)[0]] += 1;
        }
        picks.iter().map(|count| (count + 125) / 250 * 5).collect()
    }

    #[test]
    fn a_list_longer_than_the_pool_has_each_candidate_once() {
        for picker in ["max-score-picker", "random-picker", "weighted-random-picker"] {
            let picker = Harness::new(picker, &format!("maxNumOfEndpoints: {}", isize::MAX));
            let mut picks = picker.pick(&request(), &[1.0, 0.0, 1.0, 2.0]);
            picks.sort_unstable();
            assert_eq!(picks, [0, 1, 2, 3]);
        }
    }

    #[test]
    fn a_length_below_one_is_one() {
        for parameters in ["maxNumOfEndpoints: 0", "maxNumOfEndpoints: -3"] {
            let picker = Harness::new("max-score-picker", parameters);
            assert_eq!(picker.pick(&request(), &[1.0, 3.0, 2.0]), [1]);
            assert_eq!(picker.warnings(), ["maxNumOfEndpoints is less than 1, so 1 is used"]);
        }
    }

    #[test]
    fn the_hosts_seed_decides_the_draws() {
        let draw =
            || Harness::new("random-picker", "maxNumOfEndpoints: 9").pick(&request(), &[0.0; 99]);
        assert_eq!(draw(), draw());
    }
}
