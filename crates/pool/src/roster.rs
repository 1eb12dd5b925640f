use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use async_trait::async_trait;
use futures_util::future;
use tokio::sync::Mutex;
use warmlane_plugin::EndpointSink;
use warmlane_types::{Endpoint, EndpointSpec};

use crate::Pool;

/// How often host names are looked up again, and how long a look-up may take.
const RESOLVE_INTERVAL: Duration = Duration::from_secs(5);

/// Turns what discovery reports into endpoints with addresses, since Envoy takes no host name.
pub(crate) struct Roster {
    pool: Pool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    specs: Vec<EndpointSpec>,
    /// The address in use for each host name; `None` if it has never resolved.
    addresses: BTreeMap<String, Option<IpAddr>>,
}

impl Roster {
    pub(crate) fn start(pool: Pool) -> Arc<Self> {
        let roster = Arc::new(Self { pool, state: Mutex::default() });
        roster.pool.host().spawn(roster.clone().keep_resolved());
        roster
    }

    async fn keep_resolved(self: Arc<Self>) {
        loop {
            self.pool.host().sleep(RESOLVE_INTERVAL).await;
            let mut state = self.state.lock().await;
            if !state.addresses.is_empty() {
                self.apply(&mut state).await;
            }
        }
    }

    async fn apply(&self, state: &mut State) {
        let known = mem::take(&mut state.addresses);
        let names = state
            .specs
            .iter()
            .map(|spec| &spec.host)
            .filter(|host| host.parse::<IpAddr>().is_err());
        let look_ups = names.map(|name| async {
            (name.clone(), self.resolve(name, known.get(name.as_str())).await)
        });
        state.addresses = future::join_all(look_ups).await.into_iter().collect();

        self.pool.set_endpoints(state.specs.iter().filter_map(|spec| {
            let address = spec.host.parse().ok().or_else(|| *state.addresses.get(&spec.host)?)?;
            Some(Endpoint::new(
                spec.id.clone(),
                SocketAddr::new(address, spec.port),
                spec.labels.clone(),
            ))
        }));
    }

    async fn resolve(&self, name: &str, before: Option<&Option<IpAddr>>) -> Option<IpAddr> {
        let (host, current) = (self.pool.host(), before.copied().flatten());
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

#[async_trait]
impl EndpointSink for Roster {
    async fn replace(&self, endpoints: Vec<EndpointSpec>) {
        let mut state = self.state.lock().await;
        state.specs = endpoints;
        self.apply(&mut state).await;
    }
}
