//! Tells the log, the status page and the metrics how reloads went.

use tokio::sync::watch;
use warmlane_admin::ProfileStatus;
use warmlane_metrics::metrics;
use warmlane_plugin::{Counter, Gauge, Host};

metrics! {
    /// Reloads of the profile, by `result`: `success` or `failure`. A file of endpoints or of API keys that is
    /// refused counts as a failure.
    RELOADS: Counter = "warmlane_profile_reloads_total", ["result"];
    /// 0 while an old profile, endpoints file or file of API keys is in use because the latest was refused, else 1.
    IS_CURRENT: Gauge = "warmlane_profile_current", [];
}

pub(crate) struct Reporter {
    status: watch::Sender<ProfileStatus>,
    profile_error: Option<String>,
    endpoints_error: Option<String>,
    keys_error: Option<String>,
    successes: Counter,
    failures: Counter,
    is_current: Gauge,
}

impl Reporter {
    pub(crate) fn new(host: &Host, status: watch::Sender<ProfileStatus>) -> Self {
        let [successes, failures] =
            ["success", "failure"].map(|result| host.metrics().series(&RELOADS, [result]));
        let is_current = host.metrics().series(&IS_CURRENT, []);
        is_current.set(1.0);
        Self {
            status,
            profile_error: None,
            endpoints_error: None,
            keys_error: None,
            successes,
            failures,
            is_current,
        }
    }

    /// `result` has the name of the profile that took effect.
    pub(super) fn profile_reloaded(&mut self, result: anyhow::Result<String>) {
        match result {
            Ok(name) => {
                // Its discovery has just reported, and its keys have been read.
                (self.profile_error, self.endpoints_error, self.keys_error) = (None, None, None);
                self.status.send_replace(ProfileStatus::loaded(&name));
                self.show_errors();
                self.successes.increment();
                tracing::info!("profile reloaded");
            }
            Err(error) => {
                self.profile_error = Some(format!("{error:#}"));
                self.show_errors();
                self.failures.increment();
                tracing::error!("the profile was not reloaded, and the old one stays: {error:#}");
            }
        }
    }

    pub(super) fn endpoints_reloaded(&mut self, result: Result<(), String>) {
        self.endpoints_error = result.err();
        self.show_errors();
        if let Some(error) = &self.endpoints_error {
            self.failures.increment();
            tracing::error!("the endpoints were not reloaded, and the old ones stay: {error}");
        } else {
            tracing::info!("endpoints reloaded");
        }
    }

    pub(super) fn keys_reloaded(&mut self, result: anyhow::Result<()>) {
        self.keys_error = result.err().map(|error| format!("{error:#}"));
        self.show_errors();
        if let Some(error) = &self.keys_error {
            self.failures.increment();
            tracing::error!("the API keys were not reloaded, and the old ones stay: {error}");
        }
    }

    fn show_errors(&self) {
        let errors = [&self.profile_error, &self.endpoints_error, &self.keys_error]
            .into_iter()
            .flatten()
            .cloned();
        let error = errors.reduce(|first, second| format!("{first}\n{second}"));
        self.is_current.set(error.is_none().into());
        self.status.send_modify(|status| status.error = error);
    }
}
