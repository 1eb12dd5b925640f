use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use warmlane_plugin::runtime::{DataLayer, Source};
use warmlane_plugin::{EndpointWatcher, Host};

use crate::Members;

/// How a [`Pool`](crate::Pool) is named and scraped.
#[derive(Clone, Debug)]
pub struct PoolSettings {
    /// The `name` label of the pool's metrics.
    pub name: String,
    /// The time between scrapes of a busy endpoint.
    pub scrape_interval: Duration,
    /// How long scrapes may fail before an endpoint's gauges count as unknown.
    pub staleness_threshold: Duration,
}

impl Default for PoolSettings {
    fn default() -> Self {
        Self {
            name: "epp".to_owned(),
            scrape_interval: Duration::from_millis(50),
            staleness_threshold: Duration::from_secs(2),
        }
    }
}

/// What a pool shares with its scrapers.
#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) host: Host,
    pub(crate) settings: PoolSettings,
    pub(crate) plugins: ArcSwap<DataLayer>,
    pub(crate) members: Arc<ArcSwap<Members>>,
}

impl Context {
    pub(crate) fn notify_watchers(
        &self,
        hook: &'static str,
        notify: impl Fn(&dyn EndpointWatcher),
    ) {
        for watcher in &self.plugins.load().watchers {
            watcher.call(&self.host, hook, |watcher| notify(watcher));
        }
    }

    /// The data source at `position`, unless a reload has left fewer.
    pub(crate) fn source(&self, position: usize) -> Option<Source> {
        self.plugins.load().sources.get(position).cloned()
    }
}
