//! Runs `kube`'s watcher into a reflector's store, and decides what its failures mean for readers.

use std::convert::Infallible;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use kube::api::{Object, ObjectMeta};
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::{self, Config, Event, watcher};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::api::{Api, TIME_LIMIT, without_logs};
use crate::failure::{Failure, RecentFailures};
use crate::watch_limits::WATCH_SECONDS;

/// A page is held in memory with each object's whole metadata.
const PAGE_SIZE: u32 = 100;
/// A full list repairs whatever a watch has missed.
const RELIST_PERIOD: Duration = Duration::from_mins(5);
/// The watcher does not say when a watch is accepted, so one counts as working if it lasts this long.
const RECOVERY_TIME: Duration = Duration::from_secs(5);
const MIN_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// The longest backoff for an optional resource that is forbidden or not installed.
const MAX_OPTIONAL_BACKOFF: Duration = Duration::from_secs(30);
/// How long an optional resource may keep the readers of its view waiting for a first answer.
const OPTIONAL_WAIT: Duration = Duration::from_secs(10);
/// How long a listed resource must give 404 to count as gone. A proxy may say 404 while the API server
/// restarts.
const NOT_FOUND_GRACE: Duration = Duration::from_secs(10);
/// How long a reader of views waits for the rest of a burst of changes.
pub(crate) const BURST: Duration = Duration::from_millis(20);

/// Follows objects of type `K`, and keeps the `T` that `read` makes of each.
pub(crate) struct Watcher<K, T: Clone + 'static, Read> {
    api: Api<K>,
    config: Config,
    need: Need,
    read: Read,
    view: watch::Sender<View<T>>,
}

/// Whether it is an error that a resource is not installed or forbidden.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    Required,
    Optional,
}

/// What a watcher knows.
pub(crate) enum View<T: Clone + 'static> {
    /// The API server has not answered yet.
    Pending,
    /// The resource is not installed, every list has been refused, or it is optional and overdue.
    Refused,
    /// A full list has come.
    Listed(Store<Entry<T>>),
}

/// An object's name, and what is kept of it, if anything.
type Entry<T> = Object<Option<T>, ()>;

/// What to keep of an object, if anything, or why it is malformed.
pub(crate) type Reading<T> = Result<Option<T>, Box<dyn std::error::Error>>;

impl<T: Clone> View<T> {
    pub(crate) fn is_pending(&self) -> bool {
        matches!(self, Self::Pending)
    }

    pub(crate) fn is_listed(&self) -> bool {
        matches!(self, Self::Listed(_))
    }

    /// What is kept of each object, in the order of their names.
    pub(crate) fn objects(&self) -> Vec<T> {
        let Self::Listed(store) = self else { return Vec::new() };
        let mut entries = store.state();
        entries.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        entries.iter().filter_map(|entry| entry.spec.clone()).collect()
    }
}

