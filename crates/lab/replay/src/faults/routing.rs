//! A whole request on its way through the queue and the plugins, checked against the referee.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use warmlane_director::{Dispatch, Refusal, Request};
use warmlane_plugin::Outcome;
use warmlane_pool::Booking;

use super::client::{Client, Mishap, Stage};
use super::episode::{Episode, Happening};
use super::ledger::Holding;
use super::referee::Ruling;
use super::saboteur::{Saboteur, Sighting};
use super::{Event, Id, Leak};

pub(super) type Route = BoxFuture<'static, Result<(Request, Dispatch), Refusal>>;

/// What became of a route when it was polled.
pub(super) struct Polled {
    pub(super) result: Poll<Result<(Request, Dispatch), Refusal>>,
    pub(super) sightings: Vec<Sighting>,
}

struct Bell(Id, Arc<Mutex<Vec<Id>>>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.1.lock().push(self.0);
    }
}

impl Episode {
    pub(super) fn route(&mut self, client: Client, mut route: Route) {
        let Client { applicant, mishap, .. } = client;
        let polled = self.poll(applicant.id, &mut route);
        let went = polled.sightings.contains(&Sighting::Admitted);
        let ruling = self.referee.enter(applicant, went, &self.ledger);
        self.count(Event::Ruling(ruling));
        match (ruling, mishap) {
            (Ruling::Waits, Some(Mishap::LeavesQueued)) => {
                self.schedule(Happening::Impatience(applicant.id), 60);
            }
            (Ruling::GoesAtOnce, Some(Mishap::LeavesWhileProducing))
                if Saboteur::delays(applicant.id) =>
            {
                self.schedule(Happening::Impatience(applicant.id), 15);
            }
            _ => {}
        }
        let stage = Stage::Routing { route, is_doomed: false };
        self.follow(Client { stage, ..client }, Some(ruling), polled);
    }

    /// Goes on with a route that the director has woken, with the `ruling` if it was in the queue.
    pub(super) fn wake(&mut self, id: Id, ruling: Option<Ruling>) {
        let Some(Client { stage: Stage::Routing { .. }, .. }) = self.clients.get(&id) else {
            return;
        };
        let mut client = self.clients.remove(&id).unwrap();
        if let Some(ruling) = ruling {
            self.count(Event::Ruling(ruling));
        }
        if (ruling, client.mishap) == (Some(Ruling::Released), Some(Mishap::LeavesJustReleased)) {
            self.count(Event::Mishap(Mishap::LeavesJustReleased));
            return self.abandon(id, client.stage, Leak::ReleasedTicket);
        }
        if let Stage::Routing { route, .. } = &mut client.stage {
            let polled = self.poll(id, route);
            self.follow(client, ruling, polled);
        }
    }

    pub(super) fn poll(&mut self, id: Id, route: &mut Route) -> Polled {
        let waker = Waker::from(Arc::new(Bell(id, self.woken.clone())));
        let result = route.poll_unpin(&mut Context::from_waker(&waker));
        Polled { result, sightings: self.sightings(id) }
    }

    /// Checks what a route did against the `ruling`, if there has just been one, and acts on it.
    pub(super) fn follow(&mut self, mut client: Client, ruling: Option<Ruling>, polled: Polled) {
        let (id, Polled { result, mut sightings }) = (client.applicant.id, polled);
        let went = sightings.contains(&Sighting::Admitted);
        let must_go = ruling.is_some_and(Ruling::lets_in) && !self.ledger.ports.is_empty();
        let is_turned_away = ruling.is_some_and(|ruling| ruling != Ruling::Waits) && !must_go;
        assert_eq!(went, must_go, "whether the queue let {id} in, for {ruling:?}");
        let Stage::Routing { is_doomed, .. } = &mut client.stage else { unreachable!() };
        *is_doomed |= sightings.contains(&Sighting::Doomed);
        let is_doomed = *is_doomed;
        sightings.retain(|it| !matches!(it, Sighting::Admitted | Sighting::Doomed));

        match (result, &sightings[..]) {
            (Poll::Pending, []) => assert!(!is_turned_away, "the queue holds {id} for {ruling:?}"),
            (Poll::Ready(Err(refusal)), _) if !client.attempts.ports.is_empty() => {
                Self::assert_retry_failed(refusal.status, &sightings, is_doomed);
                self.ledger.close(id);
                return;
            }
            (
                Poll::Ready(Err(refusal)),
                [] | [Sighting::Departed(_), Sighting::Ended(Outcome::Rejected)],
            ) => {
                assert!(
                    is_turned_away || is_doomed,
                    "the queue or a hook refused {id} without cause: {refusal:?}"
                );
                let has_retry_after = refusal.headers.iter().any(|(name, _)| name == "retry-after");
                assert!(refusal.status != 429 || has_retry_after, "{refusal:?}");
                self.record(refusal.status);
                self.referee.forget(id);
                self.ledger.close(id);
                return;
            }
            (Poll::Ready(Ok((request, dispatch))), &[Sighting::Departed(cost)]) if !is_doomed => {
                let Dispatch { address, body, .. } = dispatch;
                let attempts = &mut client.attempts;
                assert!(
                    !attempts.ports.contains(&address.port()),
                    "{id} went back to a pod that failed it"
                );
                attempts.first.get_or_insert(self.world.time());
                attempts.ports.push(address.port());
                if attempts.ports.len() == 3 {
                    self.count(Event::ThirdAttempt);
                }
                if self.plants(Leak::Booking) {
                    mem::forget(Booking::new(self.director.pool().snapshot()[0].clone(), cost));
                }
                let holding =
                    Holding { memory: client.applicant.bytes, port: Some(address.port()), cost };
                self.ledger.amend(id, |it| *it = holding);
                self.referee.forget(id);
                self.record((id, address.port()));
                self.schedule(Happening::Step(id), 40);
                client.stage = Stage::Sent(request, body);
            }
            (result, _) => panic!("the hooks saw {sightings:?} of {id}, which came to {result:?}"),
        }
        self.clients.insert(id, client);
    }
}
