//! How full flow control lets endpoints get.

use warmlane_plugin::runtime::FlowControl;
use warmlane_plugin::{Candidate, Host, Load};
use warmlane_pool::Snapshot;

use super::wish::Endpoints;

/// The limit for one priority.
#[derive(Debug)]
pub(crate) struct Limit<'a> {
    host: &'a Host,
    settings: &'a FlowControl,
    ceiling: f64,
}

impl<'a> Limit<'a> {
    /// There is none while flow control is off.
    pub(crate) fn of(host: &'a Host, settings: &'a FlowControl, priority: i32) -> Option<Self> {
        let policy = &settings.queueing.as_ref()?.usage_limit;
        let ceiling = policy.call(host, "ceiling", |it| it.ceiling(priority));
        let ceiling = ceiling.filter(|ceiling| !ceiling.is_nan()).unwrap_or(f64::INFINITY);
        Some(Self { host, settings, ceiling })
    }

    /// Whether `candidate` is at its own limit.
    pub(crate) fn is_reached(&self, candidate: &Candidate<'_>) -> bool {
        let level = self.settings.detector.as_ref().and_then(|detector| {
            detector.call(self.host, "endpoint_saturation", |it| it.endpoint_saturation(candidate))
        });
        // A ceiling below 1 keeps room in the pool, and one above 1 overfills each endpoint.
        level.is_some_and(|level| level >= self.ceiling.max(1.0))
    }

    /// Whether the `usable` of `members` can take another request, on top of the `reserved` ones.
    pub(crate) fn is_open(&self, members: &Snapshot, usable: &Endpoints, reserved: Load) -> bool {
        let candidates = usable.serving(members);
        match saturation(self.host, self.settings, &candidates, reserved) {
            Some(level) => level < self.ceiling && candidates.iter().any(|it| !self.is_reached(it)),
            // If only those have left, a new pick will find others or refuse the request.
            None => !members.is_empty(),
        }
    }
}

/// How full the `candidates` are, or `None` if there are none.
pub(super) fn saturation(
    host: &Host,
    settings: &FlowControl,
    candidates: &[Candidate<'_>],
    reserved: Load,
) -> Option<f64> {
    candidates.first()?;
    let Some(detector) = &settings.detector else { return Some(0.0) };
    let level = detector.call(host, "saturation", |it| it.saturation(candidates, reserved));
    Some(level.filter(|level| !level.is_nan()).unwrap_or(0.0))
}
