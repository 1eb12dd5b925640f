//! A server for the tests to call.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use warmlane_plugin::Bytes;

use crate::tls::provider;

/// Answers each request with status 202 and its method, path, content type and body.
pub(crate) struct TestPod {
    pub(crate) address: SocketAddr,
    pub(crate) connections: watch::Receiver<Connections>,
}

#[derive(Default)]
pub(crate) struct Connections {
    pub(crate) opened: usize,
    pub(crate) closed: usize,
}

impl TestPod {
    pub(crate) async fn start(tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (counts, connections) = watch::channel(Connections::default());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (tls, counts) = (tls.clone(), counts.clone());
                tokio::spawn(async move {
                    counts.send_modify(|counts| counts.opened += 1);
                    match tls {
                        None => serve(stream).await,
                        Some(tls) => {
                            if let Ok(stream) = tls.accept(stream).await {
                                serve(stream).await;
                            }
                        }
                    }
                    counts.send_modify(|counts| counts.closed += 1);
                });
            }
        });
        Self { address, connections }
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin) {
    // Some tests hang up early.
    _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(echo)).await;
}

async fn echo(request: Request<Incoming>) -> http::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    let content_type = head.headers.get("content-type");
    let text = format!("{} {} {content_type:?} {}", head.method, head.uri, body.escape_ascii());
    Response::builder().status(202).body(text.into())
}

/// A self-signed certificate for 127.0.0.1 and its key, in files.
pub(crate) struct Certificate(TempDir);

impl Certificate {
    pub(crate) fn new() -> Self {
        let generated = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let files = Self(TempDir::new().unwrap());
        fs::write(files.path(), generated.cert.pem()).unwrap();
        fs::write(files.key_path(), generated.signing_key.serialize_pem()).unwrap();
        files
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.0.path().join("tls.crt")
    }

    pub(crate) fn key_path(&self) -> PathBuf {
        self.0.path().join("tls.key")
    }

    /// Serves under this certificate, to anyone or only to the holder of `client`.
    pub(crate) fn server(&self, client: Option<&Self>) -> TlsAcceptor {
        let verifier = client.map_or_else(WebPkiClientVerifier::no_client_auth, |client| {
            let mut roots = RootCertStore::empty();
            roots.add(client.der()).unwrap();
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build().unwrap()
        });
        let key = PrivateKeyDer::from_pem_file(self.key_path()).unwrap();
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier);
        Arc::new(builder.with_single_cert(vec![self.der()], key).unwrap()).into()
    }

    fn der(&self) -> CertificateDer<'static> {
        CertificateDer::from_pem_file(self.path()).unwrap()
    }
}
