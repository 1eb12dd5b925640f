use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};

use futures_util::FutureExt;
use warmlane_metrics::{Counter, metrics};

use crate::registry::Named;
use crate::setup::PLUGIN_NAME_LABEL;
use crate::{Error, Host};

metrics! {
    /// Plugin calls that failed, panicked or overran their deadline.
    FAILURES: Counter = "warmlane_plugin_failures_total",
        ["extension_point", PLUGIN_NAME_LABEL, "plugin_type"];
}

/// A panic's own message may quote a prompt. The program's panic hook decides what to show of it.
const PANICKED: &str = "it panicked";

/// Calls into a plugin, such that its failure is logged and counted and does not unwind into the caller.
impl<R: ?Sized> Named<R> {
    /// Runs `hook`, or returns `None` if it panics.
    #[inline]
    pub fn call<T>(&self, host: &Host, hook: &'static str, run: impl FnOnce(&R) -> T) -> Option<T> {
        // A plugin that panics may leave its own state inconsistent, but cannot reach the caller's.
        panic::catch_unwind(AssertUnwindSafe(|| run(&self.plugin)))
            .map_err(|_| self.report(host, hook, &PANICKED))
            .ok()
    }

    /// The value of a `result` of `hook`. An error is logged and counted.
    #[inline]
    pub fn checked<T>(
        &self,
        host: &Host,
        hook: &'static str,
        result: Result<T, Error>,
    ) -> Option<T> {
        result.inspect_err(|error| self.report(host, hook, error)).ok()
    }

    /// Logs and counts a failure of `hook`.
    #[cold]
    pub fn report(&self, host: &Host, hook: &'static str, cause: &dyn Display) {
        let failures = host.metrics().series(&FAILURES, [hook, &self.name, self.type_name]);
        failures.increment();
        // A plugin that fails on every request must not flood the log.
        let count = failures.get();
        if count <= 8 || count.is_power_of_two() {
            tracing::error!(plugin = &*self.name, hook, count, "plugin failed: {cause}");
        }
    }
}

/// Awaits a plugin's future, with a panic as one more error.
pub async fn catch_panic<T>(future: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    AssertUnwindSafe(future).catch_unwind().await.unwrap_or_else(|_| Err(PANICKED.into()))
}
