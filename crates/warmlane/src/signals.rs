use std::io::{self, IsTerminal};

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The signals that stop Warmlane.
pub(crate) struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
    had_terminal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// Ctrl-C, or a closed terminal: cut off what is in flight.
    Now,
    /// SIGTERM: let it finish.
    Drain,
}

impl Signals {
    pub(crate) fn listen() -> anyhow::Result<Self> {
        let listen = |kind| signal(kind).context("cannot listen for signals");
        // This one would end the process when a trace or a log reaches the limit on file size. With a
        // handler, which outlasts its listener, the write fails instead.
        drop(listen(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            hangup: listen(SignalKind::hangup())?,
            had_terminal: io::stderr().is_terminal(),
        })
    }

    /// The output of `work`, or `None` if a signal comes first.
    pub(crate) async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            output = Box::pin(work) => Some(output),
            _ = self.next() => None,
        }
    }

    pub(crate) async fn next(&mut self) -> Stop {
        // Any other SIGHUP asks for a reload.
        let terminal_closed =
            async { while self.hangup.recv().await.is_some() && io::stderr().is_terminal() {} };
        tokio::select! {
            _ = self.interrupt.recv() => Stop::Now,
            _ = self.terminate.recv() => Stop::Drain,
            () = terminal_closed, if self.had_terminal => Stop::Now,
        }
    }
}
