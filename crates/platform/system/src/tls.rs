//! From a [`Tls`] to the settings of rustls.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use warmlane_plugin::Tls;

use crate::file;

const MAX_PEM_BYTES: usize = 4 << 20;

/// Reads the files that `tls` names.
pub(crate) async fn client_config(tls: &Tls) -> io::Result<ClientConfig> {
    let provider = provider();
    let any_certificate = AnyCertificate(provider.signature_verification_algorithms);
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    let builder = match &tls.authorities {
        _ if tls.accepts_any_certificate => {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(any_certificate))
        }
        Some(path) => builder.with_root_certificates(authorities(path).await?),
        None => builder.with_root_certificates(system_authorities().await?),
    };
    match &tls.identity {
        Some((chain, key)) => builder
            .with_client_auth_cert(certificates(chain).await?, private_key(key).await?)
            .map_err(|error| unusable(key, error)),
        None => Ok(builder.with_no_client_auth()),
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but keeps the build small")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

async fn authorities(path: &Path) -> io::Result<RootCertStore> {
    let mut store = RootCertStore::empty();
    // A system's bundle may hold a few that rustls cannot read.
    store.add_parsable_certificates(certificates(path).await?);
    if store.is_empty() {
        return Err(unusable(path, "none of its certificates is valid"));
    }
    Ok(store)
}

/// Those of `$SSL_CERT_FILE` and `$SSL_CERT_DIR`, or else the platform's.
async fn system_authorities() -> io::Result<RootCertStore> {
    let found = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await?;
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(found.certs);
    if store.is_empty() {
        let cause = found.errors.first().map(|error| format!(": {error}")).unwrap_or_default();
        return Err(io::Error::other(format!("the system has no authorities to trust{cause}")));
    }
    Ok(store)
}

async fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(&read(path).await?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(unusable(path, "it holds no PEM certificate")),
        found => found.map_err(|error| unusable(path, error)),
    }
}

async fn private_key(path: &Path) -> io::Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(&read(path).await?).map_err(|error| match error {
        pem::Error::NoItemsFound => unusable(path, "it holds no PEM private key"),
        error => unusable(path, error),
    })
}

async fn read(path: &Path) -> io::Result<Vec<u8>> {
    file::read(path, MAX_PEM_BYTES).await.map_err(|error| unusable(path, error))
}

fn unusable(path: &Path, cause: impl Display) -> io::Error {
    io::Error::other(format!("cannot use {} for TLS: {cause}", path.display()))
}

/// Accepts any certificate whose key the server holds.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use warmlane_plugin::PodRequest;

    use super::*;
    use crate::test_pod::{Certificate, TestPod};

    fn tls(authorities: Option<PathBuf>, identity: Option<(PathBuf, PathBuf)>) -> Tls {
        let mut tls = Tls::default();
        tls.accepts_any_certificate = authorities.is_none();
        (tls.authorities, tls.identity) = (authorities, identity);
        tls
    }

    async fn status(pod: &TestPod, tls: Tls) -> Result<u16, String> {
        let mut request = PodRequest::get(pod.address, "/");
        request.tls = Some(tls);
        let response = crate::host().call(request).await;
        response.map(|response| response.status).map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn checks_the_server_only_against_stated_authorities() {
        let (own, other) = (Certificate::new(), Certificate::new());
        let pod = TestPod::start(Some(own.server(None))).await;
        assert_eq!(status(&pod, tls(None, None)).await, Ok(202));
        assert!(status(&pod, Tls::default()).await.is_err());
        assert_eq!(status(&pod, tls(Some(own.path()), None)).await, Ok(202));
        let error = status(&pod, tls(Some(other.path()), None)).await.unwrap_err();
        assert!(error.contains("invalid peer certificate"), "{error}");
    }

    #[tokio::test]
    async fn presents_a_client_certificate() {
        let client = Certificate::new();
        let pod = TestPod::start(Some(Certificate::new().server(Some(&client)))).await;
        let identity = (client.path(), client.key_path());
        assert_eq!(status(&pod, tls(None, Some(identity))).await, Ok(202));
        assert!(status(&pod, tls(None, None)).await.is_err());
    }

    #[tokio::test]
    async fn names_the_file_that_it_cannot_use() {
        let (own, other) = (Certificate::new(), Certificate::new());
        let missing = own.path().with_file_name("missing.pem");
        for (tls, path, cause) in [
            (tls(Some(missing.clone()), None), missing, "No such file"),
            (tls(Some(own.key_path()), None), own.key_path(), "it holds no PEM certificate"),
            (tls(None, Some((own.path(), own.path()))), own.path(), "it holds no PEM private key"),
            (tls(None, Some((own.path(), other.key_path()))), other.key_path(), "keys may not"),
        ] {
            let error = client_config(&tls).await.unwrap_err().to_string();
            let start = format!("cannot use {} for TLS: {cause}", path.display());
            assert!(error.starts_with(&start), "{error}");
        }
    }
}
