//! The ways in which a pod can be told to fail.

use std::time::Duration;

use serde::Deserialize;
use tokio::sync::watch;

/// What is wrong with a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    /// Its connections break, and its port refuses new ones.
    Kill,
    /// It takes requests and serves its metrics, and generates nothing.
    Hang,
    /// It hangs, and its metrics say that it sleeps.
    Sleep,
    /// It answers each completion with 503 at once.
    Refuse,
}

/// A pod's current fault. Clones share it.
#[derive(Clone, Debug, Default)]
pub(super) struct Faults(watch::Sender<Option<Fault>>);

impl Faults {
    pub(super) fn current(&self) -> Option<Fault> {
        *self.0.borrow()
    }

    /// Has the pod fail in this way for so long, unless it has a fault already.
    pub(super) fn inject(&self, fault: Fault, duration: Duration) {
        if self.0.send_if_modified(|it| it.is_none().then(|| *it = Some(fault)).is_some()) {
            let faults = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(duration).await;
                faults.clear();
            });
        }
    }

    pub(super) fn clear(&self) {
        self.0.send_replace(None);
    }

    /// Returns once the pod's fault, or its lack of one, is `wanted`.
    pub(super) async fn until(&self, wanted: impl Fn(Option<Fault>) -> bool) {
        _ = self.0.subscribe().wait_for(|&fault| wanted(fault)).await;
    }
}
