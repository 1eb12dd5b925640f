use warmlane_plugin::{Error, FairnessPolicy, Plugin, QueuedBand, Setup, config, register};
use xxhash_rust::xxh3::xxh3_64;

register!("round-robin-fairness-policy", RoundRobinFairness: FairnessPolicy);

/// Serves the flows in turn, one request each.
#[config]
struct RoundRobinFairness {}

impl Plugin for RoundRobinFairness {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl FairnessPolicy for RoundRobinFairness {
    fn next(&self, &QueuedBand { flows, last, .. }: &QueuedBand<'_>) -> usize {
        let last = last.map(round_position);
        let turn = |&position: &usize| {
            let round_position = round_position(flows[position].id);
            let has_had_its_turn = Some(round_position) <= last;
            (has_had_its_turn, round_position)
        };
        (0..flows.len()).min_by_key(turn).unwrap_or(0)
    }
}

/// A flow's position in the round. It is hashed because, in the order of the ids, a stream of new
/// ascending ids would keep the round from ever ending.
fn round_position(id: &str) -> (u64, &str) {
    (xxh3_64(id.as_bytes()), id)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use warmlane_plugin::QueuedFlow;
    use warmlane_testkit::Harness;

    use super::*;

    /// Who goes at each of `turns`, when the flows of `waiting` have requests.
    fn served(turns: usize, waiting: impl Fn(usize) -> Vec<String>) -> Vec<String> {
        let policy = Harness::new("round-robin-fairness-policy", "").role::<dyn FairnessPolicy>();
        let mut served: Vec<String> = Vec::new();
        for ids in (0..turns).map(waiting) {
            let flows: Vec<_> =
                ids.iter().map(|id| QueuedFlow::new(id, 0, Duration::ZERO)).collect();
            served.push(
                ids[policy.next(&QueuedBand::new(&flows, served.last().map(String::as_str)))]
                    .clone(),
            );
        }
        served
    }

    #[test]
    fn each_flow_goes_once_a_round() {
        let ids = ["a", "b", "c"];
        for round in served(9, |_| ids.map(str::to_owned).to_vec()).windows(3) {
            assert!(ids.iter().all(|id| round.iter().any(|it| it == id)), "{round:?}");
        }
    }

    #[test]
    fn ids_that_count_upwards_starve_no_older_flow() {
        let served = served(100, |turn| vec!["a".to_owned(), format!("session-{turn:03}")]);
        assert!(served.iter().filter(|id| *id == "a").count() >= 25, "{served:?}");
    }
}
