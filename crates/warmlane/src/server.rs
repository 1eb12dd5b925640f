//! Opens the ports, and closes them again.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use axum::Router;
use futures_util::future::OptionFuture;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic_health::pb::health_server::HealthServer;
use warmlane_admin::{Admin, Journal};
use warmlane_director::DirectorSettings;
use warmlane_ext_proc::incoming;
use warmlane_plugin::Host;
use warmlane_routes::Routes;
#[cfg(feature = "otlp")]
use warmlane_telemetry::Otlp;
use warmlane_telemetry::RecordingSwitch;
use warmlane_workers::Workers;

use crate::admin_port::AdminAddress;
use crate::flags::{PortFlags, ServerFlags};
use crate::grpc::GrpcPort;
use crate::kubernetes::Kubernetes;
use crate::listen::listen;
use crate::readiness::Readiness;
use crate::routing::Routing;
use crate::sharing::Sharing;
use crate::signals::{Signals, Stop};
use crate::tls::Tls;
#[cfg(not(feature = "otlp"))]
use crate::without_otlp::Otlp;
use crate::{metrics_port, pod_key};

/// Time for a cluster's proxies to learn that this pod is going.
const KUBERNETES_DRAIN: Duration = Duration::from_secs(5);

/// How long the exit may wait for the lease to be released, and the traces and the last state to be sent.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// A running Warmlane.
pub(crate) struct Server {
    pub(crate) http_address: Option<SocketAddr>,
    pub(crate) metrics_address: SocketAddr,
    pub(crate) admin: Option<(SocketAddr, Arc<Journal>)>,
    routes: Routes,
    telemetry: Option<Otlp>,
    drain_timeout: Duration,
    /// False from the start of the shutdown, which makes the process not ready.
    is_running: watch::Sender<bool>,
    /// The leader election task, and the token that makes it release the lease.
    election: Option<(JoinHandle<()>, CancellationToken)>,
    /// The task that shares state, and the token that makes it send its last changes and end.
    sharing: Option<(JoinHandle<()>, CancellationToken)>,
    /// Tells the request ports to take no more.
    closing: CancellationToken,
    /// The threads that serve the request ports' connections. They stop only after `Director::stop`.
    workers: Workers,
    /// The ports that take requests. Each task ends once it is closed and its requests have ended.
    request_ports: JoinSet<()>,
    /// The status ports, and the Kubernetes watches. If one of them ends, so does the process.
    background: JoinSet<anyhow::Result<()>>,
}

impl Server {
    /// Returns once every port is open. It is then ready, unless it waits for Kubernetes or a store.
    pub(crate) async fn start(flags: ServerFlags) -> anyhow::Result<Self> {
        flags.ignored.warn();
        let host = warmlane_system::host();
        let tls = Tls::start(&flags, &host).await?;
        let telemetry = if flags.tracing == Some(false) { None } else { Otlp::from_env()? };
        let admin_address = flags.ports.admin_addr.unwrap_or_default();
        let journal = (admin_address != AdminAddress::Off).then(|| Arc::new(Journal::new(&host)));
        let recording = Arc::new(RecordingSwitch::new(&host));
        let observers = [
            journal.clone().map(|it| it as _),
            journal.as_ref().map(|_| recording.clone() as _),
            telemetry.as_ref().map(Otlp::observer),
        ];
        let settings = DirectorSettings {
            resumes_streams: flags.resume_streams == Some(true),
            limits: flags.limits.get(&flags.ports),
            observers: observers.into_iter().flatten().collect(),
            reports_scores: flags.emit_endpoint_scores == Some(true),
            trusts_front_hop: flags.trust_front_hop == Some(true),
            pod_key: pod_key::read(&flags.models)?,
        };
        let Routing { routes, profile_status, kubernetes } =
            Routing::start(&flags, &host, settings).await?;
        let director = routes.director().clone();
        let sharing = Sharing::new(&flags, &director, &host).await?;
        let metrics = metrics_routes(&flags, &host, kubernetes.clone()).await?;

        let listeners = Listeners::open(&flags.ports)?;
        let default_drain = kubernetes.as_ref().map_or(Duration::ZERO, |_| KUBERNETES_DRAIN);
        let mut server = Self {
            http_address: listeners.http.as_ref().map(TcpListener::local_addr).transpose()?,
            metrics_address: listeners.metrics.local_addr()?,
            admin: None,
            routes,
            telemetry,
            drain_timeout: flags.ports.drain_timeout.map_or(default_drain, Duration::from),
            is_running: watch::Sender::new(true),
            election: None,
            sharing: None,
            closing: CancellationToken::new(),
            workers: Workers::start().await.context("cannot start the worker threads")?,
            request_ports: JoinSet::new(),
            background: JoinSet::new(),
        };
        if let Some((listener, journal)) = admin_address.listen()?.zip(journal) {
            server.admin = Some((listener.local_addr()?, journal.clone()));
            let admin = Admin::new(director.clone(), journal, recording, profile_status);
            let admin = admin.serve(listener);
            server.background.spawn(async { admin.await.context("the admin port failed") });
        }
        let readiness = server.readiness(&flags, kubernetes.as_ref(), sharing);
        let metrics = metrics.merge(readiness.routes());
        let health = readiness.publish().await;
        let probes = tonic::transport::Server::builder()
            .serve_with_incoming(HealthServer::new(health.clone()), incoming(listeners.health));
        server.background.spawn(async { probes.await.context("the health port failed") });
        let metrics = metrics_port::serve(listeners.metrics, tls.metrics, metrics);
        server.background.spawn(async { metrics.await.context("the metrics port failed") });

        let health = (flags.ports.health_checking == Some(true))
            .then(|| health.until(server.closing.clone()));
        let ext_proc = GrpcPort::new(&flags, tls.grpc, &director, &host).serve(
            listeners.grpc,
            server.workers.clone(),
            health,
            server.closing.clone(),
        );
        server.request_ports.spawn(ext_proc);
        if let Some(listener) = listeners.http {
            let closing = server.closing.clone().cancelled_owned();
            let proxy = warmlane_proxy::serve(
                listener,
                tls.http,
                director,
                server.workers.clone(),
                closing,
            );
            server.request_ports.spawn(proxy);
        }
        Ok(server)
    }

