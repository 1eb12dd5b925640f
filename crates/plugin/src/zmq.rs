use std::io;
use std::net::SocketAddr;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;

/// The messages of one connection, each a list of frames. An error is its last item.
pub type Messages = BoxStream<'static, io::Result<Vec<Bytes>>>;

/// The ZeroMQ sockets of a [`World`](crate::runtime::World). By default every call fails.
#[async_trait]
#[expect(unused_variables, reason = "the default methods name their parameters for the docs")]
pub trait Zmq: Send + Sync {
    /// Connects to a publisher, for the messages whose first frame starts with `topic`.
    async fn subscribe(&self, publisher: SocketAddr, topic: &str) -> io::Result<Messages> {
        Err(io::ErrorKind::ConnectionRefused.into())
    }

    /// Listens for publishers, and subscribes to `topic` on each that connects.
    async fn listen(
        &self,
        address: SocketAddr,
        topic: &str,
    ) -> io::Result<BoxStream<'static, Messages>> {
        Err(io::ErrorKind::AddrNotAvailable.into())
    }

    /// Sends one message to a router, and returns what it sends back.
    async fn ask(&self, router: SocketAddr, question: Vec<Bytes>) -> io::Result<Messages> {
        Err(io::ErrorKind::ConnectionRefused.into())
    }
}

/// No sockets at all.
#[async_trait]
impl Zmq for () {}
