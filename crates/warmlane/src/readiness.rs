//! Whether to send this process requests, and the health services that say so.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::server::NamedService;
use tonic::{Request, Response, Status};
use tonic_health::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_server};
use tonic_health::server::{HealthReporter, HealthService};
use warmlane_ext_proc::ExtProc;

/// The service names that say whether to send requests. Upstream's charts probe the last two.
const READINESS_NAMES: [&str; 4] = ["", ExtProc::NAME, "readiness", "inference-extension"];

/// The conditions that must all hold, each with the reason to log while it does not.
#[derive(Clone, Default)]
pub(crate) struct Readiness(Vec<(&'static str, watch::Receiver<bool>)>);

impl Readiness {
    pub(crate) fn require(&mut self, condition: watch::Receiver<bool>, reason: &'static str) {
        self.0.push((reason, condition));
    }

    /// Ends once all the conditions that have been required so far hold.
    #[cfg(any(feature = "kubernetes", feature = "shared-state"))]
    pub(crate) fn reached(&self) -> impl Future<Output = ()> + use<> {
        let so_far = self.clone();
        async move {
            let mut changes = so_far.changes().chain(stream::pending());
            while so_far.unmet().is_some() {
                changes.next().await;
            }
        }
    }

    /// `/healthz` and `/readyz`. A prober has no token, so they must stay outside any guard.
    pub(crate) fn routes(&self) -> Router {
        let readiness = self.clone();
        let ready = move || async move {
            match readiness.unmet() {
                None => (StatusCode::OK, "ready\n".to_owned()),
                Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {reason}\n")),
            }
        };
        Router::new().route("/healthz", get("alive\n")).route("/readyz", get(ready))
    }

    /// A service that follows the conditions from now on.
    pub(crate) async fn publish(self) -> Health {
        let reporter = HealthReporter::new();
        reporter.set_service_status("liveness", ServingStatus::Serving).await;
        let service = Health { reporter: reporter.clone(), closing: CancellationToken::new() };
        let (mut changes, mut published) = (self.changes(), self.unmet());
        report(&reporter, published).await;
        tokio::spawn(async move {
            while changes.next().await.is_some() {
                let unmet = self.unmet();
                if unmet != published {
                    report(&reporter, unmet).await;
                    published = unmet;
                }
            }
        });
        service
    }

    fn unmet(&self) -> Option<&'static str> {
        self.0.iter().find(|(_, holds)| !*holds.borrow()).map(|&(reason, _)| reason)
    }

    fn changes(&self) -> BoxStream<'static, ()> {
        let each = self.0.iter().map(|(_, condition)| {
            let next = async |mut it: watch::Receiver<bool>| Some((it.changed().await.ok()?, it));
            stream::unfold(condition.clone(), next).boxed()
        });
        stream::select_all(each).boxed()
    }
}

async fn report(reporter: &HealthReporter, unmet: Option<&str>) {
    let status = unmet.map_or(ServingStatus::Serving, |_| ServingStatus::NotServing);
    for name in READINESS_NAMES {
        reporter.set_service_status(name, status).await;
    }
    if let Some(reason) = unmet {
        tracing::info!("not ready: {reason}");
    } else {
        tracing::info!("ready");
    }
}

/// The gRPC health service.
#[derive(Clone)]
pub(crate) struct Health {
    reporter: HealthReporter,
    closing: CancellationToken,
}

impl Health {
    /// Ends every `Watch` at `closing`. A port that waits for its streams would otherwise never close.
    pub(crate) fn until(self, closing: CancellationToken) -> Self {
        Self { closing, ..self }
    }

    fn service(&self) -> HealthService {
        HealthService::from_health_reporter(self.reporter.clone())
    }
}

#[tonic::async_trait]
impl health_server::Health for Health {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        self.service().check(request).await
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let closing = self.closing.clone().cancelled_owned();
        Ok(self.service().watch(request).await?.map(|it| it.take_until(closing).boxed()))
    }
}
