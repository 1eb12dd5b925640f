//! Replaces the pipeline when its file changes, and on SIGHUP.

use std::future;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;
use warmlane_admin::ProfileStatus;
use warmlane_director::Director;
use warmlane_plugin::runtime::{Listing, PLUGIN_NAME_LABEL, Pipeline};
use warmlane_plugin::{Counter, FileChanges, Gauge, Host};
use warmlane_recorder::Recording;

use crate::discovery::Endpoints;
use crate::profile::{Defaults, Origin, Profile, recorded};

/// How long a new profile's discovery may take to report.
const DISCOVERY_LIMIT: Duration = Duration::from_secs(10);

/// How long a file must be left alone. Half of a profile may well be a valid one.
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
    pub(crate) recording: Option<Recording>,
    /// What was read last, unless loading it again could have another result.
    pub(crate) seen: Option<Profile>,
    pub(crate) status: watch::Sender<ProfileStatus>,
}

impl Reloader {
    pub(crate) async fn run(mut self, mut triggers: Triggers) {
        let metrics = Metrics::new(&self.host);
        let mut pause = None;
        loop {
            let trigger = triggers.next(pause.take()).await;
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
                    self.install(pipeline, &profile).await.inspect_err(|_| {
                        (self.seen, pause) = (None, Some(RETRY_PAUSE));
                    })
                }
                Err(error) => Err(error),
            };
            self.forget_absent_plugins();
            self.report(result, &metrics);
        }
    }

    /// An empty file is refused here, unlike at start: it is most likely being written.
    fn build(&self, profile: &Profile) -> anyhow::Result<Pipeline> {
        let inherited = self.director.pipeline().lasting.clone();
        Ok(recorded(profile.load(&self.defaults, &self.host, inherited)?, self.recording.as_ref()))
    }

    async fn install(&mut self, pipeline: Pipeline, profile: &Profile) -> anyhow::Result<()> {
        self.endpoints.adopt(&pipeline, Some(DISCOVERY_LIMIT)).await?;
        self.director.replace_pipeline(pipeline);
        self.status.send_replace(ProfileStatus::loaded(&profile.name));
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

    fn report(&self, result: anyhow::Result<()>, metrics: &Metrics) {
        metrics.is_current.set(result.is_ok().into());
        let Err(error) = result else {
            metrics.successes.increment();
            return tracing::info!("profile reloaded");
        };
        self.status.send_modify(|status| status.error = Some(format!("{error:#}")));
        metrics.failures.increment();
        tracing::error!("the profile was not reloaded, and the old one stays: {error:#}");
    }
}

struct Metrics {
    successes: Counter,
    failures: Counter,
    is_current: Gauge,
}

impl Metrics {
    fn new(host: &Host) -> Self {
        let [successes, failures] = ["success", "failure"].map(|result| {
            let help = "Attempts to reload the profile.";
            host.metrics().counter("warmlane_profile_reloads", help, &[("result", result)])
        });
        let help = "0 while an old profile is in use because the latest was refused.";
        let is_current = host.metrics().gauge("warmlane_profile_current", help, &[]);
        is_current.set(1.0);
        Self { successes, failures, is_current }
    }
}
