//! Joins the pool's other replicas, if the flags ask for that.

use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use anyhow::Context;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use warmlane_director::Director;
use warmlane_plugin::Host;
use warmlane_sharing::{Password, Replica, Settings};

use crate::flags::ServerFlags;
use crate::readiness::Readiness;

const SECRET_VARIABLE: &str = "WARMLANE_STATE_SECRET";
const PASSWORD_VARIABLE: &str = "WARMLANE_STATE_PASSWORD";
const USUAL_MAX_BYTES: usize = 128 << 20;
const USUAL_WARM_UP_LIMIT: Duration = Duration::from_secs(10);

pub(crate) struct Sharing {
    replica: Replica,
    warm_up_limit: Duration,
}

impl Sharing {
    pub(crate) async fn new(
        flags: &ServerFlags,
        director: &Director,
        host: &Host,
    ) -> anyhow::Result<Option<Self>> {
        let (state, pool) = (&flags.state, &flags.pool);
        let Some(url) = state.url() else { return Ok(None) };
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let secret = state.state_secret_file.as_deref().map(read).transpose()?;
        let secret = secret.or_else(|| variable(SECRET_VARIABLE).map(String::into_bytes));
        let secret = secret.with_context(|| {
            format!("--state-url needs a secret that the replicas share, in {SECRET_VARIABLE} or --state-secret-file")
        })?;
        let password = state.state_password_file.clone().map(Password::File);
        let settings = Settings {
            url: url.to_owned(),
            password: password.or_else(|| variable(PASSWORD_VARIABLE).map(Password::Text)),
            authorities: state.state_ca_file.clone(),
            identity: state.state_cert_file.clone().zip(state.state_key_file.clone()),
            // A file may end with a new line where a variable does not.
            secret: secret.trim_ascii().to_vec(),
            pool: format!("{}/{}", pool.namespace(), pool.name()),
            max_bytes: state.state_max_size.unwrap_or(USUAL_MAX_BYTES),
        };
        let replica =
            Replica::new(settings, director.clone(), host).await.context("cannot share state")?;
        let warm_up_limit = state.state_warm_up_timeout.map_or(USUAL_WARM_UP_LIMIT, Duration::from);
        Ok(Some(Self { replica, warm_up_limit }))
    }

    /// Shares until `leaving`. It starts once the rest of the server is ready, since shared state refers to
    /// endpoints. Readiness then waits for the warm-up.
    pub(crate) fn start(
        self,
        readiness: &mut Readiness,
        leaving: CancellationToken,
    ) -> JoinHandle<()> {
        let (Self { replica, warm_up_limit }, endpoints_known) = (self, readiness.reached());
        let (has_waited, mut is_warm) = (watch::Sender::new(false), replica.is_warm());
        readiness.require(has_waited.subscribe(), "it is reading the shared state");
        let warm_up = async move {
            if timeout(warm_up_limit, is_warm.wait_for(|&is_warm| is_warm)).await.is_err() {
                tracing::warn!(
                    "the shared state was not read within {warm_up_limit:?}; starting without all of it"
                );
            }
            has_waited.send_replace(true);
        };
        tokio::spawn(async move {
            if leaving.run_until_cancelled(endpoints_known).await.is_some() {
                tokio::join!(leaving.run_until_cancelled(warm_up), replica.run(leaving.clone()));
            }
        })
    }
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}
