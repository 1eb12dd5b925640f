//! What `thunder-agent` exports.

use warmlane_plugin::{Counter, Endpoint, Family, Gauge, Setup};

use super::ledger::Class;

pub(super) struct Metrics {
    releases: Family<Counter, 1>,
    resumes: Counter,
    pub(super) pauses: Counter,
    pub(super) promotions: Counter,
    sessions: Family<Gauge, 1>,
    working_set: Family<Gauge, 1>,
    capacity: Family<Gauge, 1>,
}

impl Metrics {
    pub(super) fn new(setup: &mut Setup<'_>) -> Self {
        Self {
            releases: setup.counters(
                "llm_d_epp_thunder_agent_releases",
                "Turns sent, by what their session was until then: admitted, paused or new.",
                ["class"],
            ),
            resumes: setup
                .counter("llm_d_epp_thunder_agent_resumes", "Paused sessions that got room again."),
            pauses: setup.counter(
                "llm_d_epp_thunder_agent_pauses",
                "Idle sessions whose room went to another.",
            ),
            promotions: setup.counter(
                "llm_d_epp_thunder_agent_starvation_promotions",
                "Paused or new sessions that were sent to an endpoint without room for them.",
            ),
            sessions: setup.gauges(
                "llm_d_epp_thunder_agent_sessions",
                "Sessions that were running, idle or paused at the last sweep.",
                ["state"],
            ),
            working_set: setup.gauges(
                "llm_d_epp_thunder_agent_endpoint_working_set_tokens",
                "The tokens of the sessions that had room on an endpoint at its last scrape.",
                ["endpoint"],
            ),
            capacity: setup.gauges(
                "llm_d_epp_thunder_agent_endpoint_capacity_tokens",
                "The tokens that an endpoint's KV cache is taken to hold.",
                ["endpoint"],
            ),
        }
    }

    pub(super) fn count_release(&self, class: Class) {
        let name = match class {
            Class::Admitted => "admitted",
            Class::Paused => "paused",
            Class::New => "new",
        };
        self.releases.with([name]).increment();
        self.resumes.add((class == Class::Paused).into());
    }

    pub(super) fn show_sessions(&self, census: [usize; 3]) {
        for (state, count) in ["running", "idle", "paused"].into_iter().zip(census) {
            self.sessions.with([state]).set(count as f64);
        }
    }

    pub(super) fn show_endpoint(&self, endpoint: &Endpoint, tokens: u64, capacity: u64) {
        let name = endpoint.id().to_string();
        self.working_set.with([name.as_str()]).set(tokens as f64);
        self.capacity.with([name.as_str()]).set(capacity as f64);
    }
}
