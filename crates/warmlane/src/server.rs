//! Starts the pipeline, the pool and the ports, and stops them again.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic_health::ServingStatus;
use warmlane_admin::{Admin, Journal, ProfileStatus};
use warmlane_director::{DecisionLog, Director, DirectorSettings};
use warmlane_ext_proc::{ExtProc, ExtProcSettings, incoming};
use warmlane_plugin::Host;
use warmlane_plugin::runtime::LastingState;
use warmlane_pool::{Pool, PoolSettings};
use warmlane_recorder::Recording;

use crate::admin_port::AdminAddress;
use crate::discovery::Endpoints;
use crate::flags::ServerFlags;
use crate::grpc::{self, Health};
use crate::listen::listen;
use crate::metrics_port;
use crate::profile::{Origin, recorded};
use crate::reload::{Reloader, Triggers};
use crate::signals::{Signals, Stop};

const MIN_SCRAPE_INTERVAL: Duration = Duration::from_millis(50);

/// What a gRPC message may hold besides a body.
const MESSAGE_OVERHEAD_BYTES: usize = 1 << 20;

/// A running Warmlane.
pub(crate) struct Server {
    pub(crate) http_address: Option<SocketAddr>,
    pub(crate) metrics_address: SocketAddr,
    pub(crate) admin: Option<(SocketAddr, Arc<Journal>)>,
    director: Director,
    health: Health,
    drain_timeout: Duration,
    draining: CancellationToken,
    /// The ports that take requests. Each task ends once it has drained.
    request_ports: JoinSet<anyhow::Result<()>>,
    /// The ports that answer to the last.
    status_ports: JoinSet<anyhow::Result<()>>,
}

impl Server {
    /// Returns once the endpoints are known and every port is open.
    pub(crate) async fn start(flags: ServerFlags) -> anyhow::Result<Self> {
        warn_of_absent_features(&flags);
        let host = warmlane_system::host();
        crate::old_metrics::export(host.metrics());
        let mut transport = grpc::transport(&flags)?;
        let admin_address = flags.admin_addr.unwrap_or_default();
        let journal = (admin_address != AdminAddress::Off).then(|| Arc::new(Journal::new(&host)));
        let log = journal.clone().map(|journal| journal as _);
        let (director, profile_status) = start_director(&flags, &host, log).await?;

        let grpc_listener = listen("grpc-port", flags.bind, flags.grpc_port.unwrap_or(9002))?;
        let http_listener =
            flags.http_port.map(|port| listen("http-port", flags.bind, port)).transpose()?;
        let metrics_listener =
            listen("metrics-port", flags.bind, flags.metrics_port.unwrap_or(9090))?;
        let health_listener =
            listen("grpc-health-port", flags.bind, flags.grpc_health_port.unwrap_or(9003))?;
        let mut server = Self {
            http_address: http_listener
                .as_ref()
                .map(tokio::net::TcpListener::local_addr)
                .transpose()?,
            metrics_address: metrics_listener.local_addr()?,
            admin: None,
            director: director.clone(),
            health: Health::ready().await,
            drain_timeout: flags.drain_timeout.into(),
            draining: CancellationToken::new(),
            request_ports: JoinSet::new(),
            status_ports: JoinSet::new(),
        };

        if let Some((listener, journal)) = admin_address.listen()?.zip(journal) {
            server.admin = Some((listener.local_addr()?, journal.clone()));
            let admin = Admin::new(director.clone(), journal, profile_status, flags.max_body_size);
            let admin = admin.serve(listener);
            server.status_ports.spawn(async { admin.await.context("the admin port failed") });
        }
        let settings = ExtProcSettings {
            max_message_bytes: flags
                .grpc_max_recv_msg_size
                .unwrap_or(flags.max_body_size + MESSAGE_OVERHEAD_BYTES),
            honours_subset: flags.disable_endpoint_subset_filter != Some(true),
            metrics: None,
        };
        let ext_proc = transport
            .add_service(ExtProc::new(director.clone(), settings))
            .add_optional_service(
                (flags.health_checking == Some(true)).then(|| server.health.service()),
            )
            .serve_with_incoming_shutdown(
                incoming(grpc_listener),
                server.draining.clone().cancelled_owned(),
            );
        server.request_ports.spawn(async { ext_proc.await.context("the gRPC port failed") });
        if let Some(listener) = http_listener {
            let gateway = warmlane_gateway::serve(
                listener,
                director,
                server.draining.clone().cancelled_owned(),
            );
            server.request_ports.spawn(async {
                gateway.await;
                Ok(())
            });
        }
        let health = tonic::transport::Server::builder()
            .serve_with_incoming(server.health.service(), incoming(health_listener));
        server.status_ports.spawn(async { health.await.context("the health port failed") });
        server.status_ports.spawn(async {
            metrics_port::serve(metrics_listener, host).await.context("the metrics port failed")
        });
        tracing::info!("ready");
        Ok(server)
    }

