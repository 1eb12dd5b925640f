//! A driver with one client and its pod, either of which may fail at any stage.

use std::mem;

use futures_util::FutureExt;
use warmlane_director::{Request, Trust};
use warmlane_plugin::{Bytes, Failure, Headers, Outcome, TokenCost};

use super::episode::{Action, Episode};
use super::fault_injector::{FaultInjector, HookCall};
use super::queue_model::RequestInfo;
use super::retries::Attempts;
use super::routing::DispatchFuture;
use super::rules::{PRIORITIES, one_of};
use super::{Event, Id, Leak};
use crate::wire;

const TOKEN: &[u8] = b"data: {\"choices\":[{\"text\":\"word\"}]}\n\n";
const FINISH: &[u8] = b"data: {\"choices\":[{\"text\":\"\",\"finish_reason\":\"stop\"}]}\n\n";

/// What is to go wrong with a request, if it gets that far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum RequestFault {
    LeavesMidBody,
    LeavesQueued,
    LeavesJustReleased,
    LeavesWhileProducing,
    LeavesBeforeHeaders,
    LeavesMidStream,
    LeavesAfterFinish,
    EngineError,
    Unreachable,
    FailsOver,
    Refused,
    Stalls,
    Resumes,
    LeavesWhileRetrying,
    StreamBreaks,
    StreamEndsEarly,
}

impl RequestFault {
    #[rustfmt::skip]
    pub(super) const ALL: [Self; 16] = [
        Self::LeavesMidBody, Self::LeavesQueued, Self::LeavesJustReleased,
        Self::LeavesWhileProducing, Self::LeavesBeforeHeaders, Self::LeavesMidStream,
        Self::LeavesAfterFinish, Self::EngineError, Self::Unreachable, Self::FailsOver,
        Self::LeavesWhileRetrying, Self::StreamBreaks, Self::StreamEndsEarly, Self::Refused,
        Self::Stalls, Self::Resumes,
    ];
}

pub(super) struct Client {
    pub(super) info: RequestInfo,
    pub(super) fault: Option<RequestFault>,
    pub(super) attempts: Attempts,
    pub(super) stage: Stage,
}

pub(super) enum Stage {
    /// With the rest of the body.
    Sending(Request, Bytes),
    Routing {
        route: DispatchFuture,
        must_fail: bool,
        /// The pods that the pool had when its latest pick began.
        ports: Vec<u16>,
    },
    /// With the body.
    Sent(Request, Bytes),
    Opened(Request),
    Generating(Request),
    Finished(Request),
    /// Only while a step replaces it.
    Moving,
}

impl Episode {
    pub(super) fn arrive(&mut self) {
        let fault = self.rng.bool().then(|| one_of(&mut self.rng, &RequestFault::ALL));
        let words = self.rng.usize(1..200);
        if let Some(id) = self.begin(words, fault) {
            self.schedule(Action::Step(id), 5);
        }
    }

    /// A small request that comes all at once, and that no producer delays.
    pub(super) fn arrive_whole(&mut self) {
        self.arrived += usize::from(FaultInjector::delays(self.arrived));
        let id = self.begin(1, None).expect("an idle director refuses a request");
        self.step(id);
    }

