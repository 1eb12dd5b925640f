use std::convert::Infallible;
use std::fmt;
use std::path::PathBuf;

use warmlane_plugin::GoDuration;

use super::quantity::parse_bytes;

#[derive(Clone, Debug, clap::Args)]
#[expect(clippy::struct_field_names, reason = "they are the flags' names")]
pub(crate) struct StateFlags {
    /// Shares the prefix index and the load with the pool's other replicas, through this Valkey or Redis: `redis://HOST:PORT`, or `rediss://` for TLS. It may have a user and a database: `rediss://USER@HOST/2`
    #[arg(long, value_name = "URL", value_parser = |url: &str| Ok::<_, Infallible>(Url(url.to_owned())))]
    state_url: Option<Url>,
    /// The secret that the replicas share, of at least 16 bytes [default: the variable `WARMLANE_STATE_SECRET`]
    #[arg(long, value_name = "FILE", requires = "state_url")]
    pub(crate) state_secret_file: Option<PathBuf>,
    /// The store's password, read again for each connection [default: the variable `WARMLANE_STATE_PASSWORD`]
    #[arg(long, value_name = "FILE", requires = "state_url")]
    pub(crate) state_password_file: Option<PathBuf>,
    /// The authorities that the store's certificate is checked against, read again for each connection [default: the system's]
    #[arg(long, value_name = "FILE", requires = "state_url")]
    pub(crate) state_ca_file: Option<PathBuf>,
    /// The client certificate to show to the store, in PEM, read again for each connection. With TLS, Valkey asks for one unless it has `tls-auth-clients no`
    #[arg(long, value_name = "FILE", requires_all = ["state_url", "state_key_file"])]
    pub(crate) state_cert_file: Option<PathBuf>,
    /// That certificate's key, in PEM
    #[arg(long, value_name = "FILE", requires = "state_cert_file")]
    pub(crate) state_key_file: Option<PathBuf>,
    /// The most that the pool's replicas keep in the store together, from 16MiB [default: 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, requires = "state_url")]
    pub(crate) state_max_size: Option<usize>,
    /// How long readiness may wait for the state in the store. After that the replica is ready, and reads it when it can [default: 10s]
    #[arg(long, value_name = "DURATION", requires = "state_url")]
    pub(crate) state_warm_up_timeout: Option<GoDuration>,
}

/// It may hold a password, so it is never shown.
#[derive(Clone)]
struct Url(String);

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Url").finish_non_exhaustive()
    }
}

impl StateFlags {
    pub(crate) fn url(&self) -> Option<&str> {
        self.state_url.as_ref().map(|url| url.0.as_str()).filter(|url| !url.is_empty())
    }
}
