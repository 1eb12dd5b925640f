//! Starts what decides where requests go: the profile, the pool and the director.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::watch;
use warmlane_admin::ProfileStatus;
use warmlane_director::{Director, DirectorSettings};
use warmlane_plugin::Host;
use warmlane_plugin::runtime::LastingState;
use warmlane_pool::{Pool, PoolSettings};
use warmlane_telemetry::{Metrics, Recorder};

use crate::discovery::{Endpoints, Source};
use crate::flags::ServerFlags;
use crate::kubernetes::Kubernetes;
use crate::profile::{Defaults, Origin};
use crate::reload::{Reloader, Reporter, Triggers};

const MIN_SCRAPE_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Routing {
    pub(crate) director: Director,
    pub(crate) profile_status: watch::Receiver<ProfileStatus>,
    /// The cluster, if the endpoints are to come from one. The pool is then still empty.
    pub(crate) kubernetes: Option<Kubernetes>,
}

impl Routing {
    /// Loads the profile, finds the endpoints, and from then on follows changes to both.
    pub(crate) async fn start(
        flags: &ServerFlags,
        host: &Host,
        mut settings: DirectorSettings,
    ) -> anyhow::Result<Self> {
        let (origin, defaults) = (Origin::of(flags), Defaults::of(flags));
        let triggers = Triggers::listen(&origin, host)?;
        let seen = origin.read(host).await?;
        let profile = seen.clone().or_built_in();
        let loaded = profile.load(&defaults, host, LastingState::default())?;

        let source = Source::choose(&flags.pool, &loaded.pipeline)?;
        let kubernetes = match source {
            Source::Kubernetes => Some(Kubernetes::connect(&flags.pool).await.context(
                "--pool-name and --endpoint-selector take the endpoints from Kubernetes",
            )?),
            Source::Flag | Source::Profile => None,
        };
        let pool = Pool::new(host, &loaded.pipeline.data_layer, pool_settings(flags));
        let endpoints =
            Endpoints::start(source, &flags.pool, &loaded.pipeline, pool.clone()).await?;
        settings.observers.push(Arc::new(Metrics::new(host.metrics(), &pool.settings().name)));
        // A start that fails should not leave a file behind that blocks the next.
        if let Some(path) = &flags.record_trace {
            let recorder = Recorder::start(path, host)
                .with_context(|| format!("cannot record to {}", path.display()))?;
            settings.observers.push(Arc::new(recorder));
        }
        let director = Director::new(host, loaded.pipeline, pool, settings);

        let (status, profile_status) = watch::channel(ProfileStatus::loaded(&profile.name));
        let reloader = Reloader {
            host: host.clone(),
            origin,
            defaults,
            director: director.clone(),
            endpoints,
            seen: Some(seen),
            reporter: Reporter::new(host, status),
        };
        host.spawn(reloader.run(triggers));
        Ok(Self { director, profile_status, kubernetes })
    }
}

fn pool_settings(flags: &ServerFlags) -> PoolSettings {
    PoolSettings {
        name: flags.pool.name(),
        scrape_interval: MIN_SCRAPE_INTERVAL.max(flags.scraping.refresh_metrics_interval.into()),
        staleness_threshold: flags.scraping.metrics_staleness_threshold.into(),
    }
}
