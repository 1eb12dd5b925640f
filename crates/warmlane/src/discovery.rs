//! Chooses where the pool's endpoints come from.

use std::future;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use warmlane_plugin::runtime::{Named, Pipeline};
use warmlane_plugin::{Discovery, EndpointSink, EndpointSpec, Error, Host, async_trait};
use warmlane_pool::DiscoveryRunner;
use warmlane_routes::Catalog;

use crate::flags::PoolFlags;

/// Where the endpoints come from. It is fixed at start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Flag,
    Profile,
    Kubernetes,
}

impl Source {
    pub(crate) fn choose(flags: &PoolFlags, pipeline: &Pipeline) -> anyhow::Result<Self> {
        let has_selector = flags.endpoint_selector.is_some();
        let source = if !flags.endpoints.is_empty() {
            Self::Flag
        } else if pipeline.data_layer.discovery.is_some() {
            Self::Profile
        } else if flags.pool_name.is_some() || has_selector {
            Self::Kubernetes
        } else {
            bail!(
                "there are no model servers to route to: give --endpoints HOST:PORT,..., or set \
                 dataLayer.discovery in the profile, or give --pool-name on Kubernetes, or try \
                 `warmlane demo`"
            );
        };
        ensure!(
            source == Self::Kubernetes || flags.names().len() == 1,
            "--pool-name may list several pools only if the endpoints are from Kubernetes"
        );
        let elects = flags.ha_enable_leader_election == Some(true);
        if elects {
            flags.check_lease()?;
        }
        for (flag, is_given) in
            [("endpoint-selector", has_selector), ("ha-enable-leader-election", elects)]
        {
            if is_given && source != Self::Kubernetes {
                tracing::warn!(
                    "--{flag} has no effect, since the endpoints are not from Kubernetes"
                );
            }
        }
        if !flags.endpoint_target_ports.is_empty() && !has_selector {
            tracing::warn!("--endpoint-target-ports has no effect without --endpoint-selector");
        }
        Ok(source)
    }
}

/// Keeps the pool as `--endpoints` or the profile says, if one of them is the source.
pub(crate) enum Endpoints {
    Flag {
        _runner: DiscoveryRunner,
    },
    Profile(DiscoveryRunner),
    /// The cluster gives addresses, which go straight to the catalog.
    Kubernetes,
}

impl Endpoints {
    /// Returns once the `catalog` has its first endpoints, unless they are from Kubernetes.
    pub(crate) async fn start(
        source: Source,
        flags: &PoolFlags,
        pipeline: &Pipeline,
        host: &Host,
        catalog: Catalog,
    ) -> anyhow::Result<Self> {
        let mut runner = DiscoveryRunner::new(host, move |list| catalog.set_endpoints(0, list));
        let mut endpoints = match source {
            Source::Flag => {
                let (name, plugin) = ("--endpoints", Arc::new(Listed(flags.endpoints.clone())));
                follow(&mut runner, Named { name: name.into(), type_name: name, plugin }, None)
                    .await?;
                Self::Flag { _runner: runner }
            }
            Source::Profile => Self::Profile(runner),
            Source::Kubernetes => Self::Kubernetes,
        };
        endpoints.adopt(pipeline, None).await?;
        Ok(endpoints)
    }

    /// Waits until the profile's discovery refuses a list, or takes one after it has refused another.
    pub(crate) async fn next_list_result(&mut self) -> Result<(), String> {
        match self {
            Self::Profile(runner) => runner.next_list_result().await,
            Self::Flag { .. } | Self::Kubernetes => future::pending().await,
        }
    }

    /// Returns once the pool is what `pipeline` is to route to. On an error it stays as it was.
    pub(crate) async fn adopt(
        &mut self,
        pipeline: &Pipeline,
        timeout: Option<Duration>,
    ) -> anyhow::Result<()> {
        let declared = pipeline.data_layer.discovery.clone();
        let reason = match self {
            Self::Flag { .. } => "the endpoints were given",
            Self::Kubernetes => "the endpoints are from Kubernetes until a restart",
            Self::Profile(runner) => {
                let discovery = declared.context(
                    "there are no model servers to route to: the profile needs dataLayer.discovery",
                )?;
                return follow(runner, discovery, timeout).await;
            }
        };
        if let Some(Named { name, .. }) = declared {
            tracing::warn!("the profile's {name} is not used, since {reason}");
        }
        Ok(())
    }
}

async fn follow(
    runner: &mut DiscoveryRunner,
    discovery: Named<dyn Discovery>,
    timeout: Option<Duration>,
) -> anyhow::Result<()> {
    let name = discovery.name.clone();
    runner.follow(discovery, timeout).await.map_err(|error| anyhow!("{name}: {error}"))
}

struct Listed(Vec<EndpointSpec>);

#[async_trait]
impl Discovery for Listed {
    async fn run(&self, sink: EndpointSink) -> Result<(), Error> {
        sink.replace(self.0.clone());
        Ok(())
    }
}
