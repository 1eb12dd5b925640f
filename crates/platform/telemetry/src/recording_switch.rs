//! A recording that starts and stops while the server runs.

use std::io::Write;
use std::sync::{Arc, Weak};
use std::time::Instant;

use arc_swap::ArcSwapOption;
use warmlane_director::{Observer, Watcher};
use warmlane_plugin::{Host, InferenceRequest};

use crate::recorder::{RecordError, Recorder};

/// Observes requests for one recording at a time, if there is one.
#[derive(Debug)]
pub struct RecordingSwitch {
    host: Host,
    recorder: ArcSwapOption<Recorder>,
}

/// Stops its recording when it is dropped.
#[derive(Debug)]
pub struct Recording {
    switch: Arc<RecordingSwitch>,
    recorder: Weak<Recorder>,
}

impl RecordingSwitch {
    /// A switch that is off.
    pub fn new(host: &Host) -> Self {
        Self { host: host.clone(), recorder: ArcSwapOption::empty() }
    }

    /// Records to `out` the requests that come from now on: those for one base `model`, or all.
    pub fn start(
        self: &Arc<Self>,
        out: impl Write + Send + 'static,
        model: Option<String>,
    ) -> Result<Recording, RecordError> {
        if self.is_on() {
            return Err(RecordError::UnderWay);
        }
        let recorder = Arc::new(Recorder::detached(out, &self.host, model)?);
        let recording = Recording { switch: self.clone(), recorder: Arc::downgrade(&recorder) };
        let earlier = self.recorder.compare_and_swap(&None::<Arc<Recorder>>, Some(recorder));
        if earlier.is_some() { Err(RecordError::UnderWay) } else { Ok(recording) }
    }

    /// Takes no more requests. The output ends when those under way have.
    pub fn stop(&self) {
        self.recorder.store(None);
    }

    /// Whether it takes requests.
    pub fn is_on(&self) -> bool {
        self.recorder.load().is_some()
    }
}

impl Observer for RecordingSwitch {
    fn watch(self: Arc<Self>, request: &InferenceRequest, began: Instant) -> Option<Watcher> {
        self.recorder.load_full()?.watch(request, began)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // Another may have been started since this one was stopped.
        self.switch.recorder.compare_and_swap(&self.recorder.upgrade(), None);
    }
}
