//! What happens to the pool, the profile and the plugins while requests come.

use fastrand::Rng;
use warmlane_plugin::{Endpoint, EndpointId, Labels};
use warmlane_sim::engine::Stats;

use super::Event;
use super::episode::{Episode, SCRAPED_PODS};
use super::fault_injector::PluginFault;
use super::rules::{Rules, one_of};

const MAX_PODS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Disruption {
    PodsJoin,
    PodLeaves,
    PoolEmpties,
    Reload,
    QueueToggles,
    BadProfile,
    PluginsFail,
    PluginsRecover,
    LoadChanges,
}

impl Disruption {
    #[rustfmt::skip]
    pub(super) const ALL: [Self; 9] = [
        Self::PodsJoin, Self::PodLeaves, Self::PoolEmpties, Self::Reload, Self::QueueToggles,
        Self::BadProfile, Self::PluginsFail, Self::PluginsRecover, Self::LoadChanges,
    ];

    /// Favours joins and recoveries, so that most of an episode has a working pool.
    pub(super) fn draw(rng: &mut Rng) -> Self {
        let common = [Self::PodsJoin, Self::PluginsFail, Self::PluginsRecover, Self::LoadChanges];
        if rng.bool() { one_of(rng, &common) } else { one_of(rng, &Self::ALL) }
    }
}

impl Episode {
    pub(super) fn disrupt(&mut self, disruption: Disruption) {
        self.count(Event::Disruption(disruption));
        let (mut ports, rules) = (self.resources.ports.clone(), self.queue.rules);
        match disruption {
            Disruption::PodsJoin => {
                let joining = self.rng.usize(1..=MAX_PODS).saturating_sub(ports.len());
                ports.extend((self.last_port + 1..).take(joining));
                self.set_pods(ports);
            }
            Disruption::PodLeaves => {
                self.rng.shuffle(&mut ports);
                ports.pop();
                self.set_pods(ports);
            }
            Disruption::PoolEmpties => self.set_pods(Vec::new()),
            Disruption::Reload => {
                let rules = Rules::draw(&mut self.rng);
                self.reload(rules);
            }
            Disruption::QueueToggles => {
                self.reload(Rules { is_queueing: !rules.is_queueing, ..rules });
            }
            Disruption::BadProfile => {
                let text = Rules { ordering: "no-such-policy", ..rules }.to_yaml();
                let lasting = self.director.main_route().plugins().lasting.clone();
                let loaded = warmlane_config::reload("bad", text.as_bytes(), &self.host, lasting);
                assert!(loaded.is_err(), "a bad profile loads");
            }
            Disruption::PluginsFail => {
                let enabled = [(); 3].map(|()| one_of(&mut self.rng, &PluginFault::ALL));
                self.enable(&enabled);
            }
            Disruption::PluginsRecover => self.enable(&[]),
            Disruption::LoadChanges => self.arrival_gap = one_of(&mut self.rng, &[6, 20, 60]),
        }
        self.publish_gauges();
        self.settle();
    }

    pub(super) fn reload(&mut self, rules: Rules) {
        let lasting = self.director.main_route().plugins().lasting.clone();
        let loaded =
            warmlane_config::reload("rules", rules.to_yaml().as_bytes(), &self.host, lasting);
        self.director
            .main_route()
            .replace_pipeline(self.injector.install(loaded.unwrap().pipeline));
        self.queue.set_rules(rules);
        self.settle();
    }

    fn enable(&mut self, enabled: &[PluginFault]) {
        self.injector.log.lock().enabled = enabled.to_vec();
        self.queue.set_plugin_faults(enabled);
    }

    fn set_pods(&mut self, ports: Vec<u16>) {
        let pool = self.director.main_route().pool();
        pool.set_endpoints(ports.iter().map(|&port| {
            let id = EndpointId::new("faults", format!("pod-{port}"));
            Endpoint::new(id, ([127, 0, 0, 1], port).into(), Labels::new())
        }));
        pool.snapshot().iter().for_each(|member| self.resources.add_pod(member));
        if ports.is_empty() != self.resources.ports.is_empty() {
            self.queue.emptiness_changed = self.queue.now;
        }
        self.last_port = ports.iter().copied().fold(self.last_port, u16::max);
        self.resources.ports = ports;
    }

    /// Each pod says that it runs two of its requests, and that the rest wait.
    fn publish_gauges(&self) {
        for &port in self.resources.ports.iter().filter(|&&port| port <= SCRAPED_PODS) {
            let requests = self.resources.requests_on(port) as usize;
            let (running, waiting) = (requests.min(2), requests.saturating_sub(2));
            self.world.set_stats((port - 1).into(), Stats { waiting, running, ..Stats::default() });
        }
    }
}
