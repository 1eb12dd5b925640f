//! Each port's TLS settings, from the flags.

mod listener;
mod protocols;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use futures_util::future::select_all;
use rustls_next::crypto::Identity;
use rustls_next::pki_types::pem::PemObject;
use rustls_next::pki_types::{CertificateDer, PrivateKeyDer};
use rustls_next::server::{InvalidSniPolicy, WebPkiClientVerifier};
use rustls_next::{RootCertStore, ServerConfig};
use tokio::sync::watch;
use warmlane_plugin::{FileChanges, Host};
pub(crate) use warmlane_tls::Settings;

pub(crate) use self::listener::{ACCEPT_PAUSE, TlsListener};
use self::protocols::Protocols;
use crate::flags::ServerFlags;

const MAX_PEM_BYTES: usize = 4 << 20;

/// The settings of the ports that have TLS.
pub(crate) struct Tls {
    pub(crate) grpc: Option<Settings>,
    pub(crate) http: Option<Settings>,
    pub(crate) metrics: Option<Settings>,
}

impl Tls {
    /// Reads the files that `flags` name, and watches them if reloading is on.
    pub(crate) async fn start(all: &ServerFlags, host: &Host) -> anyhow::Result<Self> {
        let (flags, has_keys) = (&all.tls, all.models.api_keys.is_some());
        let protocols = Protocols::of(flags)?;
        let port = |flag,
                    alpn: &'static [&'static str],
                    folder: Option<&PathBuf>,
                    authorities: Option<&PathBuf>| Port {
            host: host.clone(),
            protocols: protocols.clone(),
            flag,
            alpn,
            pair: folder.map(|folder| ["tls.crt", "tls.key"].map(|name| folder.join(name))),
            client_authorities: authorities.cloned(),
        };
        let reloads = flags.enable_cert_reload == Some(true);
        let mut tls = Self { grpc: None, http: None, metrics: None };
        if flags.secure_serving != Some(false) {
            let port = port("--cert-path", &["h2"], flags.cert_path.as_ref(), None);
            tls.grpc = Some(port.start(reloads).await?);
        }
        let is_local = all.ports.bind.is_some_and(|it| it.is_loopback());
        match all
            .ports
            .http_port
            .map(|_| flags.http_tls.unwrap_or(has_keys && flags.cert_path.is_some()))
        {
            Some(true) => {
                let port = port("--cert-path", &["h2", "http/1.1"], flags.cert_path.as_ref(), None);
                tls.http = Some(port.start(reloads).await?);
            }
            Some(false) if has_keys && !is_local && flags.http_tls.is_none() => tracing::warn!(
                "API keys cross the HTTP port in the clear; give --cert-path, or --http-tls=false \
                 if a hop in front has TLS"
            ),
            _ => {}
        }
        if flags.cert_path.is_some() && tls.grpc.is_none() && tls.http.is_none() {
            tracing::warn!(
                "--cert-path has no effect with --secure-serving=false, unless --http-tls is on"
            );
        }
        if let folder @ Some(_) = flags.metrics_cert_dir.as_ref() {
            let authorities = flags.metrics_client_ca_file.as_ref();
            let port = port("--metrics-cert-dir", &["http/1.1"], folder, authorities);
            tls.metrics = Some(port.start(reloads).await?);
        }
        Ok(tls)
    }
}

/// What one port's settings are made from.
struct Port {
    host: Host,
    protocols: Protocols,
    flag: &'static str,
    alpn: &'static [&'static str],
    /// The files of the certificate and its key. Without them, a self-signed one is made.
    pair: Option<[PathBuf; 2]>,
    client_authorities: Option<PathBuf>,
}

impl Port {
    async fn start(self, reloads: bool) -> anyhow::Result<Settings> {
        // The watches come before the first reading, so that no change is missed.
        let files = self.pair.iter().flatten().chain(&self.client_authorities).filter(|_| reloads);
        let watch = |path: &PathBuf| {
            self.host.watch_file(path).with_context(|| format!("cannot watch {}", path.display()))
        };
        let changes = files.map(watch).collect::<Result<Vec<_>, _>>()?;
        let (sender, settings) = watch::channel(self.load().await?);
        if !changes.is_empty() {
            tokio::spawn(self.reload_on(changes, sender));
        }
        Ok(settings)
    }

    async fn reload_on(
        self,
        mut files: Vec<FileChanges>,
        sender: watch::Sender<Arc<ServerConfig>>,
    ) {
        while select_all(files.iter_mut().map(|file| Box::pin(file.changed()))).await.0 {
            match self.load().await {
                Ok(config) => {
                    sender.send_replace(config);
                    tracing::info!("the certificate of {} was reloaded", self.flag);
                }
                Err(error) => tracing::error!("the old certificate stays: {error:#}"),
            }
        }
    }

    async fn load(&self) -> anyhow::Result<Arc<ServerConfig>> {
        let builder = ServerConfig::builder(self.protocols.provider());
        let builder = match &self.client_authorities {
            Some(path) => {
                let store =
                    self.authorities(path).await.context("cannot use --metrics-client-ca-file")?;
                let verifier = WebPkiClientVerifier::builder(store.into(), builder.provider());
                builder.with_client_cert_verifier(Arc::new(verifier.build()?))
            }
            None => builder.with_no_client_auth(),
        };
        let config = async {
            let (chain, key) = match &self.pair {
                Some([chain, key]) => (self.certificates(chain).await?, self.key(key).await?),
                None => self_signed()?,
            };
            // This also refuses a key that is not the certificate's, as in a pair that is half replaced.
            anyhow::Ok(builder.with_single_cert(Identity::from_cert_chain(chain)?.into(), key)?)
        };
        let mut config = config
            .await
            .with_context(|| format!("cannot use the certificate and key ({})", self.flag))?;
        config.alpn_protocols = self.alpn.iter().map(|it| it.as_bytes().into()).collect();
        // Istio sends its cluster's name, which is no host name. There is one certificate for all names.
        config.invalid_sni_policy = InvalidSniPolicy::IgnoreAll;
        Ok(Arc::new(config))
    }

    async fn authorities(&self, path: &Path) -> anyhow::Result<RootCertStore> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(self.certificates(path).await?);
        ensure!(!store.is_empty(), "no certificate in {} is valid", path.display());
        Ok(store)
    }

    async fn certificates(&self, path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        let found = CertificateDer::pem_slice_iter(&self.read(path).await?).collect();
        Result::ok(found)
            .filter(|found: &Vec<_>| !found.is_empty())
            .with_context(|| format!("{} is not a PEM file of certificates", path.display()))
    }

    async fn key(&self, path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
        // The error is left out, since it may quote the file.
        let key = PrivateKeyDer::from_pem_slice(&self.read(path).await?).ok();
        key.with_context(|| format!("{} holds no PEM private key", path.display()))
    }

    async fn read(&self, path: &Path) -> anyhow::Result<Vec<u8>> {
        let bytes = self.host.read_file(path, MAX_PEM_BYTES).await;
        bytes.with_context(|| format!("cannot read {}", path.display()))
    }
}

fn self_signed() -> anyhow::Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    // Envoy refuses a server's key on any other curve unless it is told otherwise.
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let certificate = rcgen::CertificateParams::new(["localhost".to_owned()])?.self_signed(&key)?;
    Ok((vec![certificate.into()], PrivateKeyDer::Pkcs8(key.serialize_der().into())))
}
