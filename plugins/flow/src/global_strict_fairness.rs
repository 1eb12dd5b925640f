use warmlane_plugin::{Error, FairnessPolicy, Plugin, QueuedBand, Setup, config, register};

register!(
    "global-strict-fairness-policy",
    GlobalStrictFairness: FairnessPolicy,
    default for dyn FairnessPolicy,
);

/// Serves the request that the ordering policy puts first, regardless of its flow.
///
/// A flow that sends more requests therefore gets more service.
#[config]
struct GlobalStrictFairness {}

impl Plugin for GlobalStrictFairness {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl FairnessPolicy for GlobalStrictFairness {
    fn next(&self, &QueuedBand { flows, .. }: &QueuedBand<'_>) -> usize {
        (0..flows.len()).min_by_key(|&position| flows[position].rank).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use warmlane_plugin::QueuedFlow;
    use warmlane_testkit::Harness;

    use super::*;

    #[test]
    fn the_lowest_rank_goes_even_if_its_flow_just_went() {
        let policy = Harness::new("global-strict-fairness-policy", "").role::<dyn FairnessPolicy>();
        let flows = [("a", 7), ("b", 2), ("c", 5)];
        let flows = flows.map(|(id, rank)| QueuedFlow::new(id, rank, Duration::ZERO));
        assert_eq!(policy.next(&QueuedBand::new(&flows, Some("b"))), 1);
    }
}
