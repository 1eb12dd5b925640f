use std::net::SocketAddr;
use std::process::Command;

use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::support::client::{Reply, fetch, get, with_headers};
use crate::support::process::Process;
use crate::support::wait::{bounded, eventually, eventually_eq};
use crate::support::{ext_proc, warmlane};

/// A Warmlane in a cluster. Its ports are open, but it need not be ready, and it logs JSON.
pub(crate) struct Picker {
    pub(crate) process: Process,
    pub(crate) grpc: SocketAddr,
    health: SocketAddr,
    admin: SocketAddr,
    pub(crate) metrics: SocketAddr,
}

impl Picker {
    pub(super) async fn start(command: Command) -> Self {
        let process = warmlane::spawn(command);
        let port = async |flag: &str| {
            let line = process.line_with(&format!("\"{flag}\"")).await;
            line.split('"').find_map(|text| text.parse().ok()).unwrap()
        };
        Self {
            grpc: port("grpc-port").await,
            health: port("grpc-health-port").await,
            admin: port("admin-addr").await,
            metrics: port("metrics-port").await,
            process,
        }
    }

    /// Whether a gRPC probe of `service` would pass.
    pub(crate) async fn passes(&self, service: &str) -> bool {
        let mut health = HealthClient::new(ext_proc::connect(self.health).await);
        let request = HealthCheckRequest { service: service.to_owned() };
        let reply = bounded("a health check", health.check(request)).await.unwrap();
        reply.into_inner().status() == ServingStatus::Serving
    }

    pub(crate) async fn await_passing(&self, service: &str) {
        eventually(service, async || self.passes(service).await.then_some(())).await;
    }

    /// Waits until these are the `names` of its endpoints, without their namespace.
    pub(crate) async fn await_endpoints(&self, names: &[&str]) {
        eventually_eq(names.join(" "), async || {
            let status = fetch(self.admin, get("/api/v1/status")).await.json().await;
            let endpoints = status["endpoints"].as_array().unwrap().iter();
            let mut names: Vec<_> =
                endpoints.filter_map(|it| it["name"].as_str()?.rsplit('/').next()).collect();
            names.sort_unstable();
            names.join(" ")
        })
        .await;
    }

    pub(crate) async fn scrape(&self, token: Option<&str>) -> Reply {
        let bearer = token.map(|token| format!("Bearer {token}"));
        let headers = Vec::from_iter(bearer.as_deref().map(|value| ("authorization", value)));
        fetch(self.metrics, with_headers(get("/metrics"), &headers)).await
    }

    /// How many lines of its log contain `text`.
    pub(crate) fn times_logged(&self, text: &str) -> usize {
        self.process.lines().iter().filter(|line| line.contains(text)).count()
    }
}
