//! Turns one request's events into entries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use warmlane_director::{AttemptResult, Event, TicketStub};
use warmlane_types::{Failure, InferenceRequest};

use super::entry::{Entry, Record, Undecided};

/// Where the entries go.
pub(super) trait Book {
    /// Notes that `request` has joined the queue, and returns the number of its wait.
    fn begin_wait(&self, request: Arc<Undecided>, since: Instant, ticket: TicketStub) -> u64;

    /// Returns how long the wait of this `number` took.
    fn end_wait(&self, number: u64) -> Option<Duration>;

    /// Adds an entry, which counts as a request if it `is_first` of its request's. Returns its number.
    fn add(&self, entry: Entry, is_first: bool, now: Instant) -> u64;

    /// Notes that the attempt of the entry with this `number` has failed, and that another follows.
    fn end_attempt(&self, number: u64);

    /// Notes the end of the request whose last entry this is.
    fn end(&self, entry: (u64, Entry), result: Option<&AttemptResult>, now: Instant);
}

pub(super) struct Following<B> {
    book: B,
    began: Instant,
    stage: Stage,
}

/// How far one request has come.
enum Stage {
    Arriving,
    /// With how long it waited in the queue, if it did.
    Parsed(Option<Duration>),
    /// With the number of its wait.
    Waiting(u64),
    Decided {
        number: u64,
        record: Arc<Record>,
        has_output: bool,
    },
}

impl<B: Book> Following<B> {
    pub(super) fn new(book: B, began: Instant) -> Self {
        Self { book, began, stage: Stage::Arriving }
    }

    pub(super) fn on(&mut self, request: &InferenceRequest, now: Instant, event: &Event<'_>) {
        let Self { book, began, stage } = self;
        match (event, &mut *stage) {
            (Event::Chunk(response, _), Stage::Decided { record, has_output: has @ false, .. })
                if response.first_chunk.is_some()
                    && response.is_success()
                    && response.is_streaming =>
            {
                record.update(|course| course.first_token = response.first_chunk);
                *has = true;
            }
            (Event::Parsed { .. }, _) => *stage = Stage::Parsed(None),
            (Event::Queued { ticket: Some(ticket), .. }, _) => {
                let waiter = Undecided::new(request, *began);
                *stage = Stage::Waiting(book.begin_wait(waiter, now, ticket.clone()));
            }
            (Event::Dequeued(_), &mut Stage::Waiting(number)) => {
                *stage = Stage::Parsed(book.end_wait(number));
            }
            (Event::Decided(decision), earlier) => {
                let earlier = match earlier {
                    Stage::Decided { record, .. } => Some(record.course()),
                    _ => None,
                };
                let record = Record::new(Arc::clone(decision), now - *began, earlier.as_ref());
                let number = book.add(Entry::Decided(record.clone()), earlier.is_none(), now);
                *stage = Stage::Decided { number, record, has_output: false };
            }
            // A proxy's own retry belongs to the same decision.
            (Event::AttemptFailed(failed, _), Stage::Decided { record, .. })
                if failed.failure == Failure::Skipped =>
            {
                record.update(|course| course.sent = failed.elapsed);
            }
            (&Event::AttemptFailed(failed, result), Stage::Decided { number, record, .. })
                if failed.next.is_attempt() =>
            {
                record.update(|course| _ = course.ending.get_or_insert(result));
                book.end_attempt(*number);
            }
            (Event::Ended(ending), Stage::Decided { number, record, .. }) => {
                let result = ending.attempt();
                record.update(|course| course.ending = course.ending.or(result));
                book.end((*number, Entry::Decided(record.clone())), result.as_ref(), now);
            }
            (Event::Ended(_), &mut Stage::Waiting(number)) => {
                let waited = book.end_wait(number);
                self.abandon(request, waited, now);
            }
            (Event::Ended(_), &mut Stage::Parsed(waited)) => self.abandon(request, waited, now),
            _ => {}
        }
    }

    fn abandon(&self, request: &InferenceRequest, waited: Option<Duration>, now: Instant) {
        let entry = Entry::Abandoned(Undecided::new(request, self.began), waited);
        let number = self.book.add(entry.clone(), true, now);
        self.book.end((number, entry), None, now);
    }
}
