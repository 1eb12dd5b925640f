//! The image's files, run as KServe's template runs them.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::support::tool::skip;
use crate::support::wait::eventually_eq;
use crate::support::warmlane::{Warmlane, endpoints_flag};

const SECRET: &str = "var/run/kserve/tls";
const SSL_CERT_DIR: &str =
    "/var/run/kserve/tls:/var/run/secrets/kubernetes.io/serviceaccount:/etc/pki/tls/certs";

/// A command that sees only `image`.
fn within(image: &Path) -> Command {
    let mut command = Command::new("unshare");
    command.arg("--map-root-user").arg("--root").arg(image);
    command.env_remove("SSL_CERT_FILE").env("SSL_CERT_DIR", SSL_CERT_DIR);
    command
}

#[tokio::test]
async fn the_image_starts_under_its_template_and_trusts_its_folder() {
    if !within(Path::new("/")).arg("true").status().is_ok_and(|status| status.success()) {
        return skip("it needs unshare, and a kernel that allows user namespaces");
    }
    let image = tempfile::tempdir().unwrap();
    let mut assemble = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/assemble.sh"));
    let assembled = assemble.arg(env!("CARGO_BIN_EXE_warmlane")).arg(image.path()).status();
    assert!(assembled.unwrap().success());
    assert!(within(image.path()).args(["/bin/sleep", "0"]).status().unwrap().success());

    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let secret = image.path().join(SECRET);
    fs::create_dir_all(&secret).unwrap();
    fs::write(secret.join("ca.crt"), identity.cert.pem()).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    #[expect(deprecated, reason = "the one provider that is linked will do")]
    let config = ServerConfig::builder().with_no_client_auth();
    let pod =
        serve_metrics(config.with_single_cert(vec![identity.cert.into()], key).unwrap()).await;

    let mut command = within(image.path());
    command.args(["/app/epp", "--pool-name", "chat-inference-pool", "--pool-namespace", "llm"]);
    // The template leaves an empty word for each flag that it omits.
    command.args(["", "", "--model-server-metrics-scheme=https", ""]);
    command
        .args(["--model-server-metrics-https-insecure-skip-verify=false", &endpoints_flag(&[pod])]);
    let warmlane = Warmlane::launch(command).await;
    let waiting = async || warmlane.metrics().await.sum("llm_d_epp_per_endpoint_queue_size");
    eventually_eq(7, waiting).await;
}

/// A pod whose page, over TLS, says that seven requests wait.
async fn serve_metrics(config: ServerConfig) -> SocketAddr {
    const RESPONSE: &str = "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n\
        vllm:num_requests_waiting 7\nvllm:num_requests_running 1\nvllm:kv_cache_usage_perc 0.5\n";
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let (address, acceptor) = (listener.local_addr().unwrap(), TlsAcceptor::from(Arc::new(config)));
    tokio::spawn(async move {
        loop {
            let serve = async {
                let mut stream = acceptor.accept(listener.accept().await?.0).await?;
                _ = stream.read(&mut [0; 1024]).await?;
                stream.write_all(RESPONSE.as_bytes()).await?;
                stream.shutdown().await
            };
            _ = serve.await;
        }
    });
    address
}
