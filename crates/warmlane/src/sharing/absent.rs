//! Stands in for the module `sharing` in a build without the feature `shared-state`.

use anyhow::ensure;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use warmlane_director::Director;
use warmlane_plugin::Host;

use crate::flags::ServerFlags;
use crate::readiness::Readiness;

pub(crate) enum Sharing {}

impl Sharing {
    #[expect(clippy::unused_async, reason = "the real one waits")]
    pub(crate) async fn new(
        flags: &ServerFlags,
        _: &Director,
        _: &Host,
    ) -> anyhow::Result<Option<Self>> {
        ensure!(
            flags.state.url().is_none(),
            "this Warmlane was built without the Cargo feature `shared-state`"
        );
        Ok(None)
    }

    pub(crate) fn start(self, _: &mut Readiness, _: CancellationToken) -> JoinHandle<()> {
        match self {}
    }
}
