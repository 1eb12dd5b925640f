//! Chooses where the pool's endpoints come from.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use warmlane_plugin::runtime::{Named, Pipeline};
use warmlane_plugin::{Discovery, EndpointSink, EndpointSpec, Error, async_trait};
use warmlane_pool::{Pool, Roster};

use crate::flags::ServerFlags;

/// Keeps the pool as the flags say, or else as the profile does.
pub(crate) struct Endpoints {
    roster: Roster,
    /// The discovery that the flags ask for, until it has been started.
    from_flags: Option<Named<dyn Discovery>>,
    ignores_profiles: bool,
}

impl Endpoints {
    pub(crate) fn new(flags: &ServerFlags, pool: Pool) -> Self {
        let from_flags = (!flags.endpoints.is_empty()).then(|| Named::<dyn Discovery> {
            name: "--endpoints".into(),
            type_name: "--endpoints",
            plugin: Arc::new(Listed(flags.endpoints.clone())),
        });
        Self { roster: Roster::new(pool), ignores_profiles: from_flags.is_some(), from_flags }
    }

    /// Returns once the pool is what `pipeline` is to route to. On an error it stays as it was.
    pub(crate) async fn adopt(
        &mut self,
        pipeline: &Pipeline,
        patience: Option<Duration>,
    ) -> anyhow::Result<()> {
        let declared = pipeline.data_layer.discovery.clone();
        let discovery = if self.ignores_profiles {
            if let Some(Named { name, .. }) = declared {
                tracing::warn!("the profile's {name} is not used, since the endpoints were given");
            }
            let Some(discovery) = self.from_flags.take() else { return Ok(()) };
            discovery
        } else {
            declared.context(
                "there are no model servers to route to: give --endpoints HOST:PORT,..., or set \
                 dataLayer.discovery in the profile, or try `warmlane demo`",
            )?
        };
        let name = discovery.name.clone();
        self.roster.follow(discovery, patience).await.map_err(|error| anyhow!("{name}: {error}"))
    }
}

struct Listed(Vec<EndpointSpec>);

#[async_trait]
impl Discovery for Listed {
    async fn run(&self, sink: EndpointSink) -> Result<(), Error> {
        sink.replace(self.0.clone());
        Ok(())
    }
}
