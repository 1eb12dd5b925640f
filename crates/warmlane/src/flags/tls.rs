use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::go_syntax::BOOLEAN;

#[derive(Clone, Debug, Args)]
pub(crate) struct TlsFlags {
    /// Whether the ext_proc port uses TLS [default: true]
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) secure_serving: Option<bool>,
    /// Whether the HTTP port uses TLS [default: true if both --api-keys and --cert-path are given]
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) http_tls: Option<bool>,
    /// A folder with tls.crt and tls.key for the ext_proc port and the HTTP port [default: a self-signed certificate with an ECDSA P-256 key]
    #[arg(long, value_name = "FOLDER")]
    pub(crate) cert_path: Option<PathBuf>,
    /// A folder with tls.crt and tls.key for the metrics port [default: no TLS]
    #[arg(long, value_name = "FOLDER")]
    pub(crate) metrics_cert_dir: Option<PathBuf>,
    /// The authorities, one of which must have signed a client's certificate on the metrics port
    #[arg(long, value_name = "FILE", requires = "metrics_cert_dir")]
    pub(crate) metrics_client_ca_file: Option<PathBuf>,
    /// Reads the certificate files again when they change. If they are broken or do not match, the old ones stay
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) enable_cert_reload: Option<bool>,
    /// The oldest version to accept on any port. `VersionTLS10` and `VersionTLS11` mean 1.2, with a warning
    #[arg(long, value_name = "VERSION", default_value = "VersionTLS12")]
    pub(crate) tls_min_version: TlsVersion,
    /// The cipher suites for TLS 1.2, by their IANA names. Any without ECDHE and AEAD is left out with a warning, and one must remain. The self-signed certificate needs an ECDSA suite [default: all with ECDHE and AEAD]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub(crate) tls_cipher_suites: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum TlsVersion {
    #[value(name = "VersionTLS10", alias = "VersionTLS11", hide = true)]
    Obsolete,
    #[value(name = "VersionTLS12")]
    Tls12,
    #[value(name = "VersionTLS13")]
    Tls13,
}
