//! Polls a request's dispatch through the queue and the plugins, and checks it against the models.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use warmlane_director::{Dispatch, Refusal, Request};
use warmlane_plugin::Outcome;
use warmlane_pool::Booking;

use super::client::{Client, RequestFault, Stage};
use super::episode::{Action, Episode};
use super::fault_injector::{FaultInjector, HookCall};
use super::queue_model::Admission;
use super::resource_model::Held;
use super::{Event, Id, Leak};

pub(super) type DispatchFuture = BoxFuture<'static, Result<(Request, Dispatch), Refusal>>;

/// The result of polling a dispatch once.
pub(super) struct Polled {
    pub(super) result: Poll<Result<(Request, Dispatch), Refusal>>,
    pub(super) hook_calls: Vec<HookCall>,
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
        let went = polled.hook_calls.contains(&HookCall::Admitted);
        let admission = self.queue.enter(info, went, &self.resources);
        self.count(Event::Admission(admission));
        match (admission, fault) {
            (Admission::Waits, Some(RequestFault::LeavesQueued)) => {
                self.schedule(Action::ClientTimeout(info.id), 60);
            }
            (Admission::GoesAtOnce, Some(RequestFault::LeavesWhileProducing))
                if FaultInjector::delays(info.id) =>
            {
                self.schedule(Action::ClientTimeout(info.id), 15);
            }
            _ => {}
        }
        let stage = Stage::Routing { route, must_fail: false };
        self.follow(Client { stage, ..client }, Some(admission), polled);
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
            self.follow(client, admission, polled);
        }
    }

    pub(super) fn poll(&mut self, id: Id, route: &mut DispatchFuture) -> Polled {
        let waker = Waker::from(Arc::new(ClientWaker(id, self.woken.clone())));
        let result = route.poll_unpin(&mut Context::from_waker(&waker));
        Polled { result, hook_calls: self.hook_calls(id) }
    }

    /// Checks a polled dispatch against any predicted `admission`, and moves the client on.
    pub(super) fn follow(
        &mut self,
        mut client: Client,
        admission: Option<Admission>,
        polled: Polled,
    ) {
        let (id, Polled { result, mut hook_calls }) = (client.info.id, polled);
        let went = hook_calls.contains(&HookCall::Admitted);
        let must_go =
            admission.is_some_and(Admission::is_admitted) && !self.resources.ports.is_empty();
        let is_turned_away =
            admission.is_some_and(|admission| admission != Admission::Waits) && !must_go;
        assert_eq!(went, must_go, "whether the queue let {id} in, for {admission:?}");
        let Stage::Routing { must_fail, .. } = &mut client.stage else { unreachable!() };
        *must_fail |= hook_calls.contains(&HookCall::FatalFault);
        let must_fail = *must_fail;
        hook_calls.retain(|it| !matches!(it, HookCall::Admitted | HookCall::FatalFault));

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
                if attempts.ports.len() == 3 {
                    self.count(Event::ThirdAttempt);
                }
                if self.injects(Leak::Booking) {
                    mem::forget(Booking::new(self.director.pool().snapshot()[0].clone(), cost));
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
