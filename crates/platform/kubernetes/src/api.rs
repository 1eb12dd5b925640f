//! Calls to the API server, each with a time limit and a failure that names what was asked.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use kube::Client;
use kube::api::{GetParams, ListParams, PostParams, WatchEvent, WatchParams};
use kube::core::Request;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use crate::failure::{Failure, with_causes};

const TIME_LIMIT: Duration = Duration::from_secs(15);

/// The objects of one resource.
#[derive(Clone)]
pub(crate) struct Api {
    client: Client,
    resource: Resource,
    namespace: Option<Arc<str>>,
    requests: Request,
    time_limit: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Resource {
    /// Empty for the core group.
    pub(crate) group: &'static str,
    pub(crate) version: &'static str,
    pub(crate) plural: &'static str,
}

impl Api {
    pub(crate) fn new(client: Client, resource: Resource, namespace: Option<Arc<str>>) -> Self {
        let Resource { group, version, plural } = resource;
        let root = if group.is_empty() { "api".to_owned() } else { format!("apis/{group}") };
        let scope = namespace.as_ref().map(|it| format!("namespaces/{it}/")).unwrap_or_default();
        let requests = Request::new(format!("/{root}/{version}/{scope}{plural}"));
        Self { client, resource, namespace, requests, time_limit: TIME_LIMIT }
    }

    pub(crate) fn with_time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T, Failure> {
        let request = self.requests.get(name, &GetParams::default())?;
        self.call("get", self.client.request(request)).await
    }

    pub(crate) async fn list<T: DeserializeOwned>(&self, query: &ListParams) -> Result<T, Failure> {
        self.call("list", self.client.request(self.requests.list(query)?)).await
    }

    pub(crate) async fn create<T>(&self, object: &T) -> Result<T, Failure>
    where
        T: Serialize + DeserializeOwned,
    {
        let request = self.requests.create(&PostParams::default(), serde_json::to_vec(object)?)?;
        self.call("create", self.client.request(request)).await
    }

    pub(crate) async fn update<T>(&self, name: &str, object: &T) -> Result<T, Failure>
    where
        T: Serialize + DeserializeOwned,
    {
        let body = serde_json::to_vec(object)?;
        let request = self.requests.replace(name, &PostParams::default(), body)?;
        self.call("update", self.client.request(request)).await
    }

    /// The changes after `version`.
    pub(crate) async fn watch<T: Clone + DeserializeOwned>(
        &self,
        query: &WatchParams,
        version: &str,
    ) -> Result<impl Stream<Item = Result<WatchEvent<T>, Failure>> + use<'_, T>, Failure> {
        let request = self.requests.watch(query, version)?;
        let mut events = Box::pin(self.call("watch", self.client.request_events(request)).await?);
        let events = stream::poll_fn(move |context| {
            tracing::dispatcher::with_default(&Dispatch::none(), || events.poll_next_unpin(context))
        });
        Ok(events.map(|event| event.map_err(|error| self.failure("watch", error))))
    }

    async fn call<T>(
        &self,
        verb: &'static str,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Failure> {
        // The client would log every failed attempt, and any body that it cannot read, a token's too.
        match tokio::time::timeout(self.time_limit, call.with_subscriber(Dispatch::none())).await {
            Ok(result) => result.map_err(|error| self.failure(verb, error)),
            Err(_) => Err(Failure::Away(format!("no answer in {:?}", self.time_limit))),
        }
    }

    fn failure(&self, verb: &'static str, error: kube::Error) -> Failure {
        let status = match error {
            kube::Error::Api(status) => status,
            kube::Error::SerdeError(error) => return error.into(),
            error => return Failure::Away(with_causes(&error)),
        };
        match status.code {
            401 => Failure::Other("the API server does not accept Warmlane's credentials".into()),
            403 => Failure::Forbidden { verb, objects: self.to_string() },
            404 => Failure::Absent(self.resource),
            409 => Failure::Conflict,
            410 => Failure::Expired,
            code @ (429 | 500..=599) => Failure::Away(format!("{code}: {}", status.message)),
            code => Failure::Other(format!("{verb} was answered with {code}: {}", status.message)),
        }
    }
}

/// As a Role spells it.
impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.resource {
            Resource { group: "", plural, .. } => write!(f, "{plural} of the core API group")?,
            Resource { group, plural, .. } => write!(f, "{plural} of the API group {group}")?,
        }
        match &self.namespace {
            Some(namespace) => write!(f, " in the namespace {namespace}"),
            None => write!(f, " at the cluster's scope"),
        }
    }
}
