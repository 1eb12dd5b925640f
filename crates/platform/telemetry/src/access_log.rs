//! One line of JSON for each request.

mod file;
mod line;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, io};

use warmlane_director::{Event, Observer, Watcher};
use warmlane_metrics::{Counter, metrics};
use warmlane_plugin::{Host, InferenceRequest};

use self::file::LogFile;
use self::line::{Line, Progress};
use crate::background::Background;

metrics! {
    /// With `--access-log`: requests that are missing from it, since its file was full or slow.
    DROPPED: Counter = "warmlane_access_log_lines_dropped_total", [];
}

/// An access log that is being written. It is complete once this has been dropped.
pub struct AccessLog {
    thread: Background<Line>,
}

impl AccessLog {
    /// Starts appending to the file at `path`, or to standard output if that is `-`.
    pub fn start(path: &Path, host: &Host) -> io::Result<Self> {
        let dropped = host.metrics().series(&DROPPED, []);
        let file = LogFile::open(path, dropped.clone())?;
        let thread = Background::start("access log", dropped, move |lines| file.run(lines))?;
        Ok(Self { thread })
    }
}

impl Observer for AccessLog {
    fn watch(self: Arc<Self>, _: &InferenceRequest, began: Instant) -> Option<Watcher> {
        let mut progress = Progress::new(began);
        Some(Box::new(move |request, now, event| {
            progress.note(event, now);
            if let Event::Ended(ending) = event {
                self.thread.send(Line::new(request, &progress, ending, now));
            }
        }))
    }
}

impl fmt::Debug for AccessLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AccessLog").finish_non_exhaustive()
    }
}
