//! Polls a request's dispatch through the queue and the plugins, and checks it against the models.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use warmlane_director::{Dispatch, LocalReply, Request};
use warmlane_plugin::Outcome;
use warmlane_pool::Booking;

use super::client::{Client, RequestFault, Stage};
use super::episode::{Action, Episode};
use super::fault_injector::{FaultInjector, HookCall};
use super::queue_model::Admission;
use super::resource_model::Held;
use super::{Event, Id, Leak};

pub(super) type DispatchFuture = BoxFuture<'static, Result<(Request, Dispatch), LocalReply>>;

/// The result of polling a dispatch once.
pub(super) struct Polled {
    pub(super) result: Poll<Result<(Request, Dispatch), LocalReply>>,
    pub(super) hook_calls: Vec<HookCall>,
}

/// Why a dispatch is polled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Arrival,
    Verdict(Admission),
    Other,
}

struct ClientWaker(Id, Arc<Mutex<Vec<Id>>>);

impl Wake for ClientWaker {
    fn wake(self: Arc<Self>) {
        self.1.lock().push(self.0);
    }
}

impl Episode {
    pub(super) fn route(&mut self, client: Client, mut route: DispatchFuture) {
        let Client { info, fault, .. } = client;
        let polled = self.poll(info.id, &mut route);
        if fault == Some(RequestFault::LeavesWhileProducing) && FaultInjector::delays(info.id) {
            self.schedule(Action::ClientTimeout(info.id), 15);
        }
        let stage = Stage::Routing { route, must_fail: false, ports: Vec::new() };
        self.follow(Client { stage, ..client }, Cause::Arrival, polled);
    }

    /// Polls a dispatch that the director has woken. `admission` is set if it was in the queue.
    pub(super) fn wake(&mut self, id: Id, admission: Option<Admission>) {
        let Some(Client { stage: Stage::Routing { .. }, .. }) = self.clients.get(&id) else {
            return;
        };
        let mut client = self.clients.remove(&id).unwrap();
        if let Some(admission) = admission {
            self.count(Event::Admission(admission));
        }
        if (admission, client.fault)
            == (Some(Admission::Released), Some(RequestFault::LeavesJustReleased))
        {
            self.count(Event::RequestFault(RequestFault::LeavesJustReleased));
            return self.abandon(id, client.stage, Leak::ReleasedTicket);
        }
        if let Stage::Routing { route, .. } = &mut client.stage {
            let polled = self.poll(id, route);
            self.follow(client, admission.map_or(Cause::Other, Cause::Verdict), polled);
        }
    }

    pub(super) fn poll(&mut self, id: Id, route: &mut DispatchFuture) -> Polled {
        let waker = Waker::from(Arc::new(ClientWaker(id, self.woken.clone())));
        let result = route.poll_unpin(&mut Context::from_waker(&waker));
        Polled { result, hook_calls: self.hook_calls(id) }
    }

    /// Predicts what the queue does with a `client` whose pick is done, and checks whether it `went`.
    fn admit(&mut self, client: &Client, went: bool, ports: &[u16]) -> Admission {
        let id = client.info.id;
        let admission = self.queue.decide(client.info, went, ports, &self.resources);
        self.count(Event::Admission(admission));
        assert_eq!(
            went,
            admission.is_admitted() && !ports.is_empty(),
            "whether the queue let {id} in, for {admission:?}"
        );
        if (admission, client.fault) == (Admission::Waits, Some(RequestFault::LeavesQueued)) {
            self.schedule(Action::ClientTimeout(id), 60);
        }
        admission
    }

    /// Checks a polled dispatch against the models, and moves the client on.
    pub(super) fn follow(&mut self, mut client: Client, cause: Cause, polled: Polled) {
        let (id, Polled { result, mut hook_calls }) = (client.info.id, polled);
        let is_first_attempt = client.attempts.ports.is_empty();
        let Stage::Routing { must_fail, ports, .. } = &mut client.stage else { unreachable!() };
        let begins_pick = matches!(cause, Cause::Arrival | Cause::Verdict(Admission::Released));
        if begins_pick {
            ports.clone_from(&self.resources.ports);
        }
        let has_produced = hook_calls.contains(&HookCall::Produced);
        assert_eq!(
            has_produced,
            begins_pick && !ports.is_empty(),
            "whether {id} is picked for, after {cause:?}"
        );
        *must_fail |= hook_calls.contains(&HookCall::FatalFault);
        let (must_fail, ports) = (*must_fail, ports.clone());
        let went = hook_calls.iter().any(|it| matches!(it, HookCall::PreRequest(_)));
        let is_picked = hook_calls.contains(&HookCall::Placed) || (begins_pick && ports.is_empty());
        let admission = match cause {
            _ if is_first_attempt && is_picked && (went || !must_fail) => {
                Some(self.admit(&client, went, &ports))
            }
            Cause::Verdict(admission) if !admission.is_admitted() => Some(admission),
            _ => None,
        };
        let is_turned_away = admission.is_some_and(|it| !it.is_waiting()) && !went;
        hook_calls.retain(|it| {
            !matches!(it, HookCall::Produced | HookCall::Placed | HookCall::FatalFault)
        });

        match (result, &hook_calls[..]) {
            (Poll::Pending, []) => {
                assert!(!is_turned_away, "the queue holds {id} for {admission:?}");
            }
            (Poll::Ready(Err(refusal)), _) if !client.attempts.ports.is_empty() => {
                Self::assert_retry_failed(refusal.status, &hook_calls, must_fail);
                self.resources.close(id);
                return;
            }
            (
                Poll::Ready(Err(refusal)),
                [] | [HookCall::PreRequest(_), HookCall::Ended(Outcome::Rejected)],
            ) => {
                assert!(
                    is_turned_away || must_fail,
                    "the queue or a hook refused {id} without cause: {refusal:?}"
                );
                let has_retry_after = refusal.headers.iter().any(|(name, _)| name == "retry-after");
                assert!(refusal.status != 429 || has_retry_after, "{refusal:?}");
                self.record(refusal.status);
                self.queue.forget(id);
                self.resources.close(id);
                return;
            }
            (Poll::Ready(Ok((request, dispatch))), &[HookCall::PreRequest(cost)]) if !must_fail => {
                let Dispatch { address, body, .. } = dispatch;
                let attempts = &mut client.attempts;
                assert!(
                    !attempts.ports.contains(&address.port()),
                    "{id} went back to a pod that failed it"
                );
                attempts.ports.push(address.port());
                let is_over =
                    is_first_attempt && self.queue.is_at_limit(address.port(), &self.resources);
                assert!(!is_over, "the queue sent {id} to a pod that is at its limit");
                if attempts.ports.len() == 3 {
                    self.count(Event::ThirdAttempt);
                }
                if self.injects(Leak::Booking) {
                    mem::forget(Booking::new(
                        self.director.main_route().pool().snapshot()[0].clone(),
                        cost,
                    ));
                }
                let held = Held {
                    memory: client.info.bytes,
                    overdraft: 0,
                    port: Some(address.port()),
                    cost,
                };
                self.resources.update(id, |it| *it = held);
                self.queue.forget(id);
                self.record((id, address.port()));
                self.schedule(Action::Step(id), 40);
                client.stage = Stage::Sent(request, body);
            }
            (result, _) => panic!("the hooks saw {hook_calls:?} of {id}, which came to {result:?}"),
        }
        self.clients.insert(id, client);
    }
}
