//! A local copy of some objects, kept by listing and then watching.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::api::Api;
use crate::failure::{Failure, Trouble};
use crate::object::{Object, Page};

const PAGE_SIZE: u32 = 500;
/// A full list repairs whatever a watch has missed.
const RELIST_PERIOD: Duration = Duration::from_mins(5);
/// The server is asked to end each watch after this, so one that is silent for longer is dead.
const WATCH_SECONDS: u32 = 25;
const LONGEST_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// The longest pause before looking again for an optional resource that was refused.
const LONGEST_IDLE: Duration = Duration::from_secs(30);
/// How long an optional resource may keep the readers of its view waiting for a first answer.
const OPTIONAL_WAIT: Duration = Duration::from_secs(10);
/// How long a listed resource must be absent. A proxy may say 404 while the API server restarts.
const LASTING_ABSENCE: Duration = Duration::from_secs(10);
/// How long a reader of views waits for the rest of a burst of changes.
pub(crate) const BURST: Duration = Duration::from_millis(20);

pub(crate) struct Mirror<T, Read> {
    api: Api,
    scope: Scope,
    need: Need,
    read: Read,
    view: watch::Sender<View<T>>,
}

/// Which objects the server is to send.
#[derive(Default)]
pub(crate) struct Scope {
    pub(crate) labels: Option<String>,
    pub(crate) fields: Option<String>,
}

/// Whether it is an error that a resource is absent or forbidden.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    Required,
    Optional,
}

/// What a mirror knows.
#[derive(PartialEq)]
pub(crate) enum View<T> {
    /// The API server has not answered yet.
    Pending,
    /// The resource is absent, every list has been refused, or it is optional and overdue.
    Refused,
    /// What is kept of each object, by name.
    Listed(BTreeMap<String, T>),
}

impl<T> View<T> {
    pub(crate) fn is_pending(&self) -> bool {
        matches!(self, Self::Pending)
    }

    pub(crate) fn listed(&self) -> Option<&BTreeMap<String, T>> {
        match self {
            Self::Listed(objects) => Some(objects),
            Self::Pending | Self::Refused => None,
        }
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = &T> {
        self.listed().into_iter().flat_map(BTreeMap::values)
    }
}

/// A spec or a status.
pub(crate) trait Part: Clone + Default + DeserializeOwned {}

impl<T: Clone + Default + DeserializeOwned> Part for T {}

/// What to keep of an object, if anything, or why it is malformed.
pub(crate) type Reading<T> = Result<Option<T>, Box<dyn std::error::Error>>;

impl<T: PartialEq, Read> Mirror<T, Read> {
    pub(crate) fn new(api: Api, scope: Scope, need: Need, read: Read) -> Self {
        Self { api, scope, need, read, view: watch::Sender::new(View::Pending) }
    }

    pub(crate) fn view(&self) -> watch::Receiver<View<T>> {
        self.view.subscribe()
    }

    pub(crate) async fn run<Spec: Part, Status: Part>(&self) -> Infallible
    where
        Read: Fn(Object<Spec, Status>) -> Reading<T>,
    {
        tokio::join!(self.follow(), self.limit_first_wait()).0
    }

