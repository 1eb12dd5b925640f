use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures_util::FutureExt;
use tokio::runtime::{self, Runtime};
use warmlane_admin::Journal;
use warmlane_director::{Director, DirectorSettings, Limits, LocalReply, Request, Trust};
use warmlane_plugin::{Endpoint, EndpointId, Headers, Host, Labels, Replicated};
use warmlane_pool::PoolSettings;
use warmlane_routes::{Catalog, CatalogSettings, Profiles, Routes};
use warmlane_telemetry::Metrics;
use {
    warmlane_cost as _, warmlane_failures as _, warmlane_load as _, warmlane_pickers as _,
    warmlane_prefix as _, warmlane_profiles as _, warmlane_scraping as _,
};

use crate::still_pods::StillPods;
use crate::workload::SHORT_METRICS_PAGE;

/// The name and the text of each profile that is measured.
pub const PROFILES: [(&str, &str); 2] = [
    ("default", include_str!("../configs/profiles/default.yaml")),
    ("upstream-default", include_str!("../configs/profiles/upstream-default.yaml")),
];

/// The real director and plugins over pods that have been scraped and then stand still.
#[derive(Debug)]
pub struct Rig {
    routes: Routes,
    runtime: Runtime,
}

impl Rig {
    /// A director that runs `profile` over this many `pods`.
    pub fn new(profile: &str, pods: u16) -> Result<Self> {
        Self::with_fleet(profile, pods, 1, SHORT_METRICS_PAGE)
    }

    /// The same over pods that serve so many `models` in turn, and all have this metrics `page`.
    pub fn with_fleet(profile: &str, pods: u16, models: u16, page: &'static str) -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_time().build()?;
        let routes = runtime.block_on(async {
            let host =
                Host::new(Arc::new(StillPods { system: warmlane_system::host(), models, page }));
            let catalog = Catalog::new(&host, CatalogSettings::default());
            let endpoint = |port: u16| {
                let id = EndpointId::new("bench", port.to_string());
                let of = |values: &[&str]| values[usize::from(port) % values.len()].to_owned();
                let labels = [
                    ("zone", of(&["a", "b", "c"])),
                    ("capacity", of(&["reserved", "spot"])),
                    ("track", of(&["canary", "stable", "stable", "stable", "stable"])),
                ];
                let labels = Labels::from(labels.map(|(key, value)| (key.to_owned(), value)));
                Endpoint::new(id, ([127, 0, 0, 1], port).into(), labels)
            };
            catalog.set_endpoints(0, (1..=pods).map(endpoint).collect());
            catalog.asked().await;

            let (text, main_host) = (profile.as_bytes().to_vec(), host.child());
            let pipeline = warmlane_config::load("profile", &text, &main_host)?.pipeline;
            let profiles = Profiles {
                main: Arc::new(move |host, _| {
                    Ok(warmlane_config::load("profile", &text, host)?.pipeline)
                }),
                by_model: BTreeMap::new(),
            };
            let journal = Arc::new(Journal::new(&host));
            let metrics = Arc::new(Metrics::new(host.metrics()));
            let settings = DirectorSettings {
                observers: vec![journal, metrics],
                limits: Limits {
                    max_streams: 50_000,
                    max_buffered_bytes: 4 << 30,
                    ..Limits::default()
                },
                ..DirectorSettings::default()
            };
            let pools = vec![PoolSettings::default()];
            let routes =
                Routes::start(&host, (catalog, pools), (profiles, (main_host, pipeline)), settings);
            while routes.director().members().iter().any(|it| it.candidate(0).waiting().is_none()) {
                host.sleep(Duration::from_millis(1)).await;
            }
            anyhow::Ok(routes)
        })?;
        Ok(Self { routes, runtime })
    }

    /// Its director.
    pub fn director(&self) -> &Director {
        self.routes.director()
    }

    /// Takes a chat request from its headers to its dispatch, on the pod `only` if that is given.
    ///
    /// It is never held, since the pods' metrics stand still.
    pub fn route(&self, body: Bytes, only: Option<u16>) -> Result<Request> {
        let mut request = self.begin(body)?;
        request.forbid_hold();
        if let Some(port) = only {
            request.restrict_to([format!("127.0.0.1:{port}").as_str()].into_iter().collect());
        }
        request
            .dispatch()
            .now_or_never()
            .context("a producer waited")?
            .map_err(|it| refused(&it))?;
        Ok(request)
    }

    /// A chat request whose whole `body` has come.
    pub fn begin(&self, body: Bytes) -> Result<Request> {
        let headers =
            Headers::from_iter([("content-type", "application/json"), ("x-request-id", "bench")]);
        let mut request =
            self.director().begin("/v1/chat/completions".to_owned(), headers, Trust::Trusted);
        request.push(body).map_err(|it| refused(&it))?;
        Ok(request)
    }

    /// Runs `work`, and meanwhile the director's own tasks and scrapes.
    pub fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    /// The state that it would share with other replicas.
    pub fn replicated(&self) -> Vec<Arc<dyn Replicated>> {
        self.director()
            .main_route()
            .plugins()
            .replicated
            .iter()
            .map(|it| it.plugin.clone())
            .collect()
    }

    /// Shows `request` the headers of a stream.
    pub fn open_stream(request: &mut Request) {
        request.on_headers(200, Headers::from_iter([("content-type", "text/event-stream")]), None);
    }

    /// Streams `events` to `request`, and ends it.
    pub fn answer(mut request: Request, events: &[Bytes]) {
        Self::open_stream(&mut request);
        for (number, event) in (1..).zip(events) {
            request.on_chunk(event, number == events.len());
        }
    }
}

fn refused(refusal: &LocalReply) -> anyhow::Error {
    anyhow!("refused: {}", String::from_utf8_lossy(&refusal.body))
}
