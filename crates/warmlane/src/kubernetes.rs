//! Takes the pods, the policies and the leadership from a cluster.

mod authorization;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Context;
use axum::{Router, middleware};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;
use warmlane_kubernetes::{Cluster, LeaseSettings, Membership};
use warmlane_plugin::Endpoint;
use warmlane_routes::Routes;

use crate::flags::PoolFlags;
use crate::readiness::Readiness;

#[derive(Clone)]
pub(crate) struct Kubernetes {
    cluster: Cluster,
    /// One for each pool.
    memberships: Vec<Membership>,
}

impl Kubernetes {
    /// Finds the cluster's address and credentials. The API server need not be up.
    pub(crate) async fn connect(flags: &PoolFlags) -> anyhow::Result<Self> {
        let selector = flags.endpoint_selector.as_deref().map(str::parse).transpose();
        let selector = selector.context("cannot read --endpoint-selector")?;
        let pool = |name| Membership::InferencePool { name, group: flags.pool_group.clone() };
        let memberships = match selector {
            Some(selector) => vec![Membership::Selector { selector, ports: flags.target_ports()? }],
            None => flags.names().into_iter().map(pool).collect(),
        };
        Ok(Self { cluster: Cluster::connect(flags.namespace()).await?, memberships })
    }

    /// Has `tasks` keep `routes` up to date, and adds to `readiness` what that waits for.
    pub(crate) fn follow(
        &self,
        routes: &Routes,
        readiness: &mut Readiness,
        tasks: &mut JoinSet<anyhow::Result<()>>,
    ) {
        // One pool that is missing must not take the others out of service.
        let (any_known, known) = (watch::Sender::new(false), Arc::new(Mutex::new(BTreeSet::new())));
        readiness.require(any_known.subscribe(), "the pool's pods are not known");
        for (pool, membership) in self.memberships.iter().enumerate() {
            let (catalog, any_known, known) = (routes.catalog(), any_known.clone(), known.clone());
            let on_change = move |endpoints: Option<Vec<Endpoint>>| {
                let mut known = known.lock();
                _ = if endpoints.is_some() { known.insert(pool) } else { known.remove(&pool) };
                catalog.set_endpoints(pool, endpoints.unwrap_or_default());
                any_known.send_replace(!known.is_empty());
            };
            tasks.spawn(self.cluster.follow_pods(membership.clone(), on_change).map(Ok));
        }

        // The wait for policies is limited, so it must not start while the API server is away.
        let pods_known = readiness.reached().shared();
        for membership in self.memberships.clone() {
            let Membership::InferencePool { name, group } = membership else { continue };
            let (director, known, pool) =
                (routes.director().clone(), watch::Sender::new(false), name.clone());
            readiness.require(known.subscribe(), "the objectives and rewrites are not known");
            let on_change = move |policies| {
                director.set_policies(&pool, &policies);
                known.send_replace(true);
            };
            let follow = self.cluster.follow_policies(name, group, on_change);
            tasks.spawn(pods_known.clone().then(|()| follow).map(Ok));
        }

        let (all_else, routes, asked) =
            (readiness.reached(), routes.clone(), watch::Sender::new(false));
        readiness.require(asked.subscribe(), "the pods have not said what they serve");
        tokio::spawn(async move {
            all_else.await;
            routes.settle().await;
            asked.send_replace(true);
        });
    }

    /// Stands for election until `leaving`. The task ends once it has released the lease.
    ///
    /// It starts once nothing else keeps it from being ready, or it could shut out a replica that is.
    pub(crate) fn lead(
        &self,
        flags: &PoolFlags,
        readiness: &mut Readiness,
        leaving: CancellationToken,
    ) -> JoinHandle<()> {
        let (cluster, fit) = (self.cluster.clone(), readiness.reached());
        let usual_name = || format!("epp-{}-{}.llm-d.ai", flags.namespace(), flags.name());
        let lease = LeaseSettings {
            name: flags.ha_lease_name.clone().unwrap_or_else(usual_name),
            duration: flags.ha_lease_duration.into(),
            renew_period: flags.ha_retry_period.into(),
        };
        let (leads, is_leader) = watch::channel(false);
        readiness.require(is_leader, "it is not the leader");
        tokio::spawn(async move {
            if leaving.run_until_cancelled(fit).await.is_some() {
                cluster.lead(lease, leads, leaving).await;
            }
        })
    }

    /// Lets through to `routes` only those whom the cluster allows to get the path.
    pub(crate) fn guard(&self, routes: Router) -> Router {
        let reviewer = self.cluster.reviewer().into();
        routes.route_layer(middleware::from_fn_with_state(reviewer, authorization::check))
    }
}
