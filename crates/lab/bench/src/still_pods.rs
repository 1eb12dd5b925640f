//! The real world, but for pods that answer at once and never change.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use warmlane_plugin::runtime::{World, Zmq};
use warmlane_plugin::{Host, PodRequest, PodResponse, async_trait};

use crate::workload::model_name;

pub(crate) struct StillPods {
    pub(crate) system: Host,
    /// How many models the pods serve in turn, by their ports from 1.
    pub(crate) models: u16,
    pub(crate) page: &'static str,
}

#[async_trait]
impl World for StillPods {
    fn now(&self) -> Instant {
        self.system.now()
    }

    fn random(&self) -> u64 {
        self.system.rng().bits()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.system.spawn(task);
    }

    async fn sleep(&self, duration: Duration) {
        self.system.sleep(duration).await;
    }

    async fn call(&self, request: PodRequest) -> io::Result<PodResponse> {
        if request.path != "/v1/models" {
            return Ok(PodResponse::new(200, self.page.into()));
        }
        let model = model_name((request.address.port() - 1) % self.models);
        Ok(PodResponse::new(200, format!(r#"{{"data":[{{"id":"{model}"}}]}}"#).into()))
    }

    async fn resolve(&self, _: &str) -> io::Result<Vec<IpAddr>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn read_file(&self, _: &Path, _: usize) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn watch_file(&self, _: &Path) -> io::Result<BoxStream<'static, ()>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn zmq(self: Arc<Self>) -> Arc<dyn Zmq> {
        self.system.zmq()
    }
}
