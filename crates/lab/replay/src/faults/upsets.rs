//! What happens to the pool, the profile and the plugins while requests come.

use fastrand::Rng;
use warmlane_plugin::{Endpoint, EndpointId, Labels};
use warmlane_sim::engine::Stats;

use super::Event;
use super::episode::{Episode, SCRAPED_PODS};
use super::rules::{Rules, one_of};
use super::saboteur::Sabotage;

const MAX_PODS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Upset {
    PodsJoin,
    PodLeaves,
    PoolEmpties,
    Reload,
    GateFlips,
    BadProfile,
    PluginsFail,
    PluginsRecover,
    LoadChanges,
}

impl Upset {
    #[rustfmt::skip]
    pub(super) const ALL: [Self; 9] = [
        Self::PodsJoin, Self::PodLeaves, Self::PoolEmpties, Self::Reload, Self::GateFlips,
        Self::BadProfile, Self::PluginsFail, Self::PluginsRecover, Self::LoadChanges,
    ];

    /// More often one that mends, so that most of an episode is spent with a working pool.
    pub(super) fn draw(rng: &mut Rng) -> Self {
        let common = [Self::PodsJoin, Self::PluginsFail, Self::PluginsRecover, Self::LoadChanges];
        if rng.bool() { one_of(rng, &common) } else { one_of(rng, &Self::ALL) }
    }
}

impl Episode {
    pub(super) fn upset(&mut self, upset: Upset) {
        self.count(Event::Upset(upset));
        let (mut ports, rules) = (self.ledger.ports.clone(), self.referee.rules);
        match upset {
            Upset::PodsJoin => {
                let joining = self.rng.usize(1..=MAX_PODS).saturating_sub(ports.len());
                ports.extend((self.last_port + 1..).take(joining));
                self.set_pods(ports);
            }
            Upset::PodLeaves => {
                self.rng.shuffle(&mut ports);
                ports.pop();
                self.set_pods(ports);
            }
            Upset::PoolEmpties => self.set_pods(Vec::new()),
            Upset::Reload => {
                let rules = Rules::draw(&mut self.rng);
                self.reload(rules);
            }
            Upset::GateFlips => self.reload(Rules { is_queueing: !rules.is_queueing, ..rules }),
            Upset::BadProfile => {
                let text = Rules { ordering: "no-such-policy", ..rules }.to_yaml();
                let lasting = self.director.pipeline().lasting.clone();
                let loaded = warmlane_config::reload("bad", text.as_bytes(), &self.host, lasting);
                assert!(loaded.is_err(), "a bad profile loads");
            }
            Upset::PluginsFail => {
                let orders = [(); 3].map(|()| one_of(&mut self.rng, &Sabotage::ALL));
                self.order(&orders);
            }
            Upset::PluginsRecover => self.order(&[]),
            Upset::LoadChanges => self.arrival_gap = one_of(&mut self.rng, &[6, 20, 60]),
        }
        self.publish_gauges();
        self.settle();
    }

    pub(super) fn reload(&mut self, rules: Rules) {
        let lasting = self.director.pipeline().lasting.clone();
        let loaded =
            warmlane_config::reload("rules", rules.to_yaml().as_bytes(), &self.host, lasting);
        self.director.replace_pipeline(self.saboteur.infiltrate(loaded.unwrap().pipeline));
        self.referee.set_rules(rules);
        self.settle();
    }

    fn order(&mut self, orders: &[Sabotage]) {
        self.saboteur.notes.lock().orders = orders.to_vec();
        self.referee.set_sabotage(orders);
    }

    fn set_pods(&mut self, ports: Vec<u16>) {
        let pool = self.director.pool();
        pool.set_endpoints(ports.iter().map(|&port| {
            let id = EndpointId::new("faults", format!("pod-{port}"));
            Endpoint::new(id, ([127, 0, 0, 1], port).into(), Labels::new())
        }));
        pool.snapshot().iter().for_each(|member| self.ledger.meet(member));
        if ports.is_empty() != self.ledger.ports.is_empty() {
            self.referee.emptiness_changed = self.referee.now;
        }
        self.last_port = ports.iter().copied().fold(self.last_port, u16::max);
        self.ledger.ports = ports;
    }

    /// Each pod says that it runs two of its requests, and that the rest wait.
    fn publish_gauges(&self) {
        for &port in self.ledger.ports.iter().filter(|&&port| port <= SCRAPED_PODS) {
            let requests = self.ledger.requests_on(port) as usize;
            let (running, waiting) = (requests.min(2), requests.saturating_sub(2));
            self.world.set_stats((port - 1).into(), Stats { waiting, running, ..Stats::default() });
        }
    }
}
