use std::convert::Infallible;
use std::future::pending;

use futures_util::future::select_all;
use kube::runtime::watcher::Config;
use tokio::sync::watch;
use tokio::time::sleep;
use warmlane_plugin::Endpoint;

use crate::api::{Custom, Namespace};
use crate::pod::{self, PODS};
use crate::pool::{OLD_GROUP, OLD_POOLS, POOLS, Pool};
use crate::selector::Selector;
use crate::watcher::{BURST, Need, Reading, View, Watcher, named};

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
    pub(crate) namespace: Namespace,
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
        let watcher = |resource, need, read: fn(Custom) -> Reading<Pool>| {
            Watcher::new(self.namespace.objects(resource), named(name), need, read)
        };
        let watchers = if group == OLD_GROUP {
            vec![
                watcher(OLD_POOLS, Need::Optional, Pool::read_old),
                watcher(POOLS, Need::Optional, Pool::read),
            ]
        } else {
            vec![watcher(POOLS, Need::Required, Pool::read)]
        };
        let views = watchers.iter().map(Watcher::view).collect();
        tokio::select! {
            (never, ..) = select_all(watchers.iter().map(|it| Box::pin(it.run()))) => never,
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
        let mut has_logged = false;
        loop {
            let _ = select_all(views.iter_mut().map(|view| Box::pin(view.changed()))).await;
            if views.iter().any(|view| view.borrow().is_pending()) {
                continue;
            }
            let pool = views.iter().find_map(|view| view.borrow().objects().pop());
            // A lone watcher is required, so it has logged its own refusal as the error.
            let is_explained = matches!(&views[..], [view] if !view.borrow().is_listed());
            if pool.is_none() && !is_explained && !has_logged {
                let namespace = &self.namespace.name;
                tracing::error!(
                    "found no InferencePool {namespace}/{name}; not ready until it exists"
                );
            }
            has_logged = pool.is_none() && (has_logged || !is_explained);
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
        let selection = Config::default().labels(&selector.to_string());
        let read = |pod| pod::endpoints(&pod, &self.namespace.name, ports);
        let watcher = Watcher::new(self.namespace.objects(PODS), selection, Need::Required, read);
        let mut view = watcher.view();
        let report = async {
            loop {
                let _ = view.changed().await;
                sleep(BURST).await;
                let view = view.borrow_and_update();
                if view.is_listed() {
                    (self.on_change)(Some(view.objects().into_iter().flatten().collect()));
                }
            }
        };
        tokio::select! {
            never = watcher.run() => never,
            never = report => never,
        }
    }
}
