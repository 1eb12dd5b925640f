//! A request whose pod cannot be reached, checked against a model of the retry rule.

use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use warmlane_director::Request;
use warmlane_plugin::{Bytes, Outcome};

use super::Event;
use super::client::{Client, RequestFault, Stage};
use super::episode::{Action, Episode};
use super::fault_injector::{FaultInjector, HookCall};
use super::resource_model::Held;

/// A client's attempts so far.
#[derive(Default)]
pub(super) struct Attempts {
    pub(super) first: Option<Duration>,
    /// The port of each.
    pub(super) ports: Vec<u16>,
    pub(super) prompt_bytes: usize,
}

impl Episode {
    /// Has the `client`'s attempt fail with nothing sent.
    pub(super) fn retry(&mut self, mut client: Client, mut request: Request, body: Bytes) {
        let (id, Attempts { first, ports, prompt_bytes }) = (client.info.id, &client.attempts);
        let is_allowed = ports.len() < 3
            && first.is_some_and(|first| self.world.time() < first + Duration::from_secs(9))
            && self.resources.ports.iter().any(|port| !ports.contains(port))
            && self.resources.memory() + prompt_bytes <= self.director.limits().max_buffered_bytes;
        let memory = client.info.bytes + prompt_bytes;
        let mut route =
            async { request.retry(body, "it is gone").await.map(|it| (request, it)) }.boxed();
        let mut polled = self.poll(id, &mut route);
        if !is_allowed {
            assert!(matches!(polled.result, Poll::Ready(Err(refusal)) if refusal.status == 502));
            assert_eq!(
                polled.hook_calls,
                [HookCall::Ended(Outcome::EngineError)],
                "{id} may not retry"
            );
            self.count(Event::OutOfAttempts);
            self.resources.close(id);
            return;
        }

        let start: Vec<_> = polled.hook_calls.drain(..2).collect();
        assert_eq!(start, [HookCall::AttemptFailed, HookCall::Admitted], "the retry of {id}");
        self.resources.update(id, |it| *it = Held { memory, ..Held::default() });
        if client.fault == Some(RequestFault::LeavesWhileRetrying) && FaultInjector::delays(id) {
            self.schedule(Action::ClientTimeout(id), 15);
        }
        client.stage = Stage::Routing { route, must_fail: false };
        self.follow(client, None, polled);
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
