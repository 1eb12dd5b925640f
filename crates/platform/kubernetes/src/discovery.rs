use std::convert::Infallible;
use std::future::pending;

use futures_util::future::select_all;
use tokio::sync::watch;
use tokio::time::sleep;
use warmlane_plugin::Endpoint;

use crate::mirror::{BURST, Mirror, Need, Reading, Scope, View};
use crate::object::Custom;
use crate::pod::{self, PODS};
use crate::pool::{OLD_GROUP, OLD_POOLS, POOLS, Pool};
use crate::{Cluster, Selector};

/// What says which pods are in the pool.
#[derive(Clone, Debug)]
pub enum Membership {
    /// An `InferencePool` does.
    InferencePool {
        /// Its name.
        name: String,
        /// With `inference.networking.x-k8s.io`, a v1alpha2 pool is preferred to a v1 pool.
        group: String,
    },
    /// The pods' labels do, and no CRD is read.
    Selector {
        /// The pods.
        selector: Selector,
        /// Each is an endpoint of each pod.
        ports: Vec<u16>,
    },
}

pub(crate) struct PodDiscovery<F> {
    pub(crate) cluster: Cluster,
    pub(crate) on_change: F,
}

impl<F: Fn(Option<Vec<Endpoint>>)> PodDiscovery<F> {
    pub(crate) async fn run(self, membership: Membership) {
        match membership {
            Membership::Selector { selector, ports } => {
                match self.follow_pods(&Pool { selector, ports }).await {}
            }
            Membership::InferencePool { name, group } => {
                let (sender, pool) = watch::channel(None);
                tokio::select! {
                    never = self.follow_pool(&name, &group, &sender) => match never {},
                    never = self.follow_members(pool) => match never {},
                }
            }
        }
    }

    /// Keeps `current` equal to the pool called `name`.
    async fn follow_pool(
        &self,
        name: &str,
        group: &str,
        current: &watch::Sender<Option<Pool>>,
    ) -> Infallible {
        let mirror = |resource, need, read: fn(Custom) -> Reading<Pool>| {
            let scope = Scope { fields: Some(format!("metadata.name={name}")), labels: None };
            Mirror::new(self.cluster.api(resource), scope, need, read)
        };
        let mirrors = if group == OLD_GROUP {
            vec![
                mirror(OLD_POOLS, Need::Optional, Pool::read_old),
                mirror(POOLS, Need::Optional, Pool::read),
            ]
        } else {
            vec![mirror(POOLS, Need::Required, Pool::read)]
        };
        let views = mirrors.iter().map(Mirror::view).collect();
        tokio::select! {
            (never, ..) = select_all(mirrors.iter().map(|it| Box::pin(it.run()))) => never,
            never = self.choose_pool(name, views, current) => never,
        }
    }

    /// Keeps `current` equal to the first pool in `views`.
    async fn choose_pool(
        &self,
        name: &str,
        mut views: Vec<watch::Receiver<View<Pool>>>,
        current: &watch::Sender<Option<Pool>>,
    ) -> Infallible {
        let mut has_complained = false;
        loop {
            let _ = select_all(views.iter_mut().map(|view| Box::pin(view.changed()))).await;
            if views.iter().any(|view| view.borrow().is_pending()) {
                continue;
            }
            let pool = views.iter().find_map(|view| view.borrow().objects().next().cloned());
            // A lone mirror is required, so it has logged its own refusal as the error.
            let is_explained = matches!(&views[..], [view] if view.borrow().listed().is_none());
            if pool.is_none() && !is_explained && !has_complained {
                let namespace = self.cluster.namespace();
                tracing::error!(
                    "found no InferencePool {namespace}/{name}; not ready until it exists"
                );
            }
            has_complained = pool.is_none() && (has_complained || !is_explained);
            if *current.borrow() != pool {
                current.send_replace(pool);
            }
        }
    }

    /// Reports the pods of whatever `pool` is. When it changes, the old pods serve until the new are listed.
    async fn follow_members(&self, mut pool: watch::Receiver<Option<Pool>>) -> Infallible {
        let _ = pool.changed().await;
        loop {
            let current = pool.borrow_and_update().clone();
            let follow = async {
                if let Some(pool) = &current {
                    return self.follow_pods(pool).await;
                }
                (self.on_change)(None);
                pending().await
            };
            tokio::select! {
                never = follow => return never,
                _ = pool.changed() => {}
            }
        }
    }

    async fn follow_pods(&self, pool: &Pool) -> Infallible {
        let Pool { selector, ports } = pool;
        tracing::info!(%selector, ?ports, "following the pool's pods");
        let scope = Scope { labels: Some(selector.to_string()), fields: None };
        let read = |pod| pod::endpoints(pod, self.cluster.namespace(), ports);
        let mirror = Mirror::new(self.cluster.api(PODS), scope, Need::Required, read);
        let mut view = mirror.view();
        let report = async {
            loop {
                let _ = view.changed().await;
                sleep(BURST).await;
                let view = view.borrow_and_update();
                if let Some(pods) = view.listed() {
                    (self.on_change)(Some(pods.values().flatten().cloned().collect()));
                }
            }
        };
        tokio::select! {
            never = mirror.run() => never,
            never = report => never,
        }
    }
}