    /// Serves until a signal, or until a port fails.
    pub(crate) async fn run(mut self, mut signals: Signals) -> anyhow::Result<()> {
        let failure = |result: anyhow::Result<()>| result.and(Err(anyhow!("a port closed")));
        let stop = tokio::select! {
            stop = signals.next() => Ok(stop),
            Some(ended) = self.request_ports.join_next() => failure(Ok(ended?)),
            Some(ended) = self.background.join_next() => failure(ended?),
        };
        self.is_running.send_replace(false);
        if let Some((_, resign)) = &self.election {
            resign.cancel();
        }
        if matches!(stop, Ok(Stop::Drain)) {
            signals.unless_stopped(self.drain()).await;
        }
        signals.unless_stopped(timeout(FLUSH_TIMEOUT, self.flush())).await;
        stop.map(drop)
    }

    /// Starts the Kubernetes watches and the sharing of state, and returns the conditions of readiness.
    fn readiness(
        &mut self,
        flags: &ServerFlags,
        kubernetes: Option<&Kubernetes>,
        sharing: Option<Sharing>,
    ) -> Readiness {
        let mut readiness = Readiness::default();
        readiness.require(self.is_running.subscribe(), "it is stopping");
        if let Some(kubernetes) = kubernetes {
            kubernetes.follow(&self.routes, &mut readiness, &mut self.background);
        }
        self.sharing = sharing.map(|sharing| {
            let leave = CancellationToken::new();
            (sharing.start(&mut readiness, leave.clone()), leave)
        });
        if let Some(kubernetes) =
            kubernetes.filter(|_| flags.pool.ha_enable_leader_election == Some(true))
        {
            let resign = CancellationToken::new();
            let task = kubernetes.lead(&flags.pool, &mut readiness, resign.clone());
            self.election = Some((task, resign));
        }
        readiness
    }

    async fn drain(&mut self) {
        tracing::info!("draining");
        sleep(self.drain_timeout).await;
        self.routes.director().close_queue();
        self.closing.cancel();
        tracing::info!("taking no new requests, and waiting for those in flight");
        while self.request_ports.join_next().await.is_some() {}
    }

    async fn flush(&mut self) {
        let released = OptionFuture::from(self.election.take().map(|(task, _)| task));
        let flushed = OptionFuture::from(self.telemetry.take().map(Otlp::shutdown));
        let shared = OptionFuture::from(self.sharing.take().map(|(task, leave)| {
            leave.cancel();
            task
        }));
        _ = tokio::join!(released, flushed, shared);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.routes.director().stop();
    }
}

struct Listeners {
    grpc: TcpListener,
    http: Option<TcpListener>,
    metrics: TcpListener,
    health: TcpListener,
}

impl Listeners {
    fn open(flags: &PortFlags) -> anyhow::Result<Self> {
        let listen = |flag, port| listen(flag, flags.bind, port);
        Ok(Self {
            grpc: listen("grpc-port", flags.grpc_port.unwrap_or(9002))?,
            http: flags.http_port.map(|port| listen("http-port", port)).transpose()?,
            metrics: listen("metrics-port", flags.metrics_port.unwrap_or(9090))?,
            health: listen("grpc-health-port", flags.grpc_health_port.unwrap_or(9003))?,
        })
    }
}

async fn metrics_routes(
    flags: &ServerFlags,
    host: &Host,
    kubernetes: Option<Kubernetes>,
) -> anyhow::Result<Router> {
    let routes = metrics_port::routes(host.clone());
    Ok(match (flags.ports.metrics_endpoint_auth, kubernetes) {
        (Some(false), _) | (None, None) => routes,
        (_, Some(kubernetes)) => kubernetes.guard(routes),
        (Some(true), None) => Kubernetes::connect(&flags.pool)
            .await
            .context("--metrics-endpoint-auth has Kubernetes review the tokens")?
            .guard(routes),
    })
}
