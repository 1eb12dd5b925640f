//! The modelled engines' KV events, delivered at once and never lost.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedSender};
use warmlane_plugin::Bytes;
use warmlane_plugin::runtime::{Messages, Zmq};
use warmlane_sim::engine::CacheEvent;
use warmlane_sim::kv_events::{Batcher, Encoding};

use crate::wire::{self, MODEL};

/// One for each pod. A pod publishes on the port that it serves on.
pub(crate) struct Publishers(Vec<Mutex<Publisher>>);

struct Publisher {
    batcher: Batcher,
    subscribers: Vec<UnboundedSender<Vec<Bytes>>>,
}

impl Publishers {
    pub(crate) fn new(pods: usize) -> Self {
        let publisher = |port| {
            let batcher = Batcher::new(wire::address(port), MODEL, Encoding::Maps);
            Mutex::new(Publisher { batcher, subscribers: Vec::new() })
        };
        Self((1..=u16::MAX).take(pods).map(publisher).collect())
    }

    pub(crate) fn has_subscribers(&self) -> bool {
        self.0.iter().any(|publisher| !publisher.lock().subscribers.is_empty())
    }

    pub(crate) fn publish(&self, pod: usize, time: Duration, events: &[CacheEvent]) {
        if !events.is_empty() {
            let Publisher { batcher, subscribers } = &mut *self.0[pod].lock();
            let message = batcher.message(time, events);
            subscribers.retain(|subscriber| subscriber.send(message.clone()).is_ok());
        }
    }
}

fn connect(publisher: &Mutex<Publisher>) -> Messages {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    publisher.lock().subscribers.push(sender);
    stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).boxed()
}

#[async_trait]
impl Zmq for Publishers {
    async fn subscribe(&self, publisher: SocketAddr, _: &str) -> io::Result<Messages> {
        let publisher =
            usize::from(publisher.port()).checked_sub(1).and_then(|pod| self.0.get(pod));
        publisher.map(connect).ok_or(io::ErrorKind::ConnectionRefused.into())
    }

    async fn listen(&self, _: SocketAddr, _: &str) -> io::Result<BoxStream<'static, Messages>> {
        let connections: Vec<_> = self.0.iter().map(connect).collect();
        Ok(stream::iter(connections).chain(stream::pending()).boxed())
    }

    /// A replay is always empty, since no event is ever lost.
    async fn ask(&self, _: SocketAddr, _: Vec<Bytes>) -> io::Result<Messages> {
        Ok(stream::iter([Ok(vec![Bytes::new()])]).boxed())
    }
}
