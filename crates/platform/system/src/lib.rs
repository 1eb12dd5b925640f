//! The real world behind a [`Host`]: clock, tasks, network and files.

#![expect(clippy::disallowed_methods, reason = "this crate is what `Host` stands for")]

mod client;
mod file;
mod redirect;
#[cfg(test)]
mod test_pod;
mod tls;
mod watch;
mod zmq;

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use tokio::runtime::Handle;
use warmlane_plugin::runtime::{World, Zmq};
use warmlane_plugin::{Host, PodRequest, PodResponse, async_trait};

use crate::client::PodClient;

/// A [`Host`] on the operating system, whose tasks run on the current tokio runtime.
///
/// # Panics
///
/// If it is called outside a tokio runtime.
pub fn host() -> Host {
    Host::new(Arc::new(System { runtime: Handle::current(), pods: PodClient::new() }))
}

struct System {
    runtime: Handle,
    pods: PodClient,
}

#[async_trait]
impl World for System {
    fn now(&self) -> Instant {
        tokio::time::Instant::now().into_std()
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.runtime.spawn(task);
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    async fn call(&self, request: PodRequest) -> io::Result<PodResponse> {
        self.pods.call(request).await
    }

    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        Ok(tokio::net::lookup_host((name, 0)).await?.map(|address| address.ip()).collect())
    }

    async fn read_file(&self, path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
        file::read(path, max_bytes).await
    }

    fn watch_file(&self, path: &Path) -> io::Result<BoxStream<'static, ()>> {
        watch::changes(path)
    }

    fn zmq(self: Arc<Self>) -> Arc<dyn Zmq> {
        Arc::new(zmq::Sockets)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn keeps_time_by_the_runtime() {
        let host = host();
        let start = host.now();
        host.sleep(Duration::from_secs(90)).await;
        assert_eq!((host.now() - start).as_secs(), 90);
    }

    #[tokio::test]
    async fn spawns_from_any_thread() {
        let host = host();
        let (sender, receiver) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || host.spawn(async { sender.send(7).unwrap() }));
        assert_eq!(receiver.await, Ok(7));
    }

    #[tokio::test]
    async fn seeds_each_source_of_randomness_anew() {
        let host = host();
        assert_ne!(host.rng().bits(), host.rng().bits());
    }

    #[tokio::test]
    async fn resolves_localhost() {
        let addresses = host().resolve("localhost").await.unwrap();
        assert!(addresses.iter().any(IpAddr::is_loopback), "{addresses:?}");
    }
}
