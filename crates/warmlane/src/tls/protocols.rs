use std::sync::Arc;

use anyhow::ensure;
use rustls_next::crypto::{CipherSuite, CryptoProvider};

use crate::flags::{TlsFlags, TlsVersion};

/// The versions and cipher suites that the flags allow.
#[derive(Clone)]
pub(super) struct Protocols(Arc<CryptoProvider>);

impl Protocols {
    pub(super) fn of(flags: &TlsFlags) -> anyhow::Result<Self> {
        let mut provider = rustls_ring::DEFAULT_PROVIDER;
        if flags.tls_min_version == TlsVersion::Obsolete {
            tracing::warn!("--tls-min-version is taken as VersionTLS12, the oldest that is spoken");
        }
        let names = flags.tls_cipher_suites.iter().map(|name| name.trim());
        let names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
        let tls12 = provider.tls12_cipher_suites.to_mut();
        let tls13 = provider.tls13_cipher_suites.iter().map(|it| it.common.suite);
        let supported: Vec<_> = tls12.iter().map(|it| it.common.suite).chain(tls13).collect();
        for name in &names {
            if !supported.iter().any(|&suite| is_named(suite, name)) {
                tracing::warn!("--tls-cipher-suites: {name:?} is not spoken, and is left out");
            }
        }

        // A version with no cipher suite is not offered. As in Go, the list does not apply to TLS 1.3.
        if flags.tls_min_version == TlsVersion::Tls13 {
            tls12.clear();
        } else if !names.is_empty() {
            tls12.retain(|it| names.iter().any(|name| is_named(it.common.suite, name)));
            ensure!(
                !tls12.is_empty(),
                "--tls-cipher-suites leaves no suite for TLS 1.2: name one with ECDHE and GCM or \
                 CHACHA20, or give --tls-min-version VersionTLS13"
            );
        }
        Ok(Self(Arc::new(provider)))
    }

    pub(super) fn provider(&self) -> Arc<CryptoProvider> {
        self.0.clone()
    }
}

fn is_named(suite: CipherSuite, name: &str) -> bool {
    format!("{suite:?}").replace("TLS13_", "TLS_") == name
}