impl<K, T, Read> Watcher<K, T, Read>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    T: Clone + PartialEq,
    Read: Fn(K) -> Reading<T>,
{
    /// `selection` has the selectors that the server is to apply.
    pub(crate) fn new(api: Api<K>, selection: Config, need: Need, read: Read) -> Self {
        let config = selection.page_size(PAGE_SIZE).timeout(WATCH_SECONDS);
        Self { api, config, need, read, view: watch::Sender::new(View::Pending) }
    }

    pub(crate) fn view(&self) -> watch::Receiver<View<T>> {
        self.view.subscribe()
    }

    pub(crate) async fn run(&self) -> Infallible {
        tokio::join!(self.retry(), self.limit_first_wait()).0
    }

    /// Each failure starts a new watcher, since one that has lost its watch would not list again.
    async fn retry(&self) -> Infallible {
        let mut failures = RecentFailures::default();
        let mut backoff = MIN_BACKOFF;
        let mut not_found_since = None;
        loop {
            let on_working = || {
                backoff = MIN_BACKOFF;
                if failures.clear() {
                    tracing::info!("now following {}", self.api);
                }
            };
            let on_listed = || not_found_since = None;
            let Err(failure) = self.follow(on_listed, on_working).await else { continue };
            if failures.insert(&failure) {
                self.log(&failure);
            }
            let is_refusal = !matches!(failure, Failure::Unavailable(_) | Failure::Expired);
            let is_not_found = matches!(failure, Failure::NotFound(_));
            not_found_since = is_not_found.then(|| not_found_since.unwrap_or_else(Instant::now));
            // An API server that is starting forbids everything, so only a 404 undoes a list.
            let is_gone = not_found_since.is_some_and(|since| since.elapsed() >= NOT_FOUND_GRACE);
            let was_listed = self.view.borrow().is_listed();
            if (is_gone && was_listed) || (is_refusal && self.view.borrow().is_pending()) {
                self.view.send_replace(View::Refused);
            }
            let is_in_grace = is_not_found && was_listed && !is_gone;
            let can_wait = is_refusal && !is_in_grace && self.need == Need::Optional;
            backoff = (backoff * 2).min(if can_wait { MAX_OPTIONAL_BACKOFF } else { MAX_BACKOFF });
            sleep(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    async fn limit_first_wait(&self) {
        sleep(OPTIONAL_WAIT).await;
        if self.need == Need::Optional && self.view.borrow().is_pending() {
            tracing::warn!("going on without {} until they can be listed", self.api);
            self.view.send_replace(View::Refused);
        }
    }

    /// Lists into a new store, which then replaces the view, and watches until the next list is due.
    async fn follow(
        &self,
        on_listed: impl FnOnce(),
        on_working: impl FnOnce(),
    ) -> Result<(), Failure> {
        let mut writer = Writer::new(self.api.resource.clone());
        let events = watcher(self.api.inner.clone(), self.config.clone());
        let mut events = pin!(events.map(|event| event.map_err(|error| self.failure(error))));
        // The watcher has no time limit on a list.
        let late = |_| Failure::timed_out(TIME_LIMIT);
        while let Some(event) =
            timeout(TIME_LIMIT, without_logs(events.next())).await.map_err(late)?
        {
            let event = event?;
            let is_last = matches!(event, Event::InitDone);
            self.apply(&mut writer, event);
            if is_last {
                break;
            }
        }
        on_listed();
        let relist_at = Instant::now() + RELIST_PERIOD;
        let changes = async {
            while let Some(event) = without_logs(events.next()).await {
                self.apply(&mut writer, event?);
            }
            Ok(())
        };
        let until_relist = async {
            sleep(RECOVERY_TIME).await;
            on_working();
            sleep_until(relist_at).await;
        };
        tokio::select! {
            result = changes => result,
            () = until_relist => Ok(()),
        }
    }

    /// Updates the store, and wakes the view's readers if what is kept has changed.
    fn apply(&self, writer: &mut Writer<Entry<T>>, event: Event<K>) {
        let event = match event {
            Event::Init => Event::Init,
            Event::InitApply(object) => Event::InitApply(self.keep(object)),
            Event::InitDone => Event::InitDone,
            Event::Apply(object) => Event::Apply(self.keep(object)),
            Event::Delete(object) => Event::Delete(entry(object.name_any(), None)),
        };
        let store = writer.as_reader();
        let has_changed = match &event {
            Event::Init | Event::InitApply(_) => false,
            Event::InitDone => true,
            Event::Apply(new) | Event::Delete(new) => {
                let old = store.get(&ObjectRef::from_obj_with(new, self.api.resource.clone()));
                old.as_ref().and_then(|old| old.spec.as_ref()) != new.spec.as_ref()
            }
        };
        writer.apply_watcher_event(&event);
        if has_changed {
            self.view.send_replace(View::Listed(store));
        }
    }

    fn keep(&self, object: K) -> Entry<T> {
        let name = object.name_any();
        if object.meta().deletion_timestamp.is_some() {
            return entry(name, None);
        }
        let kept = (self.read)(object).unwrap_or_else(|error| {
            tracing::warn!("skipping {name} among {}: {error}", self.api);
            None
        });
        entry(name, kept)
    }

    fn failure(&self, error: watcher::Error) -> Failure {
        match error {
            watcher::Error::InitialListFailed(error) => self.api.failure("list", error),
            watcher::Error::WatchStartFailed(error) | watcher::Error::WatchFailed(error) => {
                self.api.failure("watch", error)
            }
            watcher::Error::WatchError(_) => Failure::Expired,
            watcher::Error::NoResourceVersion => Failure::Other(error.to_string()),
        }
    }

    fn log(&self, failure: &Failure) {
        match (failure, self.need) {
            (Failure::Expired, _) => tracing::debug!("listing {} again: {failure}", self.api),
            (Failure::Unavailable(_), _) => {
                tracing::warn!("keeping what is known of {}: {failure}", self.api);
            }
            (Failure::NotFound(_), Need::Optional) => tracing::info!("optional: {failure}"),
            (Failure::Forbidden { .. }, Need::Optional) => tracing::warn!("optional: {failure}"),
            (Failure::NotFound(_) | Failure::Forbidden { .. }, _) => tracing::error!("{failure}"),
            _ => tracing::error!("cannot follow {}: {failure}", self.api),
        }
    }
}

fn entry<T: Clone>(name: String, kept: Option<T>) -> Entry<T> {
    let metadata = ObjectMeta { name: Some(name), ..ObjectMeta::default() };
    Object { types: None, metadata, spec: kept, status: None }
}

/// Selects the object called `name`.
pub(crate) fn named(name: &str) -> Config {
    Config::default().fields(&format!("metadata.name={name}"))
}

#[cfg(test)]
mod tests;
