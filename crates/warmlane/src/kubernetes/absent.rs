//! Stands in for the module `kubernetes` in a build without that feature.

use anyhow::bail;
use axum::Router;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;
use warmlane_routes::Routes;

use crate::flags::PoolFlags;
use crate::readiness::Readiness;

#[derive(Clone)]
pub(crate) enum Kubernetes {}

impl Kubernetes {
    #[expect(clippy::unused_async, reason = "the real one waits")]
    pub(crate) async fn connect(_: &PoolFlags) -> anyhow::Result<Self> {
        bail!("this Warmlane was built without the Cargo feature `kubernetes`")
    }

    pub(crate) fn follow(
        &self,
        _: &Routes,
        _: &mut Readiness,
        _: &mut JoinSet<anyhow::Result<()>>,
    ) {
        match *self {}
    }

    pub(crate) fn lead(
        &self,
        _: &PoolFlags,
        _: &mut Readiness,
        _: CancellationToken,
    ) -> JoinHandle<()> {
        match *self {}
    }

    pub(crate) fn guard(&self, _: Router) -> Router {
        match *self {}
    }
}
