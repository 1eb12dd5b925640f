use std::path::PathBuf;
use std::{fmt, io};

/// The smallest budget in which the log holds a few entries of the largest size.
const MIN_STORE_BYTES: usize = 16 << 20;

/// How to reach the store, and what to keep there.
pub struct Settings {
    /// `redis://`, `rediss://` or `unix://`. It may hold a password, so it is never shown.
    pub url: String,
    /// Overrides any password in the URL.
    pub password: Option<Password>,
    /// A PEM file of the certificates to trust, in place of the system's.
    pub authorities: Option<PathBuf>,
    /// PEM files of a client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The secret that encrypts everything stored.
    pub secret: Vec<u8>,
    /// The pool's name. Replicas share state only within one pool.
    pub pool: String,
    /// The most that the replicas of the pool keep in the store together.
    pub max_bytes: usize,
}

/// The store's password.
pub enum Password {
    /// The password itself.
    Text(String),
    /// A file that is read for each connection, so that it can be rotated.
    File(PathBuf),
}

/// Why [`Settings`] cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// The URL is malformed.
    #[error("the URL must be like redis://HOST:6379 or, for TLS, rediss://USER@HOST:6379/DB")]
    Url,
    /// The CA certificates cannot be used.
    #[error("the certificates to trust need a rediss:// URL, and must be in PEM")]
    Authorities,
    /// The client certificate cannot be used.
    #[error("a client certificate and its key need a rediss:// URL, and must be in PEM")]
    Identity,
    /// A certificate or a key cannot be read.
    #[error("cannot read {}: {}", .0.display(), .1)]
    Pem(PathBuf, io::Error),
    /// The secret is too short.
    #[error("the secret has {0} bytes and needs at least 16; `openssl rand -hex 32` makes one")]
    ShortSecret(usize),
    /// `max_bytes` is too small.
    #[error("the most to store must be at least 16MiB")]
    TooSmall,
    /// The password's file cannot be read.
    #[error("cannot read the password from {}", .0.display())]
    Password(PathBuf, #[source] io::Error),
    /// The system has no random numbers.
    #[error("cannot get random numbers from the system")]
    Randomness,
}

/// How the store's memory is split.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub(crate) loads: usize,
    pub(crate) changes: usize,
    pub(crate) snapshots: usize,
}

impl Settings {
    pub(crate) fn budget(&self) -> Result<Budget, SettingsError> {
        let sixteenth = self.max_bytes / 16;
        let budget = Budget { loads: sixteenth, changes: 4 * sixteenth, snapshots: 11 * sixteenth };
        (self.max_bytes >= MIN_STORE_BYTES).then_some(budget).ok_or(SettingsError::TooSmall)
    }
}

impl Password {
    pub(crate) async fn read(&self) -> Result<String, SettingsError> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File(path) => match tokio::fs::read_to_string(path).await {
                Ok(text) => Ok(text.trim_end_matches(['\r', '\n']).to_owned()),
                Err(error) => Err(SettingsError::Password(path.clone(), error)),
            },
        }
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("pool", &self.pool).finish_non_exhaustive()
    }
}
