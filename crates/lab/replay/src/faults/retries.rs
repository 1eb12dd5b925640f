//! A request whose pod cannot be reached, checked against a model of the retry rule.

use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use warmlane_director::Request;
use warmlane_plugin::{Bytes, Outcome};

use super::Event;
use super::client::{Client, Mishap, Stage};
use super::episode::{Episode, Happening};
use super::ledger::Holding;
use super::saboteur::{Saboteur, Sighting};

/// What a client's attempts have come to.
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
        let (id, Attempts { first, ports, prompt_bytes }) = (client.applicant.id, &client.attempts);
        let is_allowed = ports.len() < 3
            && first.is_some_and(|first| self.world.time() < first + Duration::from_secs(9))
            && self.ledger.ports.iter().any(|port| !ports.contains(port))
            && self.ledger.memory() + prompt_bytes <= self.director.limits().max_buffered_bytes;
        let memory = client.applicant.bytes + prompt_bytes;
        let mut route =
            async { request.retry(body, "it is gone").await.map(|it| (request, it)) }.boxed();
        let mut polled = self.poll(id, &mut route);
        if !is_allowed {
            assert!(matches!(polled.result, Poll::Ready(Err(refusal)) if refusal.status == 502));
            assert_eq!(
                polled.sightings,
                [Sighting::Ended(Outcome::EngineError)],
                "{id} may not retry"
            );
            self.count(Event::OutOfAttempts);
            self.ledger.close(id);
            return;
        }

        let start: Vec<_> = polled.sightings.drain(..2).collect();
        assert_eq!(start, [Sighting::Undone, Sighting::Admitted], "the retry of {id}");
        self.ledger.amend(id, |it| *it = Holding { memory, ..Holding::default() });
        if client.mishap == Some(Mishap::LeavesWhileRetrying) && Saboteur::delays(id) {
            self.schedule(Happening::Impatience(id), 15);
        }
        client.stage = Stage::Routing { route, is_doomed: false };
        self.follow(client, None, polled);
    }

    /// Checks a retry that has come to a refusal with this `status`.
    pub(super) fn assert_retry_failed(status: u16, sightings: &[Sighting], is_doomed: bool) {
        assert!(is_doomed, "a retry failed without cause: {status}");
        match sightings {
            [Sighting::Ended(Outcome::EngineError)] => assert_eq!(status, 502),
            [Sighting::Departed(_), Sighting::Ended(Outcome::Rejected)] => assert_eq!(status, 500),
            _ => panic!("a failed retry must end once, but the hooks saw {sightings:?}"),
        }
    }
}
