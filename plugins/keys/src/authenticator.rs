//! `api-key-authenticator`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use warmlane_plugin::{
    Authenticator, Error, ErrorCode, Grant, Host, InferenceRequest, InvalidParameter, Plugin,
    Rejection, Setup, async_trait, config, register, tracing,
};

use crate::grant::{Key, KeyGrant};
use crate::keys_file::{self, Hash};
use crate::paths;

/// Lets in only the clients whose API keys a file lists, and holds each key to its models and limits.
///
/// `--api-keys FILE` adds it to the profile. `docs/api-keys.md` has the file's format.
#[config]
#[derive(Debug)]
struct Config {
    /// The file of keys, which `--api-keys` fills in. It is read again when it changes.
    #[default]
    path: PathBuf,
    /// Paths that a key opens besides those of the inference APIs, each with all below it. `/` opens all.
    #[default]
    extra_paths: Vec<String>,
}

struct ApiKeyAuthenticator {
    host: Host,
    path: PathBuf,
    paths: Vec<String>,
    keys: Arc<ArcSwap<BTreeMap<Hash, Arc<Key>>>>,
}

impl Plugin for ApiKeyAuthenticator {
    type Config = Config;

    fn build(Config { path, extra_paths }: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let are_paths = extra_paths.iter().all(|it| it.starts_with('/'));
        InvalidParameter::check("extraPaths", are_paths, "must each start with /")?;
        Ok(Self {
            host: setup.host().clone(),
            keys: setup.lasting_state_for(path.clone(), ArcSwap::default),
            paths: paths::INFERENCE.map(str::to_owned).into_iter().chain(extra_paths).collect(),
            path,
        })
    }
}

#[async_trait]
impl Authenticator for ApiKeyAuthenticator {
    fn authenticate(
        &self,
        request: &InferenceRequest,
    ) -> Result<Option<Arc<dyn Grant>>, Rejection> {
        if paths::is_open(request) {
            return Ok(None);
        }
        let keys = self.keys.load();
        // The time of a look-up by hash tells nothing of any key.
        let Some(key) = presented(request).find_map(|key| keys.get(&keys_file::hash(key))) else {
            let message = match presented(request).next() {
                Some(_) => "the API key is not valid",
                None => {
                    "the request has no API key; send it as `Authorization: Bearer KEY` or `x-api-key: KEY`"
                }
            };
            return Err(Rejection::new(ErrorCode::Unauthorized, message));
        };
        if !paths::is_among(&request.path, &self.paths) {
            return Err(Rejection::new(ErrorCode::Forbidden, "an API key does not open this path"));
        }
        Ok(Some(Arc::new(KeyGrant::new(&self.host, key.clone()))))
    }

    async fn load(&self) -> Result<(), Error> {
        InvalidParameter::check(
            "path",
            self.file().is_some(),
            "must be set, here or by --api-keys",
        )?;
        let (name, text) =
            (self.path.display(), self.host.read_file(&self.path, warmlane_yaml::MAX_BYTES).await);
        let text = text.map_err(|error| format!("cannot read {name}: {error}"))?;
        let listed = keys_file::parse(&text).map_err(|error| format!("{name}:{error}"))?;
        tracing::info!(keys = listed.len(), "API keys read");
        let known = self.keys.load();
        let with_allowance = |(hash, terms)| {
            let allowance = known.get(&hash).map(|it| it.allowance.clone()).unwrap_or_default();
            (hash, Arc::new(Key { terms, allowance }))
        };
        self.keys.store(Arc::new(listed.into_iter().map(with_allowance).collect()));
        Ok(())
    }

    fn file(&self) -> Option<&Path> {
        Some(&*self.path).filter(|it| !it.as_os_str().is_empty())
    }
}

/// The keys that `request` has. Anthropic's client sends both headers if its environment has a token too.
fn presented(request: &InferenceRequest) -> impl Iterator<Item = &str> {
    let credentials = request.headers.get("authorization").and_then(|it| it.trim().split_once(' '));
    let bearer = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    bearer.map(|it| it.1).into_iter().chain(request.headers.get("x-api-key")).map(str::trim)
}

register!("api-key-authenticator", ApiKeyAuthenticator: Authenticator);
