use kube::{Client, Config};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use warmlane_plugin::Endpoint;
use warmlane_plugin::runtime::Policies;

use crate::api::Namespace;
use crate::discovery::{Membership, PodDiscovery};
use crate::failure::with_causes;
use crate::lease::{Candidate, LeaseSettings};
use crate::policies::{self, PoolRef};
use crate::review::Reviewer;
use crate::watch_limits::with_watch_limits;

/// One namespace of a cluster.
#[derive(Clone)]
pub struct Cluster(Namespace);

impl Cluster {
    /// Takes its credentials from a kubeconfig, or else from the pod's service account. It calls no API.
    pub async fn connect(namespace: &str) -> Result<Self, Error> {
        let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        if namespace.is_empty() || !namespace.bytes().all(is_allowed) {
            return Err(Error::Namespace(namespace.to_owned()));
        }
        let mut config =
            Config::infer().await.map_err(|error| Error::NoCluster(error.to_string()))?;
        // Each caller retries at its own pace, and the client's back-off would outlast a lease.
        config.default_retry = false;
        let client =
            Client::try_from(config).map_err(|error| Error::Credentials(with_causes(&error)))?;
        Ok(Self(Namespace { client: with_watch_limits(client), name: namespace.into() }))
    }

    /// Calls `on_change` with the endpoints of `membership`, and again whenever they change.
    ///
    /// The first call waits until they are known. They stay known while the API server is away, and
    /// are `None` while the pool is deleted. The future never ends.
    pub fn follow_pods<F: Fn(Option<Vec<Endpoint>>) + Send + Sync + 'static>(
        &self,
        membership: Membership,
        on_change: F,
    ) -> impl Future<Output = ()> + Send + 'static + use<F> {
        PodDiscovery { namespace: self.0.clone(), on_change }.run(membership)
    }

    /// Calls `on_change` with the pool's objectives and rewrites, and again whenever they change.
    ///
    /// The first call waits until each kind has been listed or refused, but for 10 s at most. The
    /// future never ends.
    pub fn follow_policies<F: Fn(Policies) + Send + Sync + 'static>(
        &self,
        pool_name: String,
        pool_group: String,
        on_change: F,
    ) -> impl Future<Output = ()> + Send + 'static + use<F> {
        policies::follow(self.0.clone(), PoolRef { name: pool_name, group: pool_group }, on_change)
    }

    /// Competes for the pool's lease and tells `is_leader`, until `stop`. It then releases the lease.
    ///
    /// A leader that cannot reach the API server leads on until it sees another holder. If it stepped
    /// down, an outage of the API server would leave no replica ready. The price is that a leader which
    /// alone is cut off shares the traffic with its successor, and that costs only cache hits.
    pub fn lead(
        &self,
        lease: LeaseSettings,
        is_leader: watch::Sender<bool>,
        stop: CancellationToken,
    ) -> impl Future<Output = ()> + Send + 'static + use<> {
        Candidate::new(&self.0, lease, is_leader).run(stop)
    }

    /// A checker of bearer tokens. Its clones share one cache.
    pub fn reviewer(&self) -> Reviewer {
        Reviewer::new(&self.0.client)
    }
}

/// Why a cluster cannot be used. Trying again does not help.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The namespace is malformed.
    #[error("{0:?} is not a namespace, which has only lower-case letters, digits and dashes")]
    Namespace(String),
    /// There is neither a kubeconfig nor a service account.
    #[error(
        "found no Kubernetes cluster: set KUBECONFIG, or run in a pod that mounts its service \
         account's token ({0})"
    )]
    NoCluster(String),
    /// The certificates or the credentials are unusable.
    #[error("cannot use the credentials of KUBECONFIG or of the pod's service account: {0}")]
    Credentials(String),
}
