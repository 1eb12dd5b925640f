use std::time::{Duration, Instant};

use warmlane_plugin::{Error, InferenceRequest, OrderingPolicy, Plugin, Setup, config, register};

register!("slo-deadline-ordering-policy", SloDeadlineOrdering: OrderingPolicy);

const SLO_HEADERS: [&str; 2] = ["x-llm-d-slo-ttft-ms", "x-slo-ttft-ms"];

/// Serves first the request whose first token is due first.
///
/// That is when it joined the queue plus the whole milliseconds in `x-llm-d-slo-ttft-ms`, or in the
/// older `x-slo-ttft-ms`. A request without such a number goes last.
#[config]
struct SloDeadlineOrdering {}

impl Plugin for SloDeadlineOrdering {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl OrderingPolicy for SloDeadlineOrdering {
    fn due(
        &self,
        request: &InferenceRequest,
        now: Instant,
        _: Option<Duration>,
    ) -> Option<Instant> {
        let slo = SLO_HEADERS.iter().find_map(|name| request.headers.get(name))?;
        now.checked_add(Duration::from_millis(slo.trim().parse().ok()?))
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, RequestBuilder, TestWorld, request};

    use super::*;

    fn due_in(header: &str, slo: &str) -> Option<Duration> {
        let policy = Harness::new("slo-deadline-ordering-policy", "").role::<dyn OrderingPolicy>();
        let now = TestWorld::new().host().now();
        policy.due(&request().with_header(header, slo), now, None).map(|due| due - now)
    }

    #[test]
    fn either_header_sets_the_deadline() {
        assert_eq!(SLO_HEADERS.map(|it| due_in(it, "250")), [Some(Duration::from_millis(250)); 2]);
        assert_eq!(due_in("x-other", "250"), None);
    }

    #[test]
    fn junk_and_huge_goals_go_last() {
        for slo in ["", "soon", "-1", "1.5", "NaN", "99999999999999999999999"] {
            assert_eq!(due_in(SLO_HEADERS[0], slo), None, "{slo}");
        }
        let farthest = due_in(SLO_HEADERS[0], &u64::MAX.to_string());
        assert!(farthest.is_none_or(|wait| wait == Duration::from_millis(u64::MAX)));
    }
}
