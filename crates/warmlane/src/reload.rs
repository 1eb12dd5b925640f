//! Replaces the pipelines and the API keys when their files change, and on SIGHUP.

mod keys;
mod reporting;
mod triggers;

use std::time::Duration;

use warmlane_plugin::Host;
use warmlane_plugin::runtime::{Listing, PLUGIN_NAME_LABEL, Pipeline};
use warmlane_routes::{Profiles, Routes};

pub(crate) use self::keys::Keys;
pub(crate) use self::reporting::Reporter;
pub(crate) use self::triggers::Triggers;
use self::triggers::{SETTLING, Trigger};
use crate::discovery::Endpoints;
use crate::profile::{Origins, Texts};

/// How long a new profile's discovery may take to report.
const DISCOVERY_LIMIT: Duration = Duration::from_secs(10);

/// The pause before a profile whose discovery or keys failed is tried again.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// All that a reload needs.
pub(crate) struct Reloader {
    pub(crate) host: Host,
    pub(crate) origins: Origins,
    pub(crate) routes: Routes,
    pub(crate) keys: Keys,
    pub(crate) endpoints: Endpoints,
    /// What was read last, unless loading it again could have another result.
    pub(crate) seen: Option<Texts>,
    pub(crate) reporter: Reporter,
}

impl Reloader {
    pub(crate) async fn run(mut self, mut triggers: Triggers) {
        let mut pause = None;
        loop {
            let trigger = tokio::select! {
                trigger = triggers.next(pause) => trigger,
                result = self.endpoints.next_list_result() => {
                    self.reporter.endpoints_reloaded(result);
                    continue;
                }
                () = self.keys.changed() => {
                    self.reporter.keys_reloaded(self.keys.reload().await);
                    continue;
                }
            };
            pause = None;
            if trigger == Trigger::FileChanged {
                pause = Some(SETTLING);
                continue;
            }
            if trigger == Trigger::Hangup {
                self.reporter.keys_reloaded(self.keys.reload().await);
            }
            if self.origins.files().next().is_none() {
                tracing::info!("there is no profile to reload, since it is not from a file");
                continue;
            }
            let texts = self.origins.read(&self.host).await;
            if trigger == Trigger::PauseOver
                && texts.as_ref().is_ok_and(|it| Some(it) == self.seen.as_ref())
            {
                continue;
            }
            self.seen = texts.as_ref().ok().cloned();
            let result = match texts.and_then(|texts| Ok((self.build(&texts)?, texts))) {
                Ok((built, texts)) => {
                    self.install(built).await.map(|()| texts.main.name).inspect_err(|_| {
                        (self.seen, pause) = (None, Some(RETRY_PAUSE));
                    })
                }
                Err(error) => Err(error),
            };
            self.forget_absent_plugins();
            self.reporter.profile_reloaded(result);
        }
    }

    /// An empty file is refused here, unlike at start: it is most likely being written.
    fn build(&self, texts: &Texts) -> anyhow::Result<(Profiles, Pipeline)> {
        let main = self.routes.director().main_route();
        self.origins.load(texts, main.pool().host(), main.plugins().lasting.clone())
    }

    async fn install(&mut self, (profiles, pipeline): (Profiles, Pipeline)) -> anyhow::Result<()> {
        let keys = Keys::load(&pipeline, &self.host).await?;
        self.endpoints.adopt(&pipeline, Some(DISCOVERY_LIMIT)).await?;
        self.routes.replace_profiles(profiles, pipeline);
        self.keys = keys;
        Ok(())
    }

    /// Stops exporting the metrics of plugins that were removed, or were built only to be refused.
    fn forget_absent_plugins(&self) {
        let routes = &self.routes.director().table().routes;
        let pipelines: Vec<_> = routes.iter().map(|route| route.plugins()).collect();
        forget_absent(&self.host, &pipelines.iter().flat_map(|it| &it.plugins));
        for (route, pipeline) in routes.iter().zip(&pipelines) {
            forget_absent(route.pool().host(), &pipeline.plugins.iter());
        }
    }
}

fn forget_absent<'a>(host: &Host, present: &(impl Iterator<Item = &'a Listing> + Clone)) {
    host.metrics().forget([PLUGIN_NAME_LABEL, "plugin_type"], |[name, type_name]| {
        !present.clone().any(|it| *it.name == *name && it.registration.type_name() == type_name)
    });
}
