//! Whether a failed attempt may be made again. The profile's retry policy and the budget both have a say.

use std::sync::Arc;

use warmlane_plugin::RetryPolicy;
use warmlane_pool::Member;
use warmlane_types::Failure;

use crate::history::Next;
use crate::pick::Allowed;
use crate::request::Inner;

/// A body of this size is kept whatever the budget, since a connection has buffers as large.
const SMALL_BODY_BYTES: usize = 64 << 10;

/// The statuses that a proxy may be told to retry. It does not say which one it met, so a status that
/// does not count against a pod, such as 404, is not among them.
const PROXY_STATUSES: [u16; 5] = [429, 500, 502, 503, 504];

/// What a driver may do with the body of an attempt that fails. If nothing, it need not keep the body.
#[derive(Clone, Copy, Debug, Default)]
pub struct Recovery {
    /// It may send it to the same endpoint again, if a connection that was idle turns out to be closed.
    pub may_resend: bool,
    /// [`Request::retry`](crate::Request::retry) may give another attempt before the first output.
    pub may_retry: bool,
    /// It may give one after that too.
    pub may_resume: bool,
}

/// What a proxy that retries by itself may do with [`Dispatch::fallbacks`](crate::Dispatch::fallbacks).
#[derive(Clone, Debug, Default)]
pub struct ProxyRetries {
    /// The most retries, of any kind.
    pub count: usize,
    /// The failures to retry, besides an endpoint that cannot be reached.
    pub failures: Vec<Failure>,
}

impl Inner {
    fn ask<T: Default>(
        &self,
        hook: &'static str,
        ask: impl FnOnce(&(dyn RetryPolicy + 'static)) -> T,
    ) -> T {
        let policy = self.context.pipeline.retry_policy.as_ref();
        policy.and_then(|it| it.call(&self.context.shared.host, hook, ask)).unwrap_or_default()
    }

    fn max_attempts(&self) -> usize {
        self.ask("max_attempts", RetryPolicy::max_attempts)
    }

    /// Asks the policy, while the request still has its body.
    pub(crate) fn check_repeatable(&mut self) {
        self.is_repeatable = self.ask("is_repeatable", |it| it.is_repeatable(&self.request));
    }

    /// For the attempt that has just begun, in a pool of so many `endpoints`.
    pub(crate) fn recovery(&self, body_bytes: usize, endpoints: usize) -> Recovery {
        let shared = &self.context.shared;
        // Kept bodies must leave room for new requests.
        let has_room = body_bytes <= SMALL_BODY_BYTES
            || shared.memory.used() <= shared.settings.limits.max_buffered_bytes / 4;
        let may_resend = self.is_repeatable && has_room;
        let may_move = may_resend && endpoints > 1;
        Recovery {
            may_resend,
            may_retry: may_move && self.history.attempts < self.max_attempts(),
            may_resume: may_move && shared.settings.resumes_streams && self.request.is_streaming,
        }
    }

    /// For a proxy that has these `fallbacks`.
    pub(crate) fn proxy_retries(&self, fallbacks: &[&Arc<Member>]) -> ProxyRetries {
        let now = self.now();
        let may_repeat = self.is_repeatable
            && self.context.route.retry_budget.allows(Failure::Skipped)
            && fallbacks.iter().any(|member| !member.activity().is_failing(now));
        let failures = PROXY_STATUSES.map(Failure::Status).into_iter().chain([Failure::Broken]);
        let retried = |policy: &(dyn RetryPolicy + 'static)| {
            failures.filter(|&failure| may_repeat && policy.retries(failure)).collect()
        };
        ProxyRetries {
            count: fallbacks.len().min(self.max_attempts().saturating_sub(1)),
            failures: self.ask("retries", retried),
        }
    }

    /// What may follow the current attempt's `failure`.
    pub(crate) fn next_after(&self, failure: Failure) -> Next {
        let (Some(attempt), history) = (&self.attempt, &self.history) else { return Next::Nothing };
        let was_sent = failure != Failure::Unreachable;
        let has_attempts = match (attempt.has_output(), was_sent) {
            (true, _) => history.resumes + 1 < self.max_attempts(),
            (false, true) => history.attempts < self.max_attempts(),
            (false, false) => history.attempts < self.max_attempts().max(self.listed_endpoints),
        };
        if !has_attempts
            || (was_sent && !self.is_repeatable)
            || !self.ask("retries", |policy| policy.retries(failure))
        {
            return Next::Nothing;
        }

        let (members, now) = (self.context.route.pool.snapshot(), self.now());
        let allowed = Allowed::of(&self.context, &self.request, self.subset.as_ref(), history);
        let positions = allowed.among(&members, None).unwrap_or_default();
        let is_untried = |member: &&Arc<Member>| {
            let key = member.endpoint().key();
            attempt.members().all(|own| own.endpoint().key() != key)
                && (!was_sent
                    || (!member.is_demoted() && self.avoided.binary_search(&key).is_err()))
        };
        let mut others = positions.iter().map(|&at| &members[at]).filter(is_untried).peekable();
        let may_stay = attempt.may_be_stages_fault(failure);
        if !may_stay && others.peek().is_none() {
            return Next::Nothing;
        }
        let is_affordable =
            attempt.member().is_demoted() || self.context.route.retry_budget.allows(failure);
        let is_promising = may_stay || others.any(|member| !member.activity().is_failing(now));
        match self.response.as_ref().and_then(|response| response.head.as_ref()) {
            _ if was_sent && !(is_affordable && is_promising) => Next::OverBudget,
            Some(_) => Next::Resume,
            None => Next::Retry,
        }
    }
}
