//! The latency that a request asks for, and that the requests on each endpoint have asked for.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use warmlane_plugin::{EndpointKey, Headers};

/// Each header under its current name, and then its old one. The director removes them from a request
/// that is not trusted.
const FIRST_TOKEN_HEADERS: [&str; 2] = ["x-llm-d-slo-ttft-ms", "x-slo-ttft-ms"];
const PER_TOKEN_HEADERS: [&str; 2] = ["x-llm-d-slo-tpot-ms", "x-slo-tpot-ms"];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Goals {
    pub(crate) first_token: Option<Duration>,
    pub(crate) per_token: Option<Duration>,
}

impl Goals {
    pub(crate) fn of(headers: &Headers) -> Self {
        let goal = |names: [&str; 2]| {
            let text = names.into_iter().find_map(|name| headers.get(name))?;
            let milliseconds: f64 = text.trim().parse().ok()?;
            Duration::try_from_secs_f64(milliseconds / 1000.0).ok().filter(|it| !it.is_zero())
        };
        Self { first_token: goal(FIRST_TOKEN_HEADERS), per_token: goal(PER_TOKEN_HEADERS) }
    }
}

/// How many requests on each endpoint have each goal per token. It has at most one entry for each request
/// in flight.
#[derive(Debug, Default)]
pub(crate) struct RunningGoals(HashMap<EndpointKey, BTreeMap<Duration, u32>>);

impl RunningGoals {
    pub(crate) fn strictest(&self, endpoint: EndpointKey) -> Option<Duration> {
        self.0.get(&endpoint)?.keys().next().copied()
    }

    pub(crate) fn add(&mut self, endpoint: EndpointKey, goal: Duration) {
        *self.0.entry(endpoint).or_default().entry(goal).or_default() += 1;
    }

    pub(crate) fn remove(&mut self, endpoint: EndpointKey, goal: Duration) {
        let Some(goals) = self.0.get_mut(&endpoint) else { return };
        if let Some(count) = goals.remove(&goal).filter(|&count| count > 1) {
            goals.insert(goal, count - 1);
        }
        if goals.is_empty() {
            self.0.remove(&endpoint);
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Pod, RequestBuilder, request};

    use super::*;

    #[test]
    fn the_current_header_wins_over_the_old_one() {
        let old = request().with_header("x-slo-ttft-ms", "250").with_header("x-slo-tpot-ms", "7");
        let goals = Goals::of(&old.with_header("x-llm-d-slo-tpot-ms", " 12.5").headers);
        assert_eq!(goals.first_token, Some(Duration::from_millis(250)));
        assert_eq!(goals.per_token, Some(Duration::from_micros(12_500)));
    }

    #[test]
    fn only_a_positive_number_is_a_goal() {
        assert_eq!(Goals::of(&request().headers).first_token, None);
        for text in ["", "soon", "0", "-1", "NaN", "inf", "1e300"] {
            let request = request().with_header(FIRST_TOKEN_HEADERS[0], text);
            assert_eq!(Goals::of(&request.headers).first_token, None, "{text}");
        }
    }

    #[test]
    fn a_goal_holds_until_the_last_request_with_it_has_ended() {
        let (mut running, pod) = (RunningGoals::default(), Pod::new("a").endpoint().key());
        let goals = [10, 10, 30].map(Duration::from_millis);
        for goal in goals {
            running.add(pod, goal);
        }
        let left = goals.map(|goal| {
            running.remove(pod, goal);
            running.strictest(pod)
        });
        assert_eq!(left, [Some(goals[0]), Some(goals[2]), None]);
        assert!(running.0.is_empty());
    }
}
