use warmlane_plugin::{Error, Plugin, Setup, UsageLimitPolicy, config, register};

use crate::parameters::check_positive;

register!(
    "static-usage-limit-policy",
    StaticUsageLimit: UsageLimitPolicy,
    default for dyn UsageLimitPolicy,
);

/// Queues requests of every priority once saturation reaches one fixed threshold.
#[config]
struct StaticUsageLimit {
    /// The saturation at which requests start to wait.
    #[default(1.0)]
    threshold: f64,
}

impl Plugin for StaticUsageLimit {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        check_positive("threshold", config.threshold)?;
        Ok(config)
    }
}

impl UsageLimitPolicy for StaticUsageLimit {
    fn ceiling(&self, _: i32) -> f64 {
        self.threshold
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::Harness;

    use super::*;

    const TYPE: &str = "static-usage-limit-policy";

    #[test]
    fn every_priority_has_the_same_ceiling() {
        let policy = Harness::new(TYPE, "threshold: 0.5").role::<dyn UsageLimitPolicy>();
        assert_eq!([-9, 0, 9].map(|priority| policy.ceiling(priority)).to_vec(), [0.5; 3]);
    }

    #[test]
    fn a_ceiling_that_lets_nothing_in_is_refused() {
        let refusal = Harness::refusal(TYPE, "threshold: 0");
        assert_eq!(refusal, "threshold: must be a finite number above 0");
    }
}
