//! The two gRPC servers: ext_proc, and health.

use std::fs;
use std::path::Path;

use anyhow::Context;
use tonic::server::NamedService;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use warmlane_ext_proc::ExtProc;

use crate::flags::ServerFlags;

/// The service names that say whether to send requests. Upstream's charts probe the last two.
const READINESS_NAMES: [&str; 4] = ["", ExtProc::NAME, "readiness", "inference-extension"];

/// The transport of the ext_proc port, with TLS unless `flags` turn it off.
pub(crate) fn transport(flags: &ServerFlags) -> anyhow::Result<Server> {
    let server = warmlane_ext_proc::transport();
    if flags.secure_serving == Some(false) {
        return Ok(server);
    }
    let identity = flags.cert_path.as_deref().map_or_else(self_signed_identity, stored_identity)?;
    server
        .tls_config(ServerTlsConfig::new().identity(identity))
        .context("cannot use the certificate and key (--cert-path)")
}

fn self_signed_identity() -> anyhow::Result<Identity> {
    // Envoy refuses a server's key on any other curve unless it is told otherwise.
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let certificate = rcgen::CertificateParams::new(["localhost".to_owned()])?.self_signed(&key)?;
    Ok(Identity::from_pem(certificate.pem(), key.serialize_pem()))
}

fn stored_identity(folder: &Path) -> anyhow::Result<Identity> {
    let read = |name| {
        let path = folder.join(name);
        fs::read(&path).with_context(|| format!("cannot read {} (--cert-path)", path.display()))
    };
    Ok(Identity::from_pem(read("tls.crt")?, read("tls.key")?))
}

/// What the health service answers.
pub(crate) struct Health(HealthReporter);

impl Health {
    pub(crate) async fn ready() -> Self {
        let health = Self(HealthReporter::new());
        health.0.set_service_status("liveness", ServingStatus::Serving).await;
        health.set_readiness(ServingStatus::Serving).await;
        health
    }

    pub(crate) async fn set_readiness(&self, status: ServingStatus) {
        for name in READINESS_NAMES {
            self.0.set_service_status(name, status).await;
        }
    }

    pub(crate) fn service(&self) -> HealthServer<HealthService> {
        HealthServer::new(HealthService::from_health_reporter(self.0.clone()))
    }
}
