//! What one endpoint has been given to do.
//!
//! Times are seconds since the scorer began. Work is seconds on the reference engine.

use std::collections::BTreeMap;

use crate::pace::Timing;

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    /// All the prefill that it was ever given.
    work_given: f64,
    /// When it should have finished that.
    free_at: f64,
    /// [`Entry::work_given`] of each stream that has not begun, in the order that they were sent.
    silent_streams: BTreeMap<u64, f64>,
    entries: u64,
    context_tokens: u64,
}

/// A request to enter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub(crate) prefill: f64,
    /// The work to its first token that is not prefill.
    pub(crate) start_up: f64,
    /// The work for each token after that.
    pub(crate) step: f64,
    pub(crate) context_tokens: u64,
    pub(crate) is_streaming: bool,
}

/// One request in a [`Ledger`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) job: Job,
    number: u64,
    sent_at: f64,
    /// Whether it had next to nothing to wait for, so that its time shows the endpoint's speed.
    is_timed: bool,
    /// [`Ledger::work_given`] with this request's.
    work_given: f64,
}

impl Ledger {
    /// The prompt tokens of the requests in flight.
    pub(crate) fn context_tokens(&self) -> u64 {
        self.context_tokens
    }

    /// How long earlier prefill will keep a new request waiting.
    pub(crate) fn backlog(&self, now: f64, slowdown: f64) -> f64 {
        // The clock is all that tells of a response that is not streamed. But engines prefill in order,
        // so nothing behind a silent stream has been done, however late it is.
        let undone =
            self.silent_streams.first_key_value().map_or(0.0, |(_, given)| self.work_given - given);
        (self.free_at - now).max(slowdown * undone)
    }

    pub(crate) fn enter(&mut self, job: Job, now: f64, slowdown: f64) -> Entry {
        let is_timed = self.backlog(now, slowdown) < 0.1 * slowdown * (job.prefill + job.start_up);
        self.entries += 1;
        self.work_given += job.prefill;
        self.free_at = self.free_at.max(now) + slowdown * job.prefill;
        self.context_tokens += job.context_tokens;
        if job.is_streaming {
            self.silent_streams.insert(self.entries, self.work_given);
        }
        Entry { job, number: self.entries, sent_at: now, is_timed, work_given: self.work_given }
    }

    /// Notes a stream's first token, after which only later work can be left.
    pub(crate) fn begin(&mut self, entry: &Entry, now: f64, slowdown: f64) {
        // A stream that was overtaken is stuck somewhere else than in the queue.
        while self
            .silent_streams
            .first_key_value()
            .is_some_and(|(&number, _)| number <= entry.number)
        {
            self.silent_streams.pop_first();
        }
        self.free_at = self.end_of_later_work(entry, now, slowdown);
    }

    /// Notes the end of a request that the engine worked through.
    pub(crate) fn complete(&mut self, entry: &Entry, now: f64, slowdown: f64) {
        self.free_at = self.free_at.min(self.end_of_later_work(entry, now, slowdown));
        self.release(entry);
    }

    /// Notes the end of a request that gave no token, and takes back what is left of its prefill.
    pub(crate) fn withdraw(&mut self, entry: &Entry, now: f64, slowdown: f64) {
        let left = self.free_at - self.end_of_later_work(entry, now, slowdown);
        self.free_at -= left.clamp(0.0, slowdown * entry.job.prefill);
        self.release(entry);
    }

    fn release(&mut self, entry: &Entry) {
        self.silent_streams.remove(&entry.number);
        self.context_tokens = self.context_tokens.saturating_sub(entry.job.context_tokens);
    }

    fn end_of_later_work(&self, entry: &Entry, now: f64, slowdown: f64) -> f64 {
        now + slowdown * (self.work_given - entry.work_given)
    }
}

impl Entry {
    /// What it shows of the endpoint's speed that the request has had `steps` after its first token by `now`.
    pub(crate) fn timing(&self, steps: f64, now: f64) -> Option<Timing> {
        let work = self.job.prefill + self.job.start_up + steps * self.job.step;
        self.is_timed.then_some(Timing { work, seconds: now - self.sent_at })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(prefill: f64, is_streaming: bool) -> Job {
        Job { prefill, start_up: 0.0, step: 0.0, context_tokens: 5, is_streaming }
    }

    fn backlogs(ledger: &Ledger, times: [f64; 2]) -> String {
        format!("{:?}", times.map(|now| ledger.backlog(now, 2.0)))
    }

    #[test]
    fn the_backlog_of_whole_responses_drains_by_the_clock() {
        let mut ledger = Ledger::default();
        ledger.enter(job(1.0, false), 0.0, 2.0);
        ledger.enter(job(3.0, false), 1.0, 2.0);
        assert_eq!(backlogs(&ledger, [1.0, 9.0]), "[7.0, 0.0]");
    }

    #[test]
    fn work_behind_a_silent_stream_waits_for_it() {
        let mut ledger = Ledger::default();
        let first = ledger.enter(job(1.0, true), 0.0, 2.0);
        ledger.enter(job(3.0, false), 0.0, 2.0);
        assert_eq!(backlogs(&ledger, [0.0, 60.0]), "[8.0, 6.0]");
        ledger.begin(&first, 60.0, 2.0);
        assert_eq!(backlogs(&ledger, [61.0, 70.0]), "[5.0, 0.0]");
    }

    #[test]
    fn a_refused_request_takes_only_its_own_work_back() {
        let mut ledger = Ledger::default();
        ledger.enter(job(1.0, false), 0.0, 2.0);
        let refused = ledger.enter(job(30.0, true), 0.0, 2.0);
        ledger.withdraw(&refused, 0.0, 2.0);
        assert_eq!(
            (backlogs(&ledger, [0.0, 5.0]), ledger.context_tokens()),
            ("[2.0, 0.0]".to_owned(), 5)
        );
    }
}
