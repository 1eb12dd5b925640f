//! Certificates that change, clients' certificates, and the choice of protocols.

use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use http_body_util::BodyExt;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{CertifiedKey, KeyPair};
use rustix::process::Signal;
use rustls::pki_types::PrivateKeyDer;
use rustls::version::{TLS12, TLS13};
use rustls::{CipherSuite, ClientConfig, RootCertStore, SupportedProtocolVersion};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::api_keys::{Keys, keyed};
use crate::support::body;
use crate::support::client::post;
use crate::support::pods::MockPods;
use crate::support::wait::{bounded, eventually_eq};
use crate::support::warmlane::{Warmlane, command, endpoints_flag};

const NAME: &str = "picker.test";

type Identity = CertifiedKey<KeyPair>;

#[tokio::test]
async fn both_ports_follow_a_secret_and_keep_the_last_good_pair() {
    let (secret, next) = (Secret::new(), identity());
    let (_pods, warmlane) = start(&secret, &["--enable-cert-reload"]).await;
    let (old, new) = (Client::trusting(&secret.first), Client::trusting(&next));
    let ports = [("--cert-path", warmlane.grpc), ("--metrics-cert-dir", warmlane.metrics)];

    secret.swap(&next, &secret.first.signing_key);
    for (flag, port) in ports {
        let complaint = format!("stays: cannot use the certificate and key ({flag})");
        warmlane.process.line_with(&complaint).await;
        old.connect(port).await.unwrap();
    }
    secret.swap(&next, &next.signing_key);
    for (_, port) in ports {
        eventually_eq(true, async || new.connect(port).await.is_ok()).await;
        assert!(old.connect(port).await.is_err());
    }
}

#[tokio::test]
async fn a_silent_client_holds_up_neither_others_nor_the_exit() {
    let secret = Secret::new();
    let (_pods, mut warmlane) = start(&secret, &[]).await;
    let _silent_after_handshake =
        Client::trusting(&secret.first).connect(warmlane.grpc).await.unwrap();
    for port in [warmlane.grpc, warmlane.metrics] {
        let silent = TcpStream::connect(port).await.unwrap();
        Client::trusting(&secret.first).connect(port).await.unwrap();
        // It has not been hung up on, so nothing waited for its time to run out.
        assert_eq!(silent.try_read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }
    let page = Client::trusting(&secret.first).scrape(warmlane.metrics).await.unwrap();
    assert!(page.contains("llm_d_epp_info"), "{page}");
    warmlane.process.signal(Signal::TERM);
    assert!(warmlane.process.exit_status().await.success());
}

#[tokio::test]
async fn the_http_port_has_tls_when_keys_cross_it() {
    let (secret, keys) = (Secret::new(), Keys::new(""));
    let (mut pods, warmlane) = start(&secret, &[&keys.flag]).await;
    let client = Client::trusting(&secret.first);
    let _silent = TcpStream::connect(warmlane.http).await.unwrap();

    let stream = TokioIo::new(client.connect(warmlane.http).await.unwrap());
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);
    let large = "All work and no play. ".repeat(50_000);
    let response =
        tokio::spawn(sender.send_request(keyed(post("https://a/v1/audio/speech", large.clone()))));
    let call = pods.next_call().await;
    let echo = body::whole(call.body.clone());
    call.respond(200, &[], echo);
    let response = bounded("the response", response).await.unwrap().unwrap();
    assert!(response.into_body().collect().await.unwrap().to_bytes() == large);

    let (mut connection, mut refusal) =
        (client.connect(warmlane.http).await.unwrap(), String::new());
    connection
        .write_all(format!("GET / HTTP/1.1\r\n{}\r\n", "a: b\r\n".repeat(1001)).as_bytes())
        .await
        .unwrap();
    bounded("the refusal", connection.read_to_string(&mut refusal)).await.unwrap();
    assert!(refusal.contains("HeadersTooLarge"), "{refusal}");

    for (flags, has_tls) in
        [(&[][..], false), (&["--http-tls"], true), (&[&keys.flag, "--http-tls=false"], false)]
    {
        let (_pods, warmlane) = start(&secret, flags).await;
        assert_eq!(client.connect(warmlane.http).await.is_ok(), has_tls, "{flags:?}");
    }
}

