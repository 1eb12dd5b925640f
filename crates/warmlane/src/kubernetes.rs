//! Takes the pods, the policies and the leadership from a cluster.

mod authorization;

use std::future;

use anyhow::Context;
use axum::{Router, middleware};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use warmlane_director::Director;
use warmlane_kubernetes::{Cluster, Membership, Selector};
use warmlane_plugin::runtime::Named;
use warmlane_pool::{Pool, Roster};

use crate::flags::PoolFlags;
use crate::readiness::Readiness;

#[derive(Clone)]
pub(crate) struct Kubernetes {
    cluster: Cluster,
    selector: Option<Selector>,
}

impl Kubernetes {
    /// Finds the cluster's address and credentials. The API server need not be up.
    pub(crate) async fn connect(flags: &PoolFlags) -> anyhow::Result<Self> {
        let selector = flags.endpoint_selector.as_deref().map(str::parse).transpose();
        let selector = selector.context("cannot read --endpoint-selector")?;
        // A Helm template leaves an unset value empty.
        let namespace =
            Some(&*flags.pool_namespace).filter(|it| !it.is_empty()).unwrap_or("default");
        Ok(Self { cluster: Cluster::connect(namespace).await?, selector })
    }

    /// Keeps `director` up to date from now on, and adds to `readiness` what that waits for.
    pub(crate) fn follow(&self, flags: &PoolFlags, director: &Director, readiness: &mut Readiness) {
        let (name, group) = (flags.name(), flags.pool_group.clone());
        if let Some((selector, ports)) =
            self.selector.clone().zip(flags.endpoint_target_ports.clone())
        {
            let membership = Membership::Selector { selector, ports: ports.0 };
            return self.follow_pods(membership, director.pool(), readiness);
        }
        let membership = Membership::InferencePool { name: name.clone(), group: group.clone() };
        self.follow_pods(membership, director.pool(), readiness);

        let (heard, were_heard) = watch::channel(false);
        readiness.require(were_heard, "the objectives and rewrites are not known");
        let director = director.clone();
        let on_change = move |policies| {
            director.set_policies(policies);
            heard.send_replace(true);
        };
        tokio::spawn(self.cluster.follow_policies(name, group, on_change));
    }

    /// Stands for election until `leaving`. The task ends once it has released the lease.
    pub(crate) fn lead(
        &self,
        flags: &PoolFlags,
        readiness: &mut Readiness,
        leaving: CancellationToken,
    ) -> JoinHandle<()> {
        let (leads, is_leader) = watch::channel(false);
        readiness.require(is_leader, "it is not the leader");
        tokio::spawn(self.cluster.lead(flags.name(), leads, leaving))
    }

    /// Lets through to `routes` only those whom the cluster allows to get the path.
    pub(crate) fn guard(&self, routes: Router) -> Router {
        let reviewer = self.cluster.reviewer().into();
        routes.route_layer(middleware::from_fn_with_state(reviewer, authorization::check))
    }

    fn follow_pods(&self, membership: Membership, pool: &Pool, readiness: &mut Readiness) {
        let (plugin, is_pool_known) = self.cluster.discovery(membership);
        let (applied, are_pods_known) = watch::channel(false);
        readiness.require(is_pool_known, "the pool is not known");
        readiness.require(are_pods_known, "the pods are not known");
        let mut roster = Roster::new(pool.clone());
        let discovery = Named { name: "kubernetes".into(), type_name: "kubernetes", plugin };
        tokio::spawn(async move {
            if let Err(error) = roster.follow(discovery, None).await {
                return tracing::error!(%error, "cannot follow the pods");
            }
            applied.send_replace(true);
            // The roster works for as long as it is kept.
            future::pending::<()>().await;
        });
    }
}
