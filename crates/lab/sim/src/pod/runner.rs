use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use super::faults::{Fault, Faults};
use super::publisher::Publisher;
use crate::engine::{Engine, Event, Job, JobId, Refusal, Stats};

/// Steps an engine by the real clock, and hands each request its events.
pub(super) struct Runner {
    state: Mutex<State>,
    job_submitted: Notify,
    started: Instant,
    speed_up: f64,
    publisher: Option<Arc<Publisher>>,
}

struct State {
    engine: Engine,
    subscribers: BTreeMap<JobId, Subscriber>,
    first_tokens: FirstTokens,
}

/// How long jobs have waited for their first tokens, in the engine's time.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct FirstTokens {
    pub(super) count: usize,
    pub(super) total_wait: Duration,
}

struct Subscriber {
    choice: usize,
    submitted: Duration,
    /// Unbounded, because a slow client must not stall the engine. An answer's length bounds it.
    events: mpsc::UnboundedSender<(usize, Event)>,
}

/// The jobs of one request. Dropping it aborts those that have not finished.
pub(super) struct Submission {
    runner: Arc<Runner>,
    jobs: Vec<JobId>,
    events: mpsc::UnboundedReceiver<(usize, Event)>,
}

impl Runner {
    pub(super) fn new(
        mut engine: Engine,
        speed_up: f64,
        publisher: Option<Arc<Publisher>>,
    ) -> Self {
        if publisher.is_some() {
            engine.take_cache_events();
        }
        Self {
            state: Mutex::new(State {
                engine,
                subscribers: BTreeMap::new(),
                first_tokens: FirstTokens::default(),
            }),
            job_submitted: Notify::new(),
            started: Instant::now(),
            speed_up,
            publisher,
        }
    }

    /// Submits a job for each choice of a request: all of them or none.
    pub(super) fn submit(self: &Arc<Self>, jobs: Vec<Job>) -> Result<Submission, Refusal> {
        let (sender, events) = mpsc::unbounded_channel();
        let mut submission = Submission { runner: self.clone(), jobs: Vec::new(), events };
        // Declared after `submission`, so that a refusal unlocks before that is dropped.
        let mut state = self.state.lock();
        let now = self.now();
        for (choice, job) in jobs.into_iter().enumerate() {
            let id = state.engine.submit(job, now)?;
            let subscriber = Subscriber { choice, submitted: now, events: sender.clone() };
            state.subscribers.insert(id, subscriber);
            submission.jobs.push(id);
        }
        self.job_submitted.notify_one();
        Ok(submission)
    }

    pub(super) fn stats(&self) -> (Stats, FirstTokens) {
        let state = self.state.lock();
        (state.engine.stats(), state.first_tokens)
    }

    /// Runs until it is cancelled.
    pub(super) async fn run(self: Arc<Self>, faults: Faults) {
        // Each step starts when the last was due to end, so that late timers do not add up.
        // After a pause, the engine's first step is the wait for the new job, which catches up.
        let mut due = Duration::ZERO;
        let is_hung = |fault| matches!(fault, Some(Fault::Hang | Fault::Sleep));
        loop {
            if is_hung(faults.current()) {
                faults.until(|fault| !is_hung(fault)).await;
                due = self.now();
            }
            let step = self.state.lock().engine.begin_step(due);
            if let Some(duration) = step {
                due = due.saturating_add(duration);
                self.wait_until(due).await;
                self.publish();
                self.state.lock().end_step(self.now());
            } else {
                self.job_submitted.notified().await;
            }
        }
    }

    fn publish(&self) {
        if let Some(publisher) = &self.publisher
            && let events @ [_, ..] = &self.state.lock().engine.take_cache_events()[..]
        {
            publisher.publish(events);
        }
    }

    /// The engine's time.
    fn now(&self) -> Duration {
        scale(self.started.elapsed(), self.speed_up)
    }

    async fn wait_until(&self, due: Duration) {
        match due.checked_sub(self.now()) {
            Some(left) => tokio::time::sleep(scale(left, self.speed_up.recip())).await,
            // Even the shortest sleep takes a millisecond, which would cap the speed-up.
            None => tokio::task::yield_now().await,
        }
    }
}

fn scale(duration: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}

impl State {
    fn end_step(&mut self, now: Duration) {
        for &(id, event) in self.engine.end_step() {
            if let Some(Subscriber { choice, submitted, events }) = self.subscribers.get(&id) {
                if matches!(event, Event::FirstToken { .. }) {
                    let FirstTokens { count, total_wait } = &mut self.first_tokens;
                    *count += 1;
                    *total_wait = total_wait.saturating_add(now.saturating_sub(*submitted));
                }
                // A submission unsubscribes before it drops its receiver, so this cannot fail.
                _ = events.send((*choice, event));
            }
            if event == Event::Finished {
                self.subscribers.remove(&id);
            }
        }
    }
}

impl Submission {
    /// The next event and its choice, or `None` once every choice has finished.
    pub(super) async fn next(&mut self) -> Option<(usize, Event)> {
        self.events.recv().await
    }
}

impl Drop for Submission {
    fn drop(&mut self) {
        let mut state = self.runner.state.lock();
        for &id in &self.jobs {
            if state.subscribers.remove(&id).is_some() {
                state.engine.abort(id);
            }
        }
    }
}
