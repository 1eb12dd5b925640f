//! What a driver calls to hide an endpoint's failure from the client.

use std::future;
use std::sync::Arc;

use bytes::Bytes;
use warmlane_parser::Splice;
use warmlane_pool::Member;
use warmlane_types::{ErrorCode, Failure, Headers, Outcome, Rejection};

use crate::admission::Terms;
use crate::attempt;
use crate::dispatch::{Dispatch, Step};
use crate::history::Next;
use crate::local_reply::LocalReply;
use crate::parsing;
use crate::preview::Preview;
use crate::request::{Inner, Request};

impl Request {
    /// A reader for the attempt's response, to use before the client or the hooks are shown any of it.
    pub fn preview(&self) -> Preview {
        Preview::new(self.0.request.api, self.0.choices(), self.0.context.shared.memory.lease())
    }

    /// Resolves if the attempt's endpoints stall, or stall for as long again. It does not keep the request or its load alive.
    pub fn stalled(&self) -> impl Future<Output = ()> + Send + use<> {
        let watched = self.0.attempt.as_ref().and_then(|attempt| {
            let members: Vec<Arc<Member>> = attempt.members().cloned().collect();
            let since = if attempt.has_failed { self.0.now() } else { attempt.sent };
            Some((attempt.stall_limit?, since, members))
        });
        let host = self.0.context.shared.host.clone();
        async move {
            let Some((limit, sent, members)) = watched else { return future::pending().await };
            loop {
                let left =
                    limit.saturating_sub(attempt::stalled_for(members.iter(), sent, host.now()));
                if left.is_zero() {
                    return;
                }
                host.sleep(left).await;
            }
        }
    }

    /// Whether the attempt still depends on prefill or encode endpoints, as it does until its first output.
    pub fn has_stages(&self) -> bool {
        self.0.attempt.as_ref().is_some_and(|attempt| !attempt.stages.is_empty())
    }

    /// If streams are resumed and the response with `status` and `headers` is one, what to pass it through.
    /// `body` is the dispatch's, if the driver has kept it.
    pub fn splice(&self, body: Option<&[u8]>, status: u16, headers: &Headers) -> Option<Splice> {
        let Inner { context, request, .. } = &*self.0;
        let is_on = context.shared.settings.resumes_streams;
        is_on.then(|| Splice::new(request.api, self.0.choices(), body, status, headers))?
    }

    /// Reports the attempt's `failure`, and begins another attempt if the driver still has the dispatch's
    /// `body` and `recovery.rs` allows one.
    ///
    /// If there is none, the driver may still forward a response, or else calls [`Request::fail`].
    pub async fn retry(
        &mut self,
        body: Option<Bytes>,
        failure: Failure,
    ) -> Result<Option<Dispatch>, LocalReply> {
        let inner = &mut *self.0;
        let mut next = if body.is_some() { inner.next_after(failure) } else { Next::Nothing };
        if let Some(body) = body.filter(|_| next.is_attempt())
            && !parsing::restore(&inner.context, &mut inner.request, body, &mut inner.memory)
        {
            next = Next::Nothing;
        }
        inner.fail_attempt(failure, next);
        if next.is_attempt() {
            inner.take_back_attempt(failure);
            inner.request.is_retry = true;
            match inner.try_attempt(&mut { Terms::EXEMPT }).await {
                Ok(Step::Sent(dispatch)) => return Ok(Some(dispatch)),
                Err(rejection) if inner.attempt.as_ref().is_some_and(|it| !it.has_failed) => {
                    return Err(self.refuse(rejection));
                }
                // The pick has failed. The client learns more from the attempt's failure than from that.
                Ok(Step::Waits(_)) | Err(_) => {}
            }
        }
        inner.release_body();
        Ok(None)
    }

    /// The error for a request whose attempt has failed for this `cause`.
    pub fn bad_gateway(&self, cause: &str) -> Rejection {
        let endpoint = self.0.response.as_ref().map(|it| it.endpoint().id().to_string());
        let message = format!("the endpoint {} failed: {cause}", endpoint.unwrap_or_default());
        Rejection::new(ErrorCode::BadGateway, message)
    }

    /// Ends a request whose attempt has failed for this `cause`. Returns the response for a client that
    /// has had none yet.
    pub fn fail(mut self, cause: &str) -> LocalReply {
        let rejection = self.bad_gateway(cause);
        self.0.answer_with(rejection, Outcome::EngineError)
    }
}

impl Inner {
    /// Has the plugins undo what they did for the failed attempt, and keeps the next from its endpoint.
    fn take_back_attempt(&mut self, failure: Failure) {
        let Self { context, request, state, history, attempt: Some(attempt), .. } = self else {
            return;
        };
        let endpoint = attempt.member().endpoint();
        for hook in &context.pipeline.pre_request {
            hook.call(&context.shared.host, "on_attempt_failed", |hook| {
                hook.on_attempt_failed(request, state, endpoint);
            });
        }
        if attempt.may_be_stages_fault(failure) {
            for stage in attempt.stages.iter().map(|stage| stage.endpoint()) {
                history.exclude(stage, stage.address(), failure);
            }
        } else {
            history.exclude(endpoint, attempt.address, failure);
        }
        if attempt.has_output() {
            (history.attempts, history.resumes) = (0, history.resumes + 1);
        }
    }
}
