//! Has the main profile's authenticator read its file, and again when that changes.

use std::future;

use anyhow::anyhow;
use tokio::time::{Instant, sleep_until};
use warmlane_plugin::runtime::{Named, Pipeline, catch_panic};
use warmlane_plugin::{Authenticator, FileChanges, Host};

use super::triggers::{SETTLING, watch};

pub(crate) struct Keys {
    authenticator: Option<Named<dyn Authenticator>>,
    changes: Option<FileChanges>,
    /// When the file will have been unchanged for long enough.
    due: Option<Instant>,
}

impl Keys {
    /// Returns once the authenticator of `pipeline`, if it has one, is ready for requests.
    pub(crate) async fn load(pipeline: &Pipeline, host: &Host) -> anyhow::Result<Self> {
        let authenticator = pipeline.authenticator.clone();
        let changes = authenticator.as_ref().and_then(|it| watch(it.plugin.file()?, host));
        let keys = Self { authenticator, changes, due: None };
        keys.reload().await?;
        Ok(keys)
    }

    pub(super) fn reload(&self) -> impl Future<Output = anyhow::Result<()>> + use<> {
        let authenticator = self.authenticator.clone();
        async move {
            let Some(Named { plugin, .. }) = authenticator else { return Ok(()) };
            catch_panic(async { plugin.load().await }).await.map_err(|error| anyhow!("{error}"))
        }
    }

    /// Waits until the file has changed and settled. It can be cancelled without loss.
    pub(super) async fn changed(&mut self) {
        loop {
            let changed = async { self.changes.as_mut()?.changed().await.then_some(()) };
            tokio::select! {
                Some(()) = changed => self.due = Some(Instant::now() + SETTLING),
                () = sleep_until(self.due.unwrap_or_else(Instant::now)), if self.due.is_some() => {
                    return self.due = None;
                }
                else => future::pending().await,
            }
        }
    }
}
