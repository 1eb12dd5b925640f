//! What asks for a reload of the profiles.

use std::future;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::sleep;
use warmlane_plugin::{FileChanges, Host};

use crate::profile::Origins;

/// How long a file must be unchanged before it is read, since a half-written one may be valid.
pub(super) const SETTLING: Duration = Duration::from_millis(300);

/// It is set up before the profiles are first read, so that no change is missed.
pub(crate) struct Triggers {
    hangup: Signal,
    files: Vec<FileChanges>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trigger {
    Hangup,
    FileChanged,
    PauseOver,
}

impl Triggers {
    pub(crate) fn listen(origins: &Origins, host: &Host) -> anyhow::Result<Self> {
        let hangup = signal(SignalKind::hangup()).context("cannot listen for signals")?;
        Ok(Self { hangup, files: origins.files().filter_map(|path| watch(path, host)).collect() })
    }

    pub(super) async fn next(&mut self, pause: Option<Duration>) -> Trigger {
        let files: FuturesUnordered<_> = self.files.iter_mut().map(FileChanges::changed).collect();
        let mut changes = files.filter(|&has_changed| future::ready(has_changed));
        tokio::select! {
            Some(()) = self.hangup.recv() => Trigger::Hangup,
            Some(_) = changes.next() => Trigger::FileChanged,
            () = sleep(pause.unwrap_or_default()), if pause.is_some() => Trigger::PauseOver,
            else => future::pending().await,
        }
    }
}

pub(super) fn watch(path: &Path, host: &Host) -> Option<FileChanges> {
    let warn = |error: &_| tracing::warn!(%error, "only SIGHUP will reload {}", path.display());
    host.watch_file(path).inspect_err(warn).ok()
}