    /// Sends the headers and half of the body.
    fn begin(&mut self, words: usize, fault: Option<RequestFault>) -> Option<Id> {
        let id = self.arrived;
        self.arrived += 1;
        let prompt = format!("{:03} ", self.rng.u8(..20)).repeat(words);
        let mut body = Bytes::from(format!(r#"{{"model":"m","stream":true,"prompt":"{prompt}"}}"#));
        let info = RequestInfo {
            id,
            priority: one_of(&mut self.rng, &PRIORITIES),
            flow: one_of(&mut self.rng, &[0, 1, 1, 1, 1, 2, 3]),
            bytes: body.len(),
        };
        let mut headers = wire::headers(None);
        headers.append("x-request-id", &id.to_string());
        headers.append("content-length", &body.len().to_string());
        headers.append("x-llm-d-slo-ttft-ms", &self.rng.u16(..500).to_string());
        headers.append(wire::OBJECTIVE_HEADER, &format!("p{}", info.priority));
        if info.flow > 0 {
            headers.append(wire::FAIRNESS_HEADER, &info.flow.to_string());
        }

        let mut request = self.director.begin(wire::PATH.to_owned(), headers, Trust::Trusted);
        let limits = self.director.limits();
        let obstacle = if self.resources.streams() == limits.max_streams {
            Some(Event::OutOfStreams)
        } else {
            let is_over = self.resources.memory() + 2 * body.len() > limits.max_buffered_bytes;
            is_over.then_some(Event::OutOfMemory)
        };
        assert_eq!(request.check_headers().is_err(), obstacle.is_some(), "the limits, for {id}");
        if let Some(obstacle) = obstacle {
            self.count(obstacle);
            return None;
        }
        let half = body.split_to(body.len().div_ceil(2));
        assert!(self.push(id, &mut request, half), "{id} has room for its body, but not for half");
        let stage = Stage::Sending(request, body);
        let attempts = Attempts { prompt_bytes: prompt.len(), ..Attempts::default() };
        self.clients.insert(id, Client { info, fault, attempts, stage });
        Some(id)
    }

    /// Whether there was room for `chunk`, which counts twice.
    fn push(&mut self, id: Id, request: &mut Request, chunk: Bytes) -> bool {
        let memory = 2 * chunk.len();
        let fits = self.resources.memory() + memory <= self.director.limits().max_buffered_bytes;
        assert_eq!(request.push(chunk).is_ok(), fits, "the limit on memory, for {id}");
        if fits {
            self.resources.update(id, |held| held.memory += memory);
        } else {
            self.count(Event::OutOfMemory);
            self.resources.close(id);
        }
        fits
    }

    pub(super) fn step(&mut self, id: Id) {
        let Some(mut client) = self.clients.remove(&id) else {
            return;
        };
        let stage = match (mem::replace(&mut client.stage, Stage::Moving), client.fault) {
            (stage @ Stage::Sending(..), Some(it @ RequestFault::LeavesMidBody))
            | (stage @ Stage::Sent(..), Some(it @ RequestFault::LeavesBeforeHeaders))
            | (stage @ Stage::Generating(_), Some(it @ RequestFault::LeavesMidStream))
            | (stage @ Stage::Finished(_), Some(it @ RequestFault::LeavesAfterFinish)) => {
                self.count(Event::RequestFault(it));
                return self.hang_up(id, stage, Outcome::Cancelled);
            }
            (Stage::Sending(mut request, rest), _) => {
                if self.push(id, &mut request, rest) {
                    self.route(
                        client,
                        async { request.dispatch().await.map(|it| (request, it)) }.boxed(),
                    );
                }
                return;
            }
            (Stage::Routing { .. } | Stage::Moving, _) => {
                unreachable!("only the director wakes a route")
            }
            (Stage::Sent(request, ..), Some(it @ RequestFault::Unreachable))
            | (Stage::Generating(request), Some(it @ RequestFault::StreamBreaks)) => {
                assert_eq!(request.fail("it is gone").status, 502);
                return self.end(id, Event::RequestFault(it), Outcome::EngineError);
            }
            (Stage::Sent(mut request, ..), Some(it @ RequestFault::EngineError)) => {
                request.on_headers(500, Headers::default(), None);
                request.finish(&Headers::default());
                return self.end(id, Event::RequestFault(it), Outcome::EngineError);
            }
            (Stage::Generating(request), Some(it @ RequestFault::StreamEndsEarly)) => {
                request.finish(&Headers::default());
                return self.end(id, Event::RequestFault(it), Outcome::EngineError);
            }
            (Stage::Sent(request, body), Some(RequestFault::LeavesWhileRetrying)) => {
                return self.retry(client, request, body, Failure::Unreachable);
            }
            (
                Stage::Sent(request, body),
                Some(it @ (RequestFault::FailsOver | RequestFault::Refused | RequestFault::Stalls)),
            ) => return self.fail_attempt(client, request, body, it),
            (Stage::Generating(request), Some(it @ RequestFault::Resumes)) => {
                let body = client.attempts.kept.take().unwrap();
                return self.fail_attempt(client, request, body, it);
            }
            (Stage::Sent(mut request, body), _) => {
                if self.injects(Leak::Body) {
                    mem::forget(body);
                } else if client.fault == Some(RequestFault::Resumes) {
                    client.attempts.kept = Some(body);
                }
                if client.attempts.kept.is_none() {
                    self.resources.update(id, |held| held.memory = 0);
                }
                request.on_headers(
                    200,
                    Headers::from_iter([("content-type", "text/event-stream")]),
                    None,
                );
                Stage::Opened(request)
            }
            (Stage::Opened(mut request), _) => {
                request.on_chunk(TOKEN, false);
                self.resources.update(id, |it| it.cost = TokenCost::new(0, it.cost.until_end));
                Stage::Generating(request)
            }
            (Stage::Generating(mut request), _) => {
                request.on_chunk(FINISH, false);
                Stage::Finished(request)
            }
            (Stage::Finished(mut request), _) => {
                request.on_chunk(b"data: [DONE]\n\n", true);
                if self.injects(Leak::Request) {
                    mem::forget(request);
                } else {
                    drop(request);
                }
                return self.end(id, Event::Completed, Outcome::Completed);
            }
        };
        self.clients.insert(id, Client { stage, ..client });
        self.schedule(Action::Step(id), 40);
    }

    /// Two times in three, the next attempt meets the same `fault`.
    fn fail_attempt(
        &mut self,
        mut client: Client,
        request: Request,
        body: Bytes,
        fault: RequestFault,
    ) {
        self.count(Event::RequestFault(fault));
        client.fault = client.fault.filter(|_| self.rng.u8(..3) > 0);
        let failure = match fault {
            RequestFault::Refused => one_of(
                &mut self.rng,
                &[Failure::Status(429), Failure::Status(503), Failure::Status(404), Failure::Empty],
            ),
            RequestFault::Stalls => Failure::Stalled,
            RequestFault::Resumes => Failure::Broken,
            _ => Failure::Unreachable,
        };
        self.retry(client, request, body, failure);
    }

    pub(super) fn time_out(&mut self, id: Id) {
        let Some(Client { stage: Stage::Routing { .. }, .. }) = self.clients.get(&id) else {
            return;
        };
        let Client { stage, attempts, .. } = self.clients.remove(&id).unwrap();
        if !attempts.ports.is_empty() {
            self.count(Event::RequestFault(RequestFault::LeavesWhileRetrying));
            drop(stage);
            self.close(id, Some(Outcome::Cancelled));
        } else if self.queue.is_waiting(id) {
            self.count(Event::RequestFault(RequestFault::LeavesQueued));
            self.abandon(id, stage, Leak::QueuedTicket);
        } else {
            self.count(Event::RequestFault(RequestFault::LeavesWhileProducing));
            self.hang_up(id, stage, Outcome::Cancelled);
        }
    }

    /// Ends a request as a driver does at shutdown.
    pub(super) fn cut_off(&mut self, id: Id) {
        let Client { stage, attempts, .. } = self.clients.remove(&id).unwrap();
        self.count(Event::CutOffByShutdown);
        if matches!(stage, Stage::Routing { .. }) && !attempts.ports.is_empty() {
            drop(stage);
            self.close(id, Some(Outcome::Shutdown));
        } else {
            self.hang_up(id, stage, Outcome::Shutdown);
        }
    }

    /// Disconnects during dispatch, or leaks the request if `leak` is to be injected.
    pub(super) fn abandon(&mut self, id: Id, stage: Stage, leak: Leak) {
        if self.injects(leak) {
            // The model still counts its memory and stream, so only the queue's check can find the
            // leak.
            mem::forget(stage);
            self.queue.forget(id);
        } else {
            self.hang_up(id, stage, Outcome::Cancelled);
        }
    }

    /// Drops a request, which must end as `outcome` if it has a pod and no whole answer.
    fn hang_up(&mut self, id: Id, stage: Stage, outcome: Outcome) {
        let outcome = match stage {
            Stage::Sending(..) | Stage::Routing { .. } | Stage::Moving => None,
            Stage::Sent(..) | Stage::Opened(_) | Stage::Generating(_) => Some(outcome),
            Stage::Finished(_) => Some(Outcome::Completed),
        };
        drop(stage);
        self.queue.forget(id);
        self.close(id, outcome);
    }

    fn end(&mut self, id: Id, event: Event, outcome: Outcome) {
        self.count(event);
        self.close(id, Some(outcome));
    }

    fn close(&mut self, id: Id, outcome: Option<Outcome>) {
        let expected = outcome.map(HookCall::Ended);
        assert_eq!(self.hook_calls(id), expected.as_slice(), "{id} must end once if it was sent");
        self.resources.close(id);
    }

    /// Takes the recorded hook calls, all of which must be for `id`.
    pub(super) fn hook_calls(&self, id: Id) -> Vec<HookCall> {
        let all = mem::take(&mut self.injector.log.lock().hook_calls);
        assert!(all.iter().all(|&(of, _)| of == id), "the hooks saw {all:?} in the turn of {id}");
        all.into_iter().map(|(_, call)| call).collect()
    }
}