    /// Serves until a signal, or until a port fails.
    pub(crate) async fn run(mut self, mut signals: Signals) -> anyhow::Result<()> {
        let stop = tokio::select! {
            stop = signals.next() => stop,
            Some(result) = self.request_ports.join_next() => return result?.and(Err(anyhow!("a port closed"))),
            Some(result) = self.status_ports.join_next() => return result?.and(Err(anyhow!("a port closed"))),
        };
        if stop == Stop::Drain {
            tracing::info!("draining");
            self.health.set_readiness(ServingStatus::NotServing).await;
            self.draining.cancel();
            let drained = async { while self.request_ports.join_next().await.is_some() {} };
            tokio::select! {
                _ = tokio::time::timeout(self.drain_timeout, drained) => {}
                _ = signals.next() => {}
            }
        }
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.director.stop();
    }
}

/// Loads the profile, finds the endpoints, and from then on follows changes to both.
async fn start_director(
    flags: &ServerFlags,
    host: &Host,
    log: Option<Arc<dyn DecisionLog>>,
) -> anyhow::Result<(Director, watch::Receiver<ProfileStatus>)> {
    let origin = Origin::of(flags);
    let triggers = Triggers::listen(&origin, host)?;
    let seen = origin.read(host).await?;
    let profile = seen.clone().or_built_in();
    let loaded = profile.load(host, LastingState::default())?;

    let settings = PoolSettings {
        name: flags.pool_name.clone(),
        scrape_interval: MIN_SCRAPE_INTERVAL.max(flags.refresh_metrics_interval.into()),
        staleness_threshold: flags.metrics_staleness_threshold.into(),
    };
    let pool = Pool::new(host, &loaded.pipeline.data_layer, settings);
    let mut endpoints = Endpoints::new(flags, pool.clone());
    endpoints.adopt(&loaded.pipeline, None).await?;
    // A start that fails should not leave a file behind that blocks the next.
    let record = |path: &PathBuf| {
        Recording::start(path, host).with_context(|| format!("cannot record to {}", path.display()))
    };
    let recording = flags.record_trace.as_ref().map(record).transpose()?;
    let pipeline = recorded(loaded, recording.as_ref());
    let settings = DirectorSettings {
        max_body_bytes: flags.max_body_size,
        log,
        ..DirectorSettings::default()
    };
    let director = Director::new(host, pipeline, pool, settings);

    let (status, statuses) = watch::channel(ProfileStatus::loaded(&profile.name));
    let reloader = Reloader {
        host: host.clone(),
        origin,
        director: director.clone(),
        endpoints,
        recording,
        seen: Some(seen),
        status,
    };
    host.spawn(reloader.run(triggers));
    Ok((director, statuses))
}

fn warn_of_absent_features(flags: &ServerFlags) {
    if flags.metrics_endpoint_auth == Some(true) {
        tracing::warn!(
            "--metrics-endpoint-auth has no effect: /metrics is served without authentication"
        );
    }
    if flags.tracing == Some(true) {
        tracing::warn!("--tracing has no effect: no traces are exported");
    }
    if flags.cert_path.is_some() && flags.secure_serving == Some(false) {
        tracing::warn!("--cert-path has no effect with --secure-serving=false");
    }
}