#[tokio::test]
async fn the_metrics_port_may_ask_for_a_certificate() {
    let (secret, scraper) = (Secret::new(), Secret::new());
    let flag = format!("--metrics-client-ca-file={}/tls.crt", scraper.path().display());
    let (_pods, warmlane) = start(&secret, &[&flag]).await;
    let scrape_as = async |identity| {
        Client { identity, ..Client::trusting(&secret.first) }.scrape(warmlane.metrics).await
    };
    assert!(scrape_as(Some(&scraper.first)).await.unwrap().contains("llm_d_epp_info"));
    assert!(scrape_as(Some(&secret.first)).await.is_err());
    assert!(scrape_as(None).await.is_err());
}

#[tokio::test]
async fn flags_limit_the_version_and_the_cipher_suites() {
    let secret = Secret::new();
    let new = Client::trusting(&secret.first);
    let old = Client { version: &TLS12, ..new };
    let (_pods, warmlane) = start(&secret, &["--tls-min-version=VersionTLS13"]).await;
    assert!(old.connect(warmlane.grpc).await.is_err());
    new.connect(warmlane.grpc).await.unwrap();

    let suite = CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256;
    let flag = format!("--tls-cipher-suites=TLS_RSA_WITH_AES_128_CBC_SHA,{suite:?}");
    let (_pods, warmlane) = start(&secret, &[&flag]).await;
    warmlane.process.line_with("\"TLS_RSA_WITH_AES_128_CBC_SHA\" is not spoken").await;
    let connection = old.connect(warmlane.grpc).await.unwrap();
    assert_eq!(connection.get_ref().1.negotiated_cipher_suite().unwrap().suite(), suite);
    new.connect(warmlane.grpc).await.unwrap();
}

async fn start(secret: &Secret, flags: &[&str]) -> (MockPods, Warmlane) {
    let (pods, mut command) = (MockPods::start(1).await, command(flags));
    command.arg(endpoints_flag(&pods.addresses));
    command.arg("--cert-path").arg(secret.path()).arg("--metrics-cert-dir").arg(secret.path());
    (pods, Warmlane::launch(command).await)
}

fn identity() -> Identity {
    rcgen::generate_simple_self_signed([NAME.to_owned()]).unwrap()
}

/// A folder laid out as the kubelet mounts a Secret.
pub(crate) struct Secret {
    folder: TempDir,
    first: Identity,
}

impl Secret {
    pub(crate) fn new() -> Self {
        let secret = Self { folder: tempfile::tempdir().unwrap(), first: identity() };
        secret.swap(&secret.first, &secret.first.signing_key);
        for name in ["tls.crt", "tls.key"] {
            symlink(Path::new("..data").join(name), secret.path().join(name)).unwrap();
        }
        secret
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    fn swap(&self, certified: &Identity, key: &KeyPair) {
        let version = tempfile::tempdir_in(self.path()).unwrap().keep();
        fs::write(version.join("tls.crt"), certified.cert.pem()).unwrap();
        fs::write(version.join("tls.key"), key.serialize_pem()).unwrap();
        symlink(version, self.path().join("..new")).unwrap();
        fs::rename(self.path().join("..new"), self.path().join("..data")).unwrap();
    }
}

#[derive(Clone, Copy)]
struct Client<'a> {
    trusted: &'a Identity,
    identity: Option<&'a Identity>,
    version: &'static SupportedProtocolVersion,
}

impl<'a> Client<'a> {
    fn trusting(trusted: &'a Identity) -> Self {
        Self { trusted, identity: None, version: &TLS13 }
    }

    async fn connect(self, address: SocketAddr) -> io::Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.trusted.cert.der().clone()).unwrap();
        #[expect(deprecated, reason = "ring is the provider that the program has")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[self.version])
            .unwrap()
            .with_root_certificates(roots);
        let config = match self.identity {
            Some(Identity { cert, signing_key }) => {
                let key = PrivateKeyDer::Pkcs8(signing_key.serialize_der().into());
                config.with_client_auth_cert(vec![cert.der().clone()], key).unwrap()
            }
            None => config.with_no_client_auth(),
        };
        let socket = TcpStream::connect(address).await?;
        let connector = TlsConnector::from(Arc::new(config));
        bounded("a handshake", connector.connect(NAME.try_into().unwrap(), socket)).await
    }

    async fn scrape(self, address: SocketAddr) -> io::Result<String> {
        let (mut connection, mut response) = (self.connect(address).await?, String::new());
        connection.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
        bounded("the page", connection.read_to_string(&mut response)).await?;
        Ok(response)
    }
}
