//! Replaces the pipeline when its file changes, and on SIGHUP.

mod reporting;

use std::future;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::sleep;
use warmlane_director::Director;
use warmlane_plugin::runtime::{Listing, PLUGIN_NAME_LABEL, Pipeline};
use warmlane_plugin::{FileChanges, Host};

pub(crate) use self::reporting::Reporter;
use crate::discovery::Endpoints;
use crate::profile::{Defaults, Origin, Profile};

/// How long a new profile's discovery may take to report.
const DISCOVERY_LIMIT: Duration = Duration::from_secs(10);

/// How long a file must be unchanged before it is read, since a half-written profile may be valid.
const SETTLING: Duration = Duration::from_millis(300);

/// The pause before a profile whose discovery failed is tried again.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// What asks for a reload. It is set up before the profile is first read, so that no change is missed.
pub(crate) struct Triggers {
    hangup: Signal,
    changes: Option<FileChanges>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trigger {
    Hangup,
    FileChanged,
    PauseOver,
}

impl Triggers {
    pub(crate) fn listen(origin: &Origin, host: &Host) -> anyhow::Result<Self> {
        let watch = |path| {
            let changes = host.watch_file(path);
            changes
                .inspect_err(|error| tracing::warn!(%error, "only SIGHUP will reload the profile"))
        };
        let hangup = signal(SignalKind::hangup()).context("cannot listen for signals")?;
        Ok(Self { hangup, changes: origin.file().and_then(|path| watch(path).ok()) })
    }

    async fn next(&mut self, pause: Option<Duration>) -> Trigger {
        let changed = async { self.changes.as_mut()?.changed().await.then_some(()) };
        tokio::select! {
            Some(()) = self.hangup.recv() => Trigger::Hangup,
            Some(()) = changed => Trigger::FileChanged,
            () = sleep(pause.unwrap_or_default()), if pause.is_some() => Trigger::PauseOver,
            else => future::pending().await,
        }
    }
}

/// All that a reload needs.
pub(crate) struct Reloader {
    pub(crate) host: Host,
    pub(crate) origin: Origin,
    pub(crate) defaults: Defaults,
    pub(crate) director: Director,
    pub(crate) endpoints: Endpoints,
    /// What was read last, unless loading it again could have another result.
    pub(crate) seen: Option<Profile>,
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
            };
            pause = None;
            if self.origin.file().is_none() {
                tracing::info!("there is nothing to reload, since the profile is not from a file");
                continue;
            }
            if trigger == Trigger::FileChanged {
                pause = Some(SETTLING);
                continue;
            }
            let profile = self.origin.read(&self.host).await;
            if trigger == Trigger::PauseOver
                && profile.as_ref().is_ok_and(|it| Some(it) == self.seen.as_ref())
            {
                continue;
            }
            self.seen = profile.as_ref().ok().cloned();
            let result = match profile.and_then(|profile| Ok((self.build(&profile)?, profile))) {
                Ok((pipeline, profile)) => {
                    self.install(pipeline).await.map(|()| profile.name).inspect_err(|_| {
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
    fn build(&self, profile: &Profile) -> anyhow::Result<Pipeline> {
        let inherited = self.director.pipeline().lasting.clone();
        Ok(profile.load(&self.defaults, &self.host, inherited)?.pipeline)
    }

    async fn install(&mut self, pipeline: Pipeline) -> anyhow::Result<()> {
        self.endpoints.adopt(&pipeline, Some(DISCOVERY_LIMIT)).await?;
        self.director.replace_pipeline(pipeline);
        Ok(())
    }

    /// Stops exporting the metrics of plugins that were removed, or were built only to be refused.
    fn forget_absent_plugins(&self) {
        let pipeline = self.director.pipeline();
        self.host.metrics().forget([PLUGIN_NAME_LABEL, "plugin_type"], |[name, type_name]| {
            let is_it =
                |it: &Listing| *it.name == *name && it.registration.type_name() == type_name;
            !pipeline.plugins.iter().any(is_it)
        });
    }
}
