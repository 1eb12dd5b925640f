use std::collections::BTreeMap;

use warmlane_plugin::{Error, InvalidParameter, Plugin, Setup, UsageLimitPolicy, config, register};

use crate::parameters::check_share;
use crate::priorities::Priorities;

register!("priority-holdback-policy", PriorityHoldback: UsageLimitPolicy);

/// Keeps room for higher priorities, by having lower ones wait at a lower saturation.
///
/// The highest priority waits at `maxCeiling`, and the lowest at `minCeiling`. The priorities that count
/// are 0, those of the profile's objectives and bands, and up to 256 others that requests had in the
/// last ten minutes. With the domain `explicit`, `ceilings` alone decides.
#[config]
struct Config {
    /// How the priorities in between get their ceilings.
    #[default(Domain::Rank)]
    domain: Domain,
    /// Has no effect: `linear` is the only shape.
    shape: Option<Shape>,
    /// The lowest priority's ceiling, from 0 to below `maxCeiling`. Required unless the domain is
    /// `explicit`.
    min_ceiling: Option<f64>,
    /// The highest priority's ceiling, which is at most 1, and 1 if unset.
    max_ceiling: Option<f64>,
    /// For the domain `explicit`, ceilings from 0 to 1 by priority. A priority between two of them gets
    /// a ceiling in proportion, and one beyond them that of the nearest.
    #[default]
    ceilings: BTreeMap<String, f64>,
}

#[config]
#[derive(PartialEq)]
enum Domain {
    /// In equal steps.
    Rank,
    /// In proportion to the priority.
    Value,
    /// From `ceilings`.
    Explicit,
}

#[config]
enum Shape {
    Linear,
}

enum PriorityHoldback {
    Spread { priorities: Priorities, is_by_rank: bool, min: f64, max: f64 },
    Explicit(BTreeMap<i32, f64>),
}

impl Plugin for PriorityHoldback {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        if config.domain == Domain::Explicit {
            return Ok(Self::Explicit(explicit_ceilings(&config)?));
        }
        let rule = "is only for the domain `explicit`";
        InvalidParameter::check("ceilings", config.ceilings.is_empty(), rule)?;
        let max = config.max_ceiling.unwrap_or(1.0);
        check_share("maxCeiling", max)?;
        let min = config.min_ceiling.filter(|min| (0.0..max).contains(min)).ok_or_else(|| {
            InvalidParameter::new("minCeiling", "must be set, from 0 to below `maxCeiling`")
        })?;
        let is_by_rank = config.domain == Domain::Rank;
        Ok(Self::Spread { priorities: Priorities::new(setup), is_by_rank, min, max })
    }
}

fn explicit_ceilings(config: &Config) -> Result<BTreeMap<i32, f64>, InvalidParameter> {
    let rule = "is not for the domain `explicit`";
    InvalidParameter::check("shape", config.shape.is_none(), rule)?;
    InvalidParameter::check("minCeiling", config.min_ceiling.is_none(), rule)?;
    InvalidParameter::check("maxCeiling", config.max_ceiling.is_none(), rule)?;
    let check = |is_valid, rule| InvalidParameter::check("ceilings", is_valid, rule);
    let mut ceilings = BTreeMap::new();
    // The keys are read as text, which is all that JSON can make them.
    for (key, &ceiling) in &config.ceilings {
        let priority = key
            .parse()
            .map_err(|_| InvalidParameter::new("ceilings", format!("{key:?} is not a priority")))?;
        check((0.0..=1.0).contains(&ceiling), "each must be from 0 to 1")?;
        ceilings.insert(priority, ceiling);
    }
    check(!ceilings.is_empty(), "must be set for the domain `explicit`")?;
    check(ceilings.values().is_sorted(), "a lower priority must not have a higher ceiling")?;
    Ok(ceilings)
}

