//! Starts what decides where requests go: the profiles, the routes and the director.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::watch;
use warmlane_admin::ProfileStatus;
use warmlane_director::DirectorSettings;
use warmlane_plugin::Host;
use warmlane_plugin::runtime::LastingState;
use warmlane_pool::PoolSettings;
use warmlane_routes::{Catalog, CatalogSettings, Routes};
use warmlane_telemetry::{AccessLog, Metrics, Recorder};

use crate::discovery::{Endpoints, Source};
use crate::flags::ServerFlags;
use crate::kubernetes::Kubernetes;
use crate::profile::Origins;
use crate::reload::{Keys, Reloader, Reporter, Triggers};

const MIN_SCRAPE_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Routing {
    pub(crate) routes: Routes,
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
        let origins = Origins::of(flags)?;
        let triggers = Triggers::listen(&origins, host)?;
        let seen = origins.read(host).await?;
        let (mut texts, main_host) = (seen.clone(), host.child());
        texts.main = texts.main.or_built_in();
        let (profiles, pipeline) = origins.load(&texts, &main_host, LastingState::default())?;
        let keys = Keys::load(&pipeline, host).await?;

        let source = Source::choose(&flags.pool, &pipeline)?;
        let kubernetes = match source {
            Source::Kubernetes => Some(Kubernetes::connect(&flags.pool).await.context(
                "--pool-name and --endpoint-selector take the endpoints from Kubernetes",
            )?),
            Source::Flag | Source::Profile => None,
        };
        let ignores_models = flags.models.route_by_model == Some(false);
        let catalog = Catalog::new(
            host,
            CatalogSettings { ignores_models, pod_key: settings.pod_key.clone() },
        );
        let endpoints =
            Endpoints::start(source, &flags.pool, &pipeline, host, catalog.clone()).await?;
        catalog.asked().await;
        settings.observers.push(Arc::new(Metrics::new(host.metrics())));
        if let Some(path) = &flags.access_log {
            let log = AccessLog::start(path, host)
                .with_context(|| format!("cannot open the access log {}", path.display()))?;
            settings.observers.push(Arc::new(log));
        }
        // A start that fails should not leave a file behind that blocks the next.
        if let Some(path) = &flags.record_trace {
            let recorder = Recorder::start(path, host)
                .with_context(|| format!("cannot record to {}", path.display()))?;
            settings.observers.push(Arc::new(recorder));
        }
        let pools = flags.pool.names().into_iter().map(|name| pool_settings(name, flags)).collect();
        let routes =
            Routes::start(host, (catalog, pools), (profiles, (main_host, pipeline)), settings);

        let (status, profile_status) = watch::channel(ProfileStatus::loaded(&texts.main.name));
        let reloader = Reloader {
            host: host.clone(),
            origins,
            routes: routes.clone(),
            keys,
            endpoints,
            seen: Some(seen),
            reporter: Reporter::new(host, status),
        };
        host.spawn(reloader.run(triggers));
        Ok(Self { routes, profile_status, kubernetes })
    }
}

fn pool_settings(name: String, flags: &ServerFlags) -> PoolSettings {
    PoolSettings {
        name,
        scrape_interval: MIN_SCRAPE_INTERVAL.max(flags.scraping.refresh_metrics_interval.into()),
        staleness_threshold: flags.scraping.metrics_staleness_threshold.into(),
    }
}
