//! A thread that writes what requests hand it, so that none of them waits for a file.

use std::sync::Once;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;
use std::{io, thread};

use parking_lot::Mutex;
use warmlane_metrics::Counter;

pub(crate) const QUEUE_LINES: usize = 4096;

/// How long a file that does not take its last lines may hold up the end of the process.
const CLOSING_TIME: Duration = Duration::from_secs(5);

/// Takes lines without waiting. Dropping it waits for them to be written.
pub(crate) struct Background<T> {
    // Fields drop in order: the queue closes, and then the thread is awaited.
    queue: SyncSender<T>,
    closing: Closing,
    dropped: Counter,
    warning: Once,
}

impl<T: Send + 'static> Background<T> {
    /// Starts a thread that has `write` empty the queue. `what` names its file in the log.
    pub(crate) fn start(
        what: &'static str,
        dropped: Counter,
        write: impl FnOnce(&Receiver<T>) + Send + 'static,
    ) -> io::Result<Self> {
        let ((queue, lines), (done, is_done)) = (mpsc::sync_channel(QUEUE_LINES), mpsc::channel());
        thread::Builder::new().name(what.to_owned()).spawn(move || {
            write(&lines);
            drop(done);
        })?;
        Ok(Self {
            queue,
            closing: Closing(what, Some(is_done.into())),
            dropped,
            warning: Once::new(),
        })
    }

    /// Has dropping it not wait, for when a request may be the last to hold it.
    pub(crate) fn detach(&mut self) {
        self.closing.1 = None;
    }

    /// Drops and counts a `line` for which the queue has no room.
    pub(crate) fn send(&self, line: T) {
        if self.queue.try_send(line).is_err() {
            self.dropped.increment();
            self.warning.call_once(|| {
                tracing::warn!(
                    "the {} is losing requests: the file is not keeping up",
                    self.closing.0
                );
            });
        }
    }
}

/// Waits, when it is dropped, for the other end to be dropped. The lock only makes it `Sync`.
struct Closing(&'static str, Option<Mutex<Receiver<()>>>);

impl Drop for Closing {
    fn drop(&mut self) {
        let ended = self.1.as_mut().map(|it| it.get_mut().recv_timeout(CLOSING_TIME));
        if ended == Some(Err(RecvTimeoutError::Timeout)) {
            tracing::warn!("the {} lacks its last requests: the file does not take them", self.0);
        }
    }
}
