//! Takes the pods, the policies and the leadership from a cluster.

mod authorization;

use anyhow::Context;
use axum::{Router, middleware};
use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;
use warmlane_director::Director;
use warmlane_kubernetes::{Cluster, LeaseSettings, Membership};
use warmlane_plugin::Endpoint;

use crate::flags::PoolFlags;
use crate::readiness::Readiness;

#[derive(Clone)]
pub(crate) struct Kubernetes {
    cluster: Cluster,
    membership: Membership,
}

impl Kubernetes {
    /// Finds the cluster's address and credentials. The API server need not be up.
    pub(crate) async fn connect(flags: &PoolFlags) -> anyhow::Result<Self> {
        let selector = flags.endpoint_selector.as_deref().map(str::parse).transpose();
        let selector = selector.context("cannot read --endpoint-selector")?;
        let membership = match selector {
            Some(selector) => Membership::Selector { selector, ports: flags.target_ports()? },
            None => {
                Membership::InferencePool { name: flags.name(), group: flags.pool_group.clone() }
            }
        };
        Ok(Self { cluster: Cluster::connect(flags.namespace()).await?, membership })
    }

    /// Has `tasks` keep `director` up to date, and adds to `readiness` what that waits for.
    pub(crate) fn follow(
        &self,
        director: &Director,
        readiness: &mut Readiness,
        tasks: &mut JoinSet<anyhow::Result<()>>,
    ) {
        let (pool, known) = (director.pool().clone(), watch::Sender::new(false));
        readiness.require(known.subscribe(), "the pool's pods are not known");
        let on_change = move |endpoints: Option<Vec<Endpoint>>| {
            let are_known = endpoints.is_some();
            pool.set_endpoints(endpoints.unwrap_or_default());
            known.send_replace(are_known);
        };
        tasks.spawn(self.cluster.follow_pods(self.membership.clone(), on_change).map(Ok));

        let Membership::InferencePool { name, group } = self.membership.clone() else { return };
        // The wait for policies is limited, so it must not start while the API server is away.
        let pods_known = readiness.reached();
        let (director, known) = (director.clone(), watch::Sender::new(false));
        readiness.require(known.subscribe(), "the objectives and rewrites are not known");
        let on_change = move |policies| {
            director.set_policies(policies);
            known.send_replace(true);
        };
        let follow = self.cluster.follow_policies(name, group, on_change);
        tasks.spawn(pods_known.then(|()| follow).map(Ok));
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
