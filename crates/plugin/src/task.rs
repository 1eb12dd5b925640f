use futures_util::future::{self, AbortHandle, FutureExt};

use crate::Host;

/// Work in the background, which stops when this is dropped.
#[derive(Debug)]
pub struct Task(AbortHandle);

impl Task {
    /// Starts `work`.
    pub fn spawn(host: &Host, work: impl Future<Output = ()> + Send + 'static) -> Self {
        let (work, handle) = future::abortable(work);
        host.spawn(work.map(|_aborted| ()));
        Self(handle)
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
