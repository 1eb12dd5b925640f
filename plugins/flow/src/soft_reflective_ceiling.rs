use std::time::Instant;

use warmlane_plugin::{Error, Host, Plugin, Setup, UsageLimitPolicy, config, register};

use crate::priorities::Priorities;

register!("soft-reflective-ceiling-policy", SoftReflectiveCeiling: UsageLimitPolicy);

/// Lets lower priorities through for less and less of the time as the pool fills.
///
/// The highest priority waits only at a saturation of 1. The lowest is slowed from 0.5, and one that is
/// a share d of the ranks down from 1 / (1 + d). At saturation s, those that are slowed may go in the first
/// 1 / round(s / (1 − s)) of each second: all of it below 0.6, half at 0.7, and a ninth at 0.9. A request
/// that waits is looked at again when a load or a metric changes.
///
/// The priorities that count are 0, those of the profile's objectives and bands, and up to 256 others
/// that requests had in the last ten minutes.
#[config]
struct Config {}

struct SoftReflectiveCeiling {
    host: Host,
    start: Instant,
    priorities: Priorities,
}

impl Plugin for SoftReflectiveCeiling {
    type Config = Config;

    fn build(_: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let host = setup.host().clone();
        Ok(Self { start: host.now(), host, priorities: Priorities::new(setup) })
    }
}

impl UsageLimitPolicy for SoftReflectiveCeiling {
    /// It goes by the clock, since the queue asks at no fixed rate. All priorities share one clock, so a
    /// lower one's turn is never blocked by a higher one's pause.
    fn ceiling(&self, priority: i32) -> f64 {
        let slowed_from = 1.0 / (1.0 + self.priorities.standing(priority).depth_by_rank());
        // The highest n for which this moment is in the first 1 / n of its second.
        let parts = f64::from(1000 / ((self.host.now() - self.start).subsec_millis() + 1));
        // From this saturation up, s / (1 − s) rounds to more than that.
        let paused_from = (parts + 0.5) / (parts + 1.5);
        slowed_from.max(paused_from)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use warmlane_testkit::Harness;

    use super::*;

    /// For how many milliseconds of a second each of the `priorities` may go.
    async fn open_times<const N: usize>(priorities: [i32; N], saturation: f64) -> [u32; N] {
        let plugin = Harness::new("soft-reflective-ceiling-policy", "");
        let policy = plugin.role::<dyn UsageLimitPolicy>();
        for priority in priorities {
            policy.ceiling(priority);
        }
        let mut times = [0; N];
        for _ in 0..1000 {
            for (time, priority) in times.iter_mut().zip(priorities) {
                *time += u32::from(saturation < policy.ceiling(priority));
            }
            tokio::time::advance(Duration::from_millis(1)).await;
        }
        times
    }

    #[tokio::test(start_paused = true)]
    async fn lower_priorities_are_slowed_first_and_then_more() {
        for (saturation, times) in [
            (0.55, [1000, 1000, 1000]),
            (0.65, [1000, 1000, 500]),
            (0.75, [1000, 333, 333]),
            (0.9, [1000, 111, 111]),
            (1.0, [0, 0, 0]),
        ] {
            assert_eq!(open_times([7, 0, -1], saturation).await, times, "at {saturation}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_sole_priority_is_not_slowed() {
        assert_eq!(open_times([0], 0.99).await, [1000]);
    }
}