impl UsageLimitPolicy for PriorityHoldback {
    fn ceiling(&self, priority: i32) -> f64 {
        match self {
            Self::Spread { priorities, is_by_rank, min, max } => {
                let standing = priorities.standing(priority);
                let depth = if *is_by_rank {
                    standing.depth_by_rank()
                } else {
                    standing.depth_by_value(priority)
                };
                max - depth * (max - min)
            }
            Self::Explicit(ceilings) => interpolate(ceilings, priority),
        }
    }
}

fn interpolate(ceilings: &BTreeMap<i32, f64>, priority: i32) -> f64 {
    match (ceilings.range(..priority).next_back(), ceilings.range(priority..).next()) {
        (Some((&lower, &min)), Some((&higher, &max))) => {
            let depth = f64::from(higher.abs_diff(priority)) / f64::from(higher.abs_diff(lower));
            max - depth * (max - min)
        }
        (lower, higher) => lower.or(higher).map_or(1.0, |(_, &ceiling)| ceiling),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use warmlane_testkit::Harness;

    use super::*;

    const TYPE: &str = "priority-holdback-policy";

    /// The ceilings once all the `priorities` have been seen.
    fn ceilings(plugin: &Harness, priorities: &[i32]) -> Vec<f64> {
        let policy = plugin.role::<dyn UsageLimitPolicy>();
        let ask = || priorities.iter().map(|&priority| policy.ceiling(priority)).collect();
        ask();
        ask()
    }

    #[test]
    fn ceilings_are_spread_by_rank_or_by_value() {
        let by_rank = Harness::new(TYPE, "{minCeiling: 0.25, maxCeiling: 0.75, shape: linear}");
        assert_eq!(ceilings(&by_rank, &[0]), [0.75]);
        assert_eq!(ceilings(&by_rank, &[30, 0, -10]), [0.75, 0.5, 0.25]);
        let by_value = Harness::new(TYPE, "{minCeiling: 0.5, domain: value}");
        assert_eq!(ceilings(&by_value, &[0]), [1.0]);
        assert_eq!(ceilings(&by_value, &[30, 0, -10]), [1.0, 0.625, 0.5]);
        assert_eq!(ceilings(&by_value, &[i32::MAX, i32::MIN]), [1.0, 0.5]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_priority_outlasts_a_reload_but_not_ten_idle_minutes() {
        let plugin = Harness::new(TYPE, "minCeiling: 0.25");
        assert_eq!(ceilings(&plugin, &[5]), [1.0]);
        let plugin = plugin.reload("minCeiling: 0.5");
        assert_eq!(ceilings(&plugin, &[0]), [0.5]);
        tokio::time::advance(Duration::from_mins(10)).await;
        assert_eq!(ceilings(&plugin, &[0]), [1.0]);
    }

    #[test]
    fn explicit_ceilings_are_filled_in() {
        let plugin = Harness::new(TYPE, r#"{domain: explicit, ceilings: {-4: 0.5, "4": 1}}"#);
        assert_eq!(ceilings(&plugin, &[9, 4, 2, -4, -9]), [1.0, 1.0, 0.875, 0.5, 0.5]);
    }

    #[test]
    fn faulty_ceilings_are_refused() {
        for (parameters, refusal) in [
            ("", "minCeiling: must be set, from 0 to below `maxCeiling`"),
            ("minCeiling: 1", "minCeiling: must be set, from 0 to below `maxCeiling`"),
            ("ceilings: {1: 1}", "ceilings: is only for the domain `explicit`"),
            ("domain: explicit", "ceilings: must be set for the domain `explicit`"),
            ("{domain: explicit, maxCeiling: 1}", "maxCeiling: is not for the domain `explicit`"),
            ("{domain: explicit, ceilings: {top: 1}}", r#"ceilings: "top" is not a priority"#),
            ("{domain: explicit, ceilings: {1: 2}}", "ceilings: each must be from 0 to 1"),
            (
                "{domain: explicit, ceilings: {10: 0.5, 9: 0.6}}",
                "ceilings: a lower priority must not have a higher ceiling",
            ),
        ] {
            assert_eq!(Harness::refusal(TYPE, parameters), refusal);
        }
    }
}
