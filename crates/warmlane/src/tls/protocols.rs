use std::sync::Arc;

use anyhow::ensure;
use rustls::crypto::{CryptoProvider, ring};
use rustls::version::TLS13;
use rustls::{ConfigBuilder, ServerConfig, SupportedCipherSuite, WantsVerifier};

use crate::flags::{TlsFlags, TlsVersion};

/// The versions and cipher suites that the flags allow.
#[derive(Clone)]
pub(super) struct Protocols(Arc<CryptoProvider>);

impl Protocols {
    pub(super) fn of(flags: &TlsFlags) -> anyhow::Result<Self> {
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but keeps the build small"
        )]
        let mut provider = ring::default_provider();
        if flags.tls_min_version == TlsVersion::Obsolete {
            tracing::warn!("--tls-min-version is taken as VersionTLS12, the oldest that is spoken");
        }
        let names = flags.tls_cipher_suites.iter().map(|name| name.trim());
        let names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
        let suites = &mut provider.cipher_suites;
        for name in &names {
            if !suites.iter().any(|&suite| is_named(suite, name)) {
                tracing::warn!("--tls-cipher-suites: {name:?} is not spoken, and is left out");
            }
        }

        // As in Go, the list does not apply to TLS 1.3.
        let is_tls13 = |suite: &SupportedCipherSuite| suite.version() == &TLS13;
        if flags.tls_min_version == TlsVersion::Tls13 {
            suites.retain(is_tls13);
        } else if !names.is_empty() {
            suites.retain(|suite| is_tls13(suite) || names.iter().any(|it| is_named(*suite, it)));
            ensure!(
                !suites.iter().all(is_tls13),
                "--tls-cipher-suites leaves no suite for TLS 1.2: name one with ECDHE and GCM or \
                 CHACHA20, or give --tls-min-version VersionTLS13"
            );
        }
        Ok(Self(Arc::new(provider)))
    }

    pub(super) fn builder(&self) -> anyhow::Result<ConfigBuilder<ServerConfig, WantsVerifier>> {
        // A version with no cipher suite is not offered.
        Ok(ServerConfig::builder_with_provider(self.0.clone())
            .with_safe_default_protocol_versions()?)
    }
}

fn is_named(suite: SupportedCipherSuite, name: &str) -> bool {
    suite.suite().as_str().is_some_and(|ours| ours.replace("TLS13_", "TLS_") == name)
}
