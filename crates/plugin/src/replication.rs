use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use warmlane_types::EndpointKey;

use crate::Error;

/// The most that an [`Outbox`] holds while the store is unreachable.
const OUTBOX_BYTES: usize = 16 << 20;

/// Keeps state that replicas share. It is for Warmlane's own plugins, and may change in any release.
pub trait Replicated: Send + Sync {
    /// A name that is the same wherever the bytes mean the same, as `FAMILY:SETTING=VALUE`. It is a stored
    /// format, and so must not depend on what a profile calls the plugin.
    fn kind(&self) -> String;

    /// Its share of the room for snapshots, against that of the other kinds.
    fn weight(&self) -> usize;

    /// The oldest changes that are not yet taken, in not much more than `max_bytes`. None are kept
    /// before the first call.
    fn take_changes(&self, max_bytes: usize) -> Changes;

    /// Changes that would bring back all that it knows of `endpoints`, or the latest `max_bytes` of that.
    fn snapshot(&self, endpoints: &[EndpointKey], max_bytes: usize) -> Vec<u8>;

    /// Makes another replica's changes, or those of a snapshot. It may get the same ones twice.
    fn apply(&self, changes: &[u8]) -> Result<(), Error>;
}

/// What [`Replicated::take_changes`] returns.
#[derive(Debug, Default)]
pub struct Changes {
    /// Empty if there are none.
    pub bytes: Vec<u8>,
    /// How many older ones were dropped because the outbox was full.
    pub dropped: u64,
}

/// Changes that wait to be sent. When it is full the oldest go, as they would from a cache.
#[derive(Debug)]
pub struct Outbox<T> {
    is_open: AtomicBool,
    queue: Mutex<Queue<T>>,
}

#[derive(Debug)]
struct Queue<T> {
    changes: VecDeque<(T, usize)>,
    bytes: usize,
    dropped: u64,
}

impl<T> Default for Outbox<T> {
    fn default() -> Self {
        let queue = Queue { changes: VecDeque::new(), bytes: 0, dropped: 0 };
        Self { is_open: AtomicBool::new(false), queue: Mutex::new(queue) }
    }
}

impl<T> Outbox<T> {
    /// Whether anyone takes from it. Until then there is no need to make changes for it.
    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    /// Adds a change that holds `heap_bytes` besides its own size, if it is open.
    pub fn push(&self, change: T, heap_bytes: usize) {
        if !self.is_open() {
            return;
        }
        let (mut queue, bytes) = (self.queue.lock(), size_of::<(T, usize)>() + heap_bytes);
        queue.changes.push_back((change, bytes));
        queue.bytes += bytes;
        while queue.bytes > OUTBOX_BYTES && queue.pop().is_some() {
            queue.dropped += 1;
        }
    }

    /// Opens it, and hands `take` the oldest changes for as long as that asks for more. Returns how many
    /// have been dropped since the last call.
    pub fn drain(&self, mut take: impl FnMut(T) -> bool) -> u64 {
        self.is_open.store(true, Relaxed);
        // The lock is not held while a change is encoded.
        let next = || self.queue.lock().pop();
        while next().is_some_and(&mut take) {}
        std::mem::take(&mut self.queue.lock().dropped)
    }
}

impl<T> Queue<T> {
    fn pop(&mut self) -> Option<T> {
        let (change, bytes) = self.changes.pop_front()?;
        self.bytes -= bytes;
        Some(change)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_nothing_until_it_is_drained_and_then_the_latest_that_fit() {
        let (outbox, mut taken) = (Outbox::default(), Vec::new());
        let mut drain = || {
            outbox.drain(|change| {
                taken.push(change);
                true
            })
        };
        outbox.push(0, 0);
        assert_eq!(drain(), 0);
        for change in 1..=5 {
            outbox.push(change, OUTBOX_BYTES / 4);
        }
        assert_eq!((drain(), taken), (2, vec![3, 4, 5]));
    }
}
