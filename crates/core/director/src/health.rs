//! Asks the profile's health policy about a request, and has the pool act on its verdicts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use warmlane_plugin::{AttemptReport, RequestState};
use warmlane_pool::Member;
use warmlane_types::{EndpointKey, Failure, InferenceRequest};

use crate::attempt::{self, Attempt};
use crate::context::Context;

/// The endpoints that `request` should get only if no other is allowed.
pub(crate) fn avoided(
    context: &Context,
    request: &InferenceRequest,
    state: &mut RequestState,
) -> Vec<EndpointKey> {
    let policy = context.pipeline.health_policy.as_ref();
    let avoided =
        policy.and_then(|it| it.call(&context.shared.host, "avoid", |it| it.avoid(request, state)));
    let mut avoided = avoided.unwrap_or_default();
    avoided.sort_unstable();
    avoided
}

/// How long `member` may make no progress while it has `request`, if its progress can be seen.
pub(crate) fn stall_limit(
    context: &Context,
    request: &InferenceRequest,
    member: &Member,
) -> Option<Duration> {
    let policy = context.pipeline.health_policy.as_ref()?;
    let limit =
        policy.call(&context.shared.host, "stall_limit", |it| it.stall_limit(request))??;
    // Progress that only the metrics show is seen one scrape late.
    let limit = limit.saturating_add(context.route.pool.settings().scrape_interval);
    (request.is_streaming || member.reports_progress()).then_some(limit)
}

/// One request, as the health policy sees it.
pub(crate) struct Judging<'a> {
    pub(crate) context: &'a Context,
    pub(crate) request: &'a InferenceRequest,
    pub(crate) state: &'a RequestState,
    pub(crate) now: Instant,
}

impl Judging<'_> {
    /// Reports the first output of `attempt`, which shows that its stages have worked too.
    pub(crate) fn on_first_output(&self, attempt: &mut Attempt) {
        self.judge(attempt, None, false);
        attempt.has_failed = false;
        attempt.stake = None;
        attempt.note_output(self.now);
        for stage in attempt.stages.drain(..) {
            stage.note_progress(self.now);
            self.context.route.pool.report_success(&stage, attempt.sent);
        }
    }

    pub(crate) fn on_failure(&self, attempt: &Attempt, failure: Failure, is_retried: bool) {
        self.judge(attempt, Some(failure), is_retried);
        let is_about_request = failure.is_unsupported()
            || matches!(failure, Failure::Status(status @ ..500) if status != 429);
        if !is_about_request {
            attempt.member().note_failure(failure, self.now);
        }
    }

    fn judge(&self, attempt: &Attempt, failure: Option<Failure>, is_retried: bool) {
        let Context { shared, route, pipeline } = self.context;
        let Some(policy) = &pipeline.health_policy else { return };
        let key = |member: &Arc<Member>| member.endpoint().key();
        let endpoints: Vec<EndpointKey> = attempt.members().map(key).collect();
        let is_serving =
            |other: &Arc<Member>| !endpoints.contains(&key(other)) && other.activity().is_serving();

        let mut report = AttemptReport::new(&endpoints, failure);
        (report.has_output, report.is_retried) = (attempt.has_output(), is_retried);
        report.stalled_for = attempt::stalled_for(attempt.members(), attempt.sent, self.now);
        report.since_progress = (attempt.member().activity().progress)
            .map(|time| self.now.saturating_duration_since(time));
        report.do_others_serve = failure.is_some() && route.pool.snapshot().iter().any(is_serving);
        let verdicts =
            policy.call(&shared.host, "judge", |it| it.judge(self.request, self.state, &report));
        verdicts.into_iter().flatten().for_each(|verdict| route.pool.apply(verdict));
    }
}