    async fn follow<Spec: Part, Status: Part>(&self) -> Infallible
    where
        Read: Fn(Object<Spec, Status>) -> Reading<T>,
    {
        let mut trouble = Trouble::default();
        let mut pause = SHORTEST_PAUSE;
        let mut absent_since = None;
        loop {
            let on_watching = || {
                pause = SHORTEST_PAUSE;
                if trouble.ends() {
                    tracing::info!("now following {}", self.api);
                }
            };
            let round = async {
                let version = self.list().await?;
                absent_since = None;
                self.watch(version, on_watching).await
            };
            let Err(failure) = round.await else { continue };
            if trouble.is_news(&failure) {
                self.log(&failure);
            }
            let is_refusal = !matches!(failure, Failure::Away(_) | Failure::Expired);
            let is_absent = matches!(failure, Failure::Absent(_));
            absent_since = is_absent.then(|| absent_since.unwrap_or_else(Instant::now));
            // An API server that is starting forbids everything, so only absence undoes a list.
            let is_gone = absent_since.is_some_and(|since| since.elapsed() >= LASTING_ABSENCE);
            if is_gone || (is_refusal && self.view.borrow().is_pending()) {
                self.show(View::Refused);
            }
            let is_in_doubt = is_absent && self.view.borrow().listed().is_some();
            let can_idle = is_refusal && !is_in_doubt && self.need == Need::Optional;
            pause = (pause * 2).min(if can_idle { LONGEST_IDLE } else { LONGEST_PAUSE });
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    async fn limit_first_wait(&self) {
        sleep(OPTIONAL_WAIT).await;
        if self.need == Need::Optional && self.view.borrow().is_pending() {
            tracing::warn!("going on without {} until they can be listed", self.api);
            self.show(View::Refused);
        }
    }

    /// Applies the changes after `version`, and returns when the next full list is due.
    async fn watch<Spec: Part, Status: Part>(
        &self,
        mut version: String,
        mut on_watching: impl FnMut(),
    ) -> Result<(), Failure>
    where
        Read: Fn(Object<Spec, Status>) -> Reading<T>,
    {
        let relist_at = Instant::now() + RELIST_PERIOD;
        let query = WatchParams {
            label_selector: self.scope.labels.clone(),
            field_selector: self.scope.fields.clone(),
            timeout: Some(WATCH_SECONDS),
            ..WatchParams::default()
        };
        let silent = |_| Failure::Away(format!("a watch was silent for {LONGEST_SILENCE:?}"));
        while Instant::now() < relist_at {
            let earliest_next = Instant::now() + SHORTEST_PAUSE;
            let mut events = pin!(self.api.watch(&query, &version).await?);
            on_watching();
            while let Some(event) = timeout(LONGEST_SILENCE, events.next()).await.map_err(silent)? {
                version = self.apply(event?)?;
            }
            sleep_until(earliest_next).await;
        }
        Ok(())
    }

    /// Replaces the view once every page is in, and returns the list's version.
    async fn list<Spec: Part, Status: Part>(&self) -> Result<String, Failure>
    where
        Read: Fn(Object<Spec, Status>) -> Reading<T>,
    {
        let mut query = ListParams::default().limit(PAGE_SIZE);
        query.label_selector.clone_from(&self.scope.labels);
        query.field_selector.clone_from(&self.scope.fields);
        let mut objects = BTreeMap::new();
        loop {
            let Page::<Object<Spec, Status>> { metadata, items } = self.api.list(&query).await?;
            let named =
                |object: Object<_, _>| Some((object.metadata.name.clone(), self.keep(object)?));
            objects.extend(items.into_iter().filter_map(named));
            if metadata.next.is_empty() {
                self.show(View::Listed(objects));
                return Ok(metadata.resource_version);
            }
            query.continue_token = Some(metadata.next);
        }
    }

    /// Returns the version that `event` leads to.
    fn apply<Spec, Status>(
        &self,
        event: WatchEvent<Object<Spec, Status>>,
    ) -> Result<String, Failure>
    where
        Read: Fn(Object<Spec, Status>) -> Reading<T>,
    {
        let (name, version, kept) = match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                let metadata = &object.metadata;
                (metadata.name.clone(), metadata.resource_version.clone(), self.keep(object))
            }
            WatchEvent::Deleted(Object { metadata, .. }) => {
                (metadata.name, metadata.resource_version, None)
            }
            WatchEvent::Bookmark(bookmark) => return Ok(bookmark.metadata.resource_version),
            WatchEvent::Error(_) => return Err(Failure::Expired),
        };
        self.view.send_if_modified(|view| match (view, kept) {
            (View::Listed(objects), None) => objects.remove(&name).is_some(),
            (View::Listed(objects), Some(kept)) if objects.get(&name) != Some(&kept) => {
                objects.insert(name, kept);
                true
            }
            _ => false,
        });
        Ok(version)
    }

    fn keep<Spec, Status>(&self, object: Object<Spec, Status>) -> Option<T>
    where
        Read: Fn(Object<Spec, Status>) -> Reading<T>,
    {
        if object.metadata.deletion_timestamp.is_some() {
            return None;
        }
        let name = object.metadata.name.clone();
        (self.read)(object).unwrap_or_else(|error| {
            tracing::warn!("skipping {name} among {}: {error}", self.api);
            None
        })
    }

    fn show(&self, new: View<T>) {
        if *self.view.borrow() != new {
            self.view.send_replace(new);
        }
    }

    fn log(&self, failure: &Failure) {
        match (failure, self.need) {
            (Failure::Expired, _) => tracing::debug!("listing {} again: {failure}", self.api),
            (Failure::Away(_), _) => {
                tracing::warn!("keeping what is known of {}: {failure}", self.api);
            }
            (Failure::Absent(_), Need::Optional) => tracing::info!("optional: {failure}"),
            (Failure::Forbidden { .. }, Need::Optional) => tracing::warn!("optional: {failure}"),
            (Failure::Absent(_) | Failure::Forbidden { .. }, _) => tracing::error!("{failure}"),
            _ => tracing::error!("cannot follow {}: {failure}", self.api),
        }
    }
}

#[cfg(test)]
mod tests;
