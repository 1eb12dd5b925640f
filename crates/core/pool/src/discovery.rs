use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future;
use tokio::sync::{Mutex, oneshot, watch};
use warmlane_plugin::runtime::{Named, Task, catch_panic};
use warmlane_plugin::{Discovery, EndpointSink, Error, Host};
use warmlane_types::{Endpoint, EndpointSpec};

/// How often host names are looked up again, and how long a look-up may take.
const RESOLVE_INTERVAL: Duration = Duration::from_secs(5);

/// Runs a discovery plugin and hands on its lists. It resolves host names, since Envoy
/// takes only addresses.
#[derive(Debug)]
pub struct DiscoveryRunner {
    resolver: Arc<Resolver>,
    /// The discovery in use, and the task that applies what it reports.
    tasks: Option<[Task; 2]>,
    /// The error in the latest list of the discovery in use, if it was refused.
    error: Option<watch::Receiver<Option<String>>>,
}

struct Resolver {
    host: Host,
    on_list: Box<dyn Fn(Vec<Endpoint>) + Send + Sync>,
    state: Mutex<State>,
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resolver").field("state", &self.state).finish_non_exhaustive()
    }
}

#[derive(Debug, Default)]
struct State {
    /// The latest report of the discovery in use.
    report: Option<watch::Receiver<Vec<EndpointSpec>>>,
    /// The address in use for each host name; `None` if it has never resolved.
    addresses: BTreeMap<String, Option<IpAddr>>,
}

impl DiscoveryRunner {
    /// A runner that gives each list to `on_list`, with no discovery yet.
    pub fn new(host: &Host, on_list: impl Fn(Vec<Endpoint>) + Send + Sync + 'static) -> Self {
        let (host, on_list) = (host.clone(), Box::new(on_list));
        let resolver = Arc::new(Resolver { host, on_list, state: Mutex::default() });
        Self { resolver, tasks: None, error: None }
    }

    /// Waits until the discovery refuses a list (`Err`), or accepts one after a refusal (`Ok`).
    pub async fn next_list_result(&mut self) -> Result<(), String> {
        if let Some(error) = &mut self.error
            && error.changed().await.is_ok()
        {
            return error.borrow_and_update().clone().map_or(Ok(()), Err);
        }
        future::pending().await
    }

    /// Starts `discovery`, and returns once its first list has been handed on.
    ///
    /// The previous discovery keeps running until then, and stays if this one fails or times out.
    pub async fn follow(
        &mut self,
        discovery: Named<dyn Discovery>,
        timeout: Option<Duration>,
    ) -> Result<(), Error> {
        let host = self.resolver.host.clone();
        let (sender, mut report) = watch::channel(Vec::new());
        let (error_sender, list_error) = watch::channel(None);
        let sink = EndpointSink::with_errors(move |list| match list {
            Ok(endpoints) => {
                sender.send_replace(endpoints);
                error_sender.send_if_modified(|error| error.take().is_some());
            }
            Err(error) => drop(error_sender.send_replace(Some(error.to_string()))),
        });
        let (failure, mut failed) = oneshot::channel();
        let task_host = host.clone();
        let run = Task::spawn(&host, async move {
            let result = catch_panic(async { discovery.plugin.run(sink).await }).await;
            // After the first list nobody receives the error, so it is logged here.
            if let Some(Err(error)) = result.err().map(|error| failure.send(error)) {
                discovery.report(&task_host, "run", &error);
            }
        });
        let ended = tokio::select! {
            biased;
            Ok(()) = report.changed() => None,
            error = &mut failed => error.ok().or_else(|| {
                // It may have reported and ended since the first branch was polled.
                let has_reported = report.borrow_and_update().has_changed();
                (!has_reported).then(|| "it ended without a report".into())
            }),
            () = host.sleep(timeout.unwrap_or_default()), if timeout.is_some() => {
                Some("it took too long to report".into())
            }
        };
        failed.close();
        if let Some(error) = ended.or_else(|| failed.try_recv().ok()) {
            return Err(error);
        }

        self.error = Some(list_error);
        self.resolver.state.lock().await.report = Some(report.clone());
        self.tasks = Some([run, Task::spawn(&host, self.resolver.clone().keep_applied(report))]);
        self.resolver.apply().await;
        Ok(())
    }
}

impl Resolver {
    async fn keep_applied(self: Arc<Self>, mut report: watch::Receiver<Vec<EndpointSpec>>) {
        let host = &self.host;
        loop {
            let changed = async {
                if report.changed().await.is_err() {
                    future::pending::<()>().await;
                }
            };
            let has_changed = host.timeout(RESOLVE_INTERVAL, changed).await.is_ok();
            if has_changed || !self.state.lock().await.addresses.is_empty() {
                self.apply().await;
            }
        }
    }

    async fn apply(&self) {
        let mut state = self.state.lock().await;
        let Some(specs) = state.report.as_ref().map(|report| report.borrow().clone()) else {
            return;
        };
        let known = &state.addresses;
        let names =
            specs.iter().map(|spec| &spec.host).filter(|host| host.parse::<IpAddr>().is_err());
        let look_ups = names.map(|name| async {
            (name.clone(), self.resolve(name, known.get(name.as_str())).await)
        });
        state.addresses = future::join_all(look_ups).await.into_iter().collect();

        let endpoints = specs.iter().filter_map(|spec| {
            let address = spec.host.parse().ok().or_else(|| *state.addresses.get(&spec.host)?)?;
            Some(Endpoint::new(
                spec.id.clone(),
                SocketAddr::new(address, spec.port),
                spec.labels.clone(),
            ))
        });
        (self.on_list)(endpoints.collect());
    }

    async fn resolve(&self, name: &str, before: Option<&Option<IpAddr>>) -> Option<IpAddr> {
        let (host, current) = (&self.host, before.copied().flatten());
        match host
            .timeout(RESOLVE_INTERVAL, host.resolve(name))
            .await
            .map_err(io::Error::other)
            .flatten()
        {
            Ok(addresses) if current.is_some_and(|address| addresses.contains(&address)) => current,
            // Engines listen on IPv4 unless told otherwise, and IPv4 sorts first.
            Ok(addresses) => addresses.into_iter().min(),
            Err(error) => {
                if before.is_none() {
                    tracing::warn!(name, %error, "cannot resolve an endpoint; it joins the pool once it resolves");
                }
                current
            }
        }
    }
}
