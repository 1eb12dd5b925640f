//! Adds and removes pods as the fleet's autoscaler says.

use std::cmp::Reverse;

use warmlane_sim::engine::Engine;

use super::{Action, Run, endpoint};
use crate::autoscaler::{READING_INTERVAL, Signal};

impl Run<'_> {
    pub(super) fn autoscale(&mut self) {
        let Some(autoscaler) = &mut self.autoscaler else { return };
        let (now, route) = (self.world.time(), self.routes.director().main_route());
        let engines = self.pods[..self.ready_pods].iter().map(|pod| pod.engine.stats());
        let value = match autoscaler.settings.signal {
            // Without a value, an autoscaler keeps what it has.
            Signal::PodsNeeded => {
                route.pods_needed().unwrap_or(autoscaler.pods() as f64 * autoscaler.settings.target)
            }
            Signal::Queue => (route.waiting() + engines.map(|it| it.waiting).sum::<usize>()) as f64,
            Signal::KvUsage => engines.map(|it| it.kv_usage).sum(),
        };
        autoscaler.on_reading(value, now);

        // A pod that has been removed finishes its work.
        let leaving = self.pods[autoscaler.pods()..].iter().filter(|pod| pod.is_stepping).count();
        self.report.pod_hours +=
            (autoscaler.pods() + leaving) as f64 * READING_INTERVAL.as_secs_f64() / 3600.0;
        let ready = autoscaler.ready(now);
        for pod in
            self.pods.iter_mut().take(ready).skip(self.ready_pods).filter(|pod| !pod.is_stepping)
        {
            if let Ok(mut engine) = Engine::new(pod.engine.config().clone()) {
                if self.is_publishing {
                    engine.take_cache_events();
                }
                pod.engine = engine;
            }
        }
        if std::mem::replace(&mut self.ready_pods, ready) != ready {
            let endpoints =
                (1..=u16::MAX).take(ready).map(|port| endpoint(self.settings.fleet, port));
            self.routes.catalog().set_endpoints(0, endpoints.collect());
        }
        self.actions.push(Reverse((now + READING_INTERVAL, Action::Autoscale)));
    }
}
