//! The prefill that this replica has sent to one endpoint.
//!
//! Times are seconds since the scorer began. Work is seconds by the engine model.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

#[derive(Debug, Default)]
pub(crate) struct Backlog {
    /// The jobs not yet known to be prefilled, in the order that they were sent, and when each should start.
    queue: BTreeMap<u64, (Job, f64)>,
    /// The prefill of those jobs.
    queued: f64,
    /// The part of that which is queued behind a stream that has no first token yet.
    blocked: f64,
    queued_streams: usize,
    /// When it should have finished all prefill.
    free_at: f64,
    entries: u64,
}

/// The estimated work of one request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub(crate) prefill: f64,
    pub(crate) is_streaming: bool,
}

/// One request in a [`Backlog`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry(u64);

impl Backlog {
    /// How long earlier prefill will keep a new request waiting.
    pub(crate) fn wait(&self, now: f64, slowdown: f64) -> f64 {
        // Only elapsed time shows progress on a response that is not streamed. But engines prefill
        // in order, so all work behind a stream without a first token is still to do.
        (self.free_at - now).max(slowdown * self.blocked)
    }

    /// That wait by the clock alone.
    pub(crate) fn expected_wait(&self, now: f64) -> f64 {
        (self.free_at - now).max(0.0)
    }

    /// How many jobs, of `at_most`, should not have started yet.
    pub(crate) fn unstarted(&self, now: f64, at_most: usize) -> usize {
        self.queue.values().rev().take(at_most).take_while(|&&(_, start)| start > now).count()
    }

    pub(crate) fn enter(&mut self, job: Job, now: f64, slowdown: f64) -> Entry {
        let start = self.free_at.max(now);
        self.entries += 1;
        self.free_at = start + slowdown * job.prefill;
        self.queue.insert(self.entries, (job, start));
        self.queued += job.prefill;
        self.blocked += if self.queued_streams > 0 { job.prefill } else { 0.0 };
        self.queued_streams += usize::from(job.is_streaming);
        Entry(self.entries)
    }

    /// Notes a stream's first token: its prefill and all earlier ones are done.
    pub(crate) fn begin(&mut self, entry: Entry, now: f64, slowdown: f64) {
        if self.dequeue(..=entry.0) {
            self.free_at = now + slowdown * self.queued;
        }
    }

    /// Notes the end of a request that gave output: its prefill and all earlier ones are done.
    pub(crate) fn complete(&mut self, entry: Entry, now: f64, slowdown: f64) {
        self.release(..=entry.0, now, slowdown);
    }

    /// Notes the end of a request that gave no token, which says nothing of those before it.
    pub(crate) fn withdraw(&mut self, entry: Entry, now: f64, slowdown: f64) {
        self.release(entry.0..=entry.0, now, slowdown);
    }

    fn release(&mut self, done: impl RangeBounds<u64>, now: f64, slowdown: f64) {
        self.dequeue(done);
        self.free_at = self.free_at.min(now + slowdown * self.queued);
    }

    /// Takes the jobs with these `numbers` out of the queue, and returns whether there were any.
    fn dequeue(&mut self, numbers: impl RangeBounds<u64>) -> bool {
        let before = self.queue.len();
        for (_, (job, _)) in self.queue.extract_if(numbers, |_, _| true) {
            self.queued = (self.queued - job.prefill).max(0.0);
            self.queued_streams -= usize::from(job.is_streaming);
        }
        self.blocked = if self.queued_streams > 0 { self.queued } else { 0.0 };
        for (job, _) in self.queue.values().take_while(|_| self.queued_streams > 0) {
            self.blocked = (self.blocked - job.prefill).max(0.0);
            if job.is_streaming {
                break;
            }
        }
        self.queue.len() < before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(prefill: f64, is_streaming: bool) -> Job {
        Job { prefill, is_streaming }
    }

    fn waits(backlog: &Backlog, times: [f64; 2]) -> String {
        format!("{:?}", times.map(|now| backlog.wait(now, 2.0)))
    }

    #[test]
    fn the_backlog_of_whole_responses_drains_by_the_clock() {
        let mut backlog = Backlog::default();
        backlog.enter(job(1.0, false), 0.0, 2.0);
        backlog.enter(job(3.0, false), 1.0, 2.0);
        assert_eq!(waits(&backlog, [1.0, 9.0]), "[7.0, 0.0]");
    }

    #[test]
    fn work_behind_a_silent_stream_waits_for_it() {
        let mut backlog = Backlog::default();
        let first = backlog.enter(job(1.0, true), 0.0, 2.0);
        backlog.enter(job(3.0, false), 0.0, 2.0);
        assert_eq!(waits(&backlog, [0.0, 60.0]), "[8.0, 6.0]");
        backlog.begin(first, 60.0, 2.0);
        assert_eq!(waits(&backlog, [61.0, 70.0]), "[5.0, 0.0]");
    }

    #[test]
    fn withdrawn_work_does_not_come_back() {
        let mut backlog = Backlog::default();
        let first = backlog.enter(job(1.0, true), 0.0, 2.0);
        let refused = backlog.enter(job(400.0, true), 0.0, 2.0);
        backlog.withdraw(refused, 0.0, 2.0);
        backlog.begin(first, 2.0, 2.0);
        assert_eq!(waits(&backlog, [2.0, 3.0]), "[0.0, 0.0]");
    }

    #[test]
    fn a_refused_request_takes_only_its_own_work_back() {
        let mut backlog = Backlog::default();
        backlog.enter(job(1.0, false), 0.0, 2.0);
        let refused = backlog.enter(job(30.0, true), 0.0, 2.0);
        backlog.withdraw(refused, 0.0, 2.0);
        assert_eq!(waits(&backlog, [0.0, 5.0]), "[2.0, 0.0]");
    }
}
