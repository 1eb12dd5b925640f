//! A request whose attempt fails, checked against a model of what may follow.

use std::task::Poll;

use futures_util::FutureExt;
use warmlane_director::Request;
use warmlane_plugin::{Bytes, Failure, Outcome};

use super::Event;
use super::client::{Client, RequestFault, Stage};
use super::episode::{Action, Episode};
use super::fault_injector::{FaultInjector, HookCall};
use super::routing::Cause;

/// A client's attempts so far.
#[derive(Default)]
pub(super) struct Attempts {
    /// The port of each.
    pub(super) ports: Vec<u16>,
    pub(super) prompt_bytes: usize,
    /// The body, while its stream may be resumed.
    pub(super) kept: Option<Bytes>,
}

impl Episode {
    /// Has the `client`'s attempt end in this `failure`.
    pub(super) fn retry(
        &mut self,
        mut client: Client,
        mut request: Request,
        body: Bytes,
        failure: Failure,
    ) {
        let (id, Attempts { ports, prompt_bytes, .. }) = (client.info.id, &client.attempts);
        let is_possible =
            ports.len() < 3 && self.resources.ports.iter().any(|port| !ports.contains(port));
        let prompt_bytes = *prompt_bytes;
        let mut route = async move {
            match request.retry(Some(body), failure).await? {
                Some(dispatch) => Ok((request, dispatch)),
                None => Err(request.fail("it is gone")),
            }
        }
        .boxed();
        let mut polled = self.poll(id, &mut route);
        let is_retried = polled.hook_calls.first() == Some(&HookCall::AttemptFailed);
        // Only an attempt that was sent is subject to the budget and to the other pods' health.
        assert!(is_possible || !is_retried, "{id} may not retry");
        assert!(is_retried || !is_possible || failure != Failure::Unreachable, "{id} must retry");
        if !is_retried {
            assert!(matches!(polled.result, Poll::Ready(Err(refusal)) if refusal.status == 502));
            assert_eq!(
                polled.hook_calls,
                [HookCall::Ended(Outcome::EngineError)],
                "{id} must end once"
            );
            self.count(if is_possible { Event::RetryDenied } else { Event::OutOfAttempts });
            self.resources.close(id);
            return;
        }

        let start: Vec<_> = polled.hook_calls.drain(..2).collect();
        assert_eq!(start, [HookCall::AttemptFailed, HookCall::Produced], "the retry of {id}");
        self.resources.update(id, |it| {
            (it.memory, it.overdraft) = (it.memory + prompt_bytes, prompt_bytes);
        });
        if self.director.main_route().pool().snapshot().iter().any(|member| member.is_demoted()) {
            self.count(Event::RetryPastDemoted);
        }
        if client.fault == Some(RequestFault::LeavesWhileRetrying) && FaultInjector::delays(id) {
            self.schedule(Action::ClientTimeout(id), 15);
        }
        client.stage = Stage::Routing { route, must_fail: false, ports: Vec::new() };
        self.follow(client, Cause::Other, polled);
    }

    /// Checks a retry that was refused with this `status`.
    pub(super) fn assert_retry_failed(status: u16, hook_calls: &[HookCall], must_fail: bool) {
        assert!(must_fail, "a retry failed without cause: {status}");
        match hook_calls {
            [HookCall::Ended(Outcome::EngineError)] => assert_eq!(status, 502),
            [HookCall::PreRequest(_), HookCall::Ended(Outcome::Rejected)] => {
                assert_eq!(status, 500);
            }
            _ => panic!("a failed retry must end once, but the hooks saw {hook_calls:?}"),
        }
    }
}
