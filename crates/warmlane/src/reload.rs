//! Replaces the pipeline when its file changes, and on SIGHUP.

use std::future;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use warmlane_director::Director;
use warmlane_plugin::runtime::PLUGIN_NAME_LABEL;
use warmlane_plugin::{Counter, FileChanges, Gauge, Host};
use warmlane_recorder::Recording;

use crate::discovery::Endpoints;
use crate::profile::{Origin, Profile, recorded};

/// How long a new profile's discovery may take to report.
const DISCOVERY_LIMIT: Duration = Duration::from_secs(10);

/// Which profile is in use, and whether a later one was refused.
#[derive(Clone, Debug)]
pub(crate) struct ProfileStatus {
    pub(crate) name: String,
    pub(crate) loaded_at: SystemTime,
    pub(crate) error: Option<String>,
}

impl ProfileStatus {
    pub(crate) fn loaded(profile: &Profile) -> Self {
        Self { name: profile.name.clone(), loaded_at: SystemTime::now(), error: None }
    }
}

/// What asks for a reload. It is set up before the profile is first read, so that no change is missed.
pub(crate) struct Triggers {
    hangup: Signal,
    changes: Option<FileChanges>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trigger {
    Hangup,
    FileChanged,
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

    async fn next(&mut self) -> Trigger {
        let changed = async { self.changes.as_mut()?.changed().await.then_some(()) };
        tokio::select! {
            Some(()) = self.hangup.recv() => Trigger::Hangup,
            Some(()) = changed => Trigger::FileChanged,
            else => future::pending().await,
        }
    }
}

/// All that a reload needs.
pub(crate) struct Reloader {
    pub(crate) host: Host,
    pub(crate) origin: Origin,
    pub(crate) director: Director,
    pub(crate) endpoints: Endpoints,
    pub(crate) recording: Option<Recording>,
    /// What was read last, whether or not it loaded.
    pub(crate) seen: Option<Profile>,
    pub(crate) status: watch::Sender<ProfileStatus>,
}

impl Reloader {
    pub(crate) async fn run(mut self, mut triggers: Triggers) {
        let metrics = Metrics::new(&self.host);
        loop {
            let trigger = triggers.next().await;
            if self.origin.file().is_none() {
                tracing::info!("there is nothing to reload, since the profile is not from a file");
                continue;
            }
            let profile = self.origin.read(&self.host).await;
            if trigger == Trigger::FileChanged && profile.as_ref().ok() == self.seen.as_ref() {
                continue;
            }
            self.seen = profile.as_ref().ok().cloned();
            let result = async { self.load(profile?).await }.await;
            self.forget_absent_plugins();
            metrics.is_current.set(result.is_ok().into());
            match result {
                Ok(()) => {
                    metrics.successes.increment();
                    tracing::info!("profile reloaded");
                }
                Err(error) => {
                    self.status.send_modify(|status| status.error = Some(format!("{error:#}")));
                    metrics.failures.increment();
                    tracing::error!(
                        "the profile was not reloaded, and the old one stays: {error:#}"
                    );
                }
            }
        }
    }

    /// An empty file is refused here, unlike at start: it is most likely being written.
    async fn load(&mut self, profile: Profile) -> anyhow::Result<()> {
        let inherited = self.director.pipeline().lasting.clone();
        let pipeline = recorded(profile.load(&self.host, inherited)?, self.recording.as_ref());
        let adopted = self.host.timeout(DISCOVERY_LIMIT, self.endpoints.adopt(&pipeline)).await;
        adopted.map_err(|timed_out| anyhow!("its discovery gave {timed_out}"))??;
        self.director.replace_pipeline(pipeline);
        self.status.send_replace(ProfileStatus::loaded(&profile));
        Ok(())
    }

    /// Stops exporting the metrics of plugins that were removed, or were built only to be refused.
    fn forget_absent_plugins(&self) {
        let pipeline = self.director.pipeline();
        let is_absent = |name: &str| pipeline.plugins.iter().all(|plugin| *plugin.name != *name);
        self.host.metrics().forget(PLUGIN_NAME_LABEL, is_absent);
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
