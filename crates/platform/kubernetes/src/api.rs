//! Calls to the API server, each with a time limit and a failure that names what was asked.

use std::fmt::{self, Debug};
use std::sync::Arc;
use std::time::Duration;

use kube::api::{ApiResource, GroupVersionKind, Object, PostParams};
use kube::core::NamespaceResourceScope;
use kube::{Client, Resource};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use crate::failure::{Failure, with_causes};

pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(15);

/// An object of a CRD. Its spec is read afterwards, so that a malformed one does not fail its list.
pub(crate) type Custom = Object<Option<serde_json::Value>, IgnoredAny>;

/// A resource's group, which is empty for the core group, its version and its plural.
pub(crate) type ResourcePath = [&'static str; 3];

/// One namespace of a cluster.
#[derive(Clone)]
pub(crate) struct Namespace {
    pub(crate) client: Client,
    pub(crate) name: Arc<str>,
}

impl Namespace {
    pub(crate) fn api<K>(&self) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        Api::new(kube::Api::namespaced(self.client.clone(), &self.name), &())
    }

    /// The objects at `path`, of which only the fields of `Spec` and `Status` are parsed.
    pub(crate) fn objects<Spec: Clone, Status: Clone>(
        &self,
        [group, version, plural]: ResourcePath,
    ) -> Api<Object<Spec, Status>> {
        // A request's path does not have the kind.
        let kind = GroupVersionKind::gvk(group, version, "");
        let resource = ApiResource::from_gvk_with_plural(&kind, plural);
        Api::new(kube::Api::namespaced_with(self.client.clone(), &self.name, &resource), &resource)
    }
}

/// The objects of one resource.
pub(crate) struct Api<K> {
    pub(crate) inner: kube::Api<K>,
    pub(crate) resource: ApiResource,
    time_limit: Duration,
}

impl<K: Resource> Api<K> {
    pub(crate) fn new(inner: kube::Api<K>, resource: &K::DynamicType) -> Self {
        Self { inner, resource: ApiResource::erase::<K>(resource), time_limit: TIME_LIMIT }
    }

    pub(crate) fn with_time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    async fn call(
        &self,
        verb: &'static str,
        call: impl Future<Output = kube::Result<K>>,
    ) -> Result<K, Failure> {
        let result = tokio::time::timeout(self.time_limit, without_logs(call)).await;
        let result = result.map_err(|_| Failure::timed_out(self.time_limit))?;
        result.map_err(|error| self.failure(verb, error))
    }

    pub(crate) fn failure(&self, verb: &'static str, error: kube::Error) -> Failure {
        let status = match error {
            kube::Error::Api(status) => status,
            kube::Error::SerdeError(error) => {
                return Failure::Other(format!("malformed JSON: {error}"));
            }
            kube::Error::BuildRequest(error) => return Failure::Other(with_causes(&error)),
            error => return Failure::Unavailable(with_causes(&error)),
        };
        let ApiResource { group, version, plural, .. } = &self.resource;
        match status.code {
            401 => Failure::Other("the API server does not accept Warmlane's credentials".into()),
            403 => Failure::Forbidden { verb, objects: self.to_string() },
            404 => Failure::NotFound(format!("{plural}.{group} at {version}")),
            409 => Failure::Conflict,
            410 => Failure::Expired,
            code @ (429 | 500..=599) => Failure::Unavailable(format!("{code}: {}", status.message)),
            code => Failure::Other(format!("{verb} was answered with {code}: {}", status.message)),
        }
    }
}

impl<K: Resource + Clone + Debug + Serialize + DeserializeOwned> Api<K> {
    pub(crate) async fn get(&self, name: &str) -> Result<K, Failure> {
        self.call("get", self.inner.get(name)).await
    }

    pub(crate) async fn create(&self, object: &K) -> Result<K, Failure> {
        self.call("create", self.inner.create(&PostParams::default(), object)).await
    }

    pub(crate) async fn update(&self, name: &str, object: &K) -> Result<K, Failure> {
        self.call("update", self.inner.replace(name, &PostParams::default(), object)).await
    }
}

/// `kube` would log every failed attempt, and any body that it cannot read, a token's too.
pub(crate) fn without_logs<F: Future>(call: F) -> impl Future<Output = F::Output> {
    call.with_subscriber(Dispatch::none())
}

/// As a Role spells it.
impl<K: Resource> fmt::Display for Api<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ApiResource { group, plural, .. } = &self.resource;
        match group.as_str() {
            "" => write!(f, "{plural} of the core API group")?,
            group => write!(f, "{plural} of the API group {group}")?,
        }
        match self.inner.namespace() {
            Some(namespace) => write!(f, " in the namespace {namespace}"),
            None => write!(f, " at the cluster's scope"),
        }
    }
}
