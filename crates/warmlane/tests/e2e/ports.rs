//! TLS on the ext_proc port, and the health port.

use std::fs;
use std::io::ErrorKind;

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::Code;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use warmlane_sim::{PodConfig, SimPod};

use crate::support::client::get;
use crate::support::envoy::Envoy;
use crate::support::ext_proc::{self, Stream};
use crate::support::front::Stack;
use crate::support::pods::MockPods;
use crate::support::wait::{bounded, eventually_eq};
use crate::support::warmlane::{Warmlane, command, endpoints_flag};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

const READINESS_NAMES: [&str; 4] =
    ["", "readiness", "inference-extension", "envoy.service.ext_proc.v3.ExternalProcessor"];

#[tokio::test]
async fn health_is_ready_until_the_drain_and_live_throughout() {
    let pods = MockPods::start(1).await;
    let warmlane = Warmlane::start(&pods.addresses, &["--drain-timeout=1h"]).await;
    let health = HealthClient::new(ext_proc::connect(warmlane.health).await);
    let check = async |service: &str| {
        let request = HealthCheckRequest { service: service.to_owned() };
        let reply = bounded("a health check", health.clone().check(request)).await;
        reply.map(|reply| reply.into_inner().status()).map_err(|status| status.code())
    };
    for name in READINESS_NAMES.into_iter().chain(["liveness"]) {
        assert_eq!(check(name).await, Ok(ServingStatus::Serving), "{name:?}");
    }
    assert_eq!(check("unknown").await, Err(Code::NotFound));

    let mut in_flight = Stream::open(&ext_proc::connect(warmlane.grpc).await).await;
    in_flight.route("Hello", None).await;
    warmlane.process.signal(Signal::TERM);
    for name in READINESS_NAMES {
        eventually_eq(Ok(ServingStatus::NotServing), async || check(name).await).await;
    }
    assert_eq!(check("liveness").await, Ok(ServingStatus::Serving));
}

#[tokio::test]
async fn the_ext_proc_port_serves_health_only_if_asked_to() {
    let pods = MockPods::start(1).await;
    for (flag, expected) in [
        ("--health-checking=true", Ok(ServingStatus::Serving)),
        ("--health-checking=false", Err(Code::Unimplemented)),
    ] {
        let warmlane = Warmlane::start(&pods.addresses, &[flag]).await;
        let mut health = HealthClient::new(ext_proc::connect(warmlane.grpc).await);
        let reply = bounded("a health check", health.check(HealthCheckRequest::default())).await;
        assert_eq!(reply.map(|it| it.into_inner().status()).map_err(|it| it.code()), expected);
    }
}

#[tokio::test]
async fn a_connection_past_the_limit_waits_until_another_closes() {
    let pods = MockPods::start(1).await;
    let warmlane = Warmlane::start(&pods.addresses, &["--grpc-max-connections=1"]).await;
    let greet = async || {
        let mut socket = TcpStream::connect(warmlane.grpc).await.unwrap();
        socket.write_all(PREFACE).await.unwrap();
        socket
    };
    let mut first = Stream::open(&ext_proc::connect(warmlane.grpc).await).await;
    let mut second = greet().await;

    // The server begins with its settings. They would have come by the end of a whole pick.
    first.route("Hello", None).await;
    assert_eq!(second.try_read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    drop(first);
    bounded("the server's settings", second.read_u8()).await.unwrap();
}

#[tokio::test]
async fn half_a_preface_does_not_hold_up_the_exit() {
    let pods = MockPods::start(1).await;
    let mut warmlane = Warmlane::start(&pods.addresses, &[]).await;
    let mut socket = TcpStream::connect(warmlane.grpc).await.unwrap();
    socket.write_all(&PREFACE[..5]).await.unwrap();
    Stream::open(&ext_proc::connect(warmlane.grpc).await).await.route("Hello", None).await;
    warmlane.process.signal(Signal::TERM);
    assert!(warmlane.process.exit_status().await.success());
}

#[cfg(feature = "kubernetes")]
#[tokio::test]
async fn without_its_api_server_it_is_live_unready_and_closed_to_scrapers() {
    use crate::support::client::{fetch, with_headers};
    use crate::support::warmlane::spawn;

    // Bound, so that nothing else takes the port, but not listening.
    let api_server = tokio::net::TcpSocket::new_v4().unwrap();
    api_server.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    let text = format!(
        "{{clusters: [{{name: a, cluster: {{server: 'http://{}'}}}}], users: [{{name: a, user: {{}}}}], \
         contexts: [{{name: a, context: {{cluster: a, user: a}}}}], current-context: a}}",
        api_server.local_addr().unwrap()
    );
    fs::write(&kubeconfig, text).unwrap();
    let mut command = command(&["--pool-name=pool", "--ha-enable-leader-election"]);
    command.env_clear().env("KUBECONFIG", kubeconfig.path());
    let mut warmlane = Warmlane::listening(spawn(command)).await;

    let mut health = HealthClient::new(ext_proc::connect(warmlane.health).await);
    let unready = READINESS_NAMES.map(|name| (name, ServingStatus::NotServing));
    for (name, status) in unready.into_iter().chain([("liveness", ServingStatus::Serving)]) {
        let reply = bounded(name, health.check(HealthCheckRequest { service: name.into() })).await;
        assert_eq!(reply.unwrap().into_inner().status(), status, "{name:?}");
    }
    assert_eq!(fetch(warmlane.metrics, get("/metrics")).await.status, 401);
    let with_token = with_headers(get("/metrics"), &[("authorization", "Bearer any")]);
    assert_eq!(fetch(warmlane.metrics, with_token).await.status, 503);
    warmlane.process.signal(Signal::INT);
    assert!(warmlane.process.exit_status().await.success());
}

#[tokio::test]
async fn tls_is_the_default() {
    if Envoy::is_missing() {
        return;
    }
    let pod = SimPod::start(PodConfig::default()).await.unwrap();
    let warmlane = Warmlane::launch(command(&[&endpoints_flag(&[pod.address()])])).await;
    // Envoy keeps its defaults, with which it refuses a certificate on any curve but P-256.
    let tls = "type: STATIC
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context: {alpn_protocols: [h2]}";
    let stack = Stack::behind_envoy(warmlane, &[("type: STATIC", tls)]).await;
    assert_eq!(stack.fetch(get("/v1/models")).await.status, 200);
}

#[tokio::test]
async fn the_certificate_comes_from_cert_path() {
    let identity = rcgen::generate_simple_self_signed(["picker.test".to_owned()]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("tls.crt"), identity.cert.pem()).unwrap();
    fs::write(folder.path().join("tls.key"), identity.signing_key.serialize_pem()).unwrap();
    let pods = MockPods::start(1).await;
    let mut command = command(&[&endpoints_flag(&pods.addresses)]);
    command.arg("--cert-path").arg(folder.path());
    let warmlane = Warmlane::launch(command).await;

    // This client trusts that certificate alone, and insists on the ALPN protocol h2.
    let trusted = Certificate::from_pem(identity.cert.pem());
    let tls = ClientTlsConfig::new().ca_certificate(trusted).domain_name("picker.test");
    let endpoint = Endpoint::from_shared(format!("https://{}", warmlane.grpc)).unwrap();
    let channel = bounded("a handshake", endpoint.tls_config(tls).unwrap().connect()).await;
    let pick = Stream::open(&channel.unwrap()).await.route("Hello", None).await;
    assert_eq!(pick, pods.addresses[0].to_string());
}
