use std::sync::atomic::{AtomicUsize, Ordering};

use warmlane_plugin::{
    Candidate, Error, InferenceRequest, Picker, Plugin, Setup, config, register,
};

use crate::top_k::{self, TopK};

register!("round-robin-picker", RoundRobinPicker: Picker);

struct RoundRobinPicker {
    top_k: TopK,
    /// Of arrivals, and of requests that have waited. With one count, each arrival that waits would skip a turn.
    picks: [AtomicUsize; 2],
}

/// Picks each candidate in turn, whatever the scores.
#[config]
struct Config(top_k::Config);

impl Plugin for RoundRobinPicker {
    type Config = Config;

    fn build(Config(config): Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(Self { top_k: TopK::new(&config, setup), picks: [const { AtomicUsize::new(0) }; 2] })
    }
}

impl Picker for RoundRobinPicker {
    fn pick(
        &self,
        request: &InferenceRequest,
        candidates: &[Candidate<'_>],
        _: &[f64],
    ) -> Vec<usize> {
        let count = candidates.len();
        let mut turns_to_wait: Vec<f64> = (0..count).map(|turns| turns as f64).collect();
        let picks = self.picks[usize::from(request.has_waited)]
            .fetch_add(usize::from(!request.is_dry_run), Ordering::Relaxed);
        turns_to_wait.rotate_right(picks % count);
        self.top_k.pick(&turns_to_wait, |turns, _| -turns)
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, request};

    const TYPE: &str = "round-robin-picker";

    #[test]
    fn takes_turns_whatever_the_scores() {
        let picker = Harness::new(TYPE, "");
        let picks = [(); 7].map(|()| picker.pick(&request(), &[0.0, 9.0, 1.0]));
        assert_eq!(picks.concat(), [0, 1, 2, 0, 1, 2, 0]);
    }

    #[test]
    fn the_fallbacks_are_the_next_in_turn() {
        let picker = Harness::new(TYPE, "maxNumOfEndpoints: 2");
        let picks = [(); 3].map(|()| picker.pick(&request(), &[0.0; 3]));
        assert_eq!(picks, [[0, 1], [1, 2], [2, 0]]);
    }
}
