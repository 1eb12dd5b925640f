//! Two ranks that publish on the ports 5557 and 5558, and replay on 5600 and 5601.

use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use rmp::encode;
use tokio::sync::mpsc::{self, UnboundedSender};
use warmlane_plugin::runtime::{Messages, Zmq};
use warmlane_plugin::{Bytes, async_trait};

#[derive(Default)]
pub(super) struct Engines {
    ranks: [Mutex<Rank>; 2],
    listener: Mutex<Option<UnboundedSender<Vec<Bytes>>>>,
    pub(super) overflow: Mutex<Option<Overflow>>,
}

/// What a replay socket does once 1,000 messages wait in it, by how soon its reader makes room.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::enum_variant_names, reason = "each is a sentence")]
pub(super) enum Overflow {
    DropsTheRest,
    DropsAllButTheMarker,
    DropsSome,
}

#[derive(Default)]
struct Rank {
    sent: Vec<Vec<Bytes>>,
    subscriber: Option<UnboundedSender<Vec<Bytes>>>,
}

/// A batch that stores `tokens` in blocks of two, each named by its last token.
pub(super) fn stored(tokens: Range<u8>) -> Vec<u8> {
    stored_with(tokens, "GPU", "")
}

pub(super) fn stored_with(tokens: Range<u8>, medium: &str, adapter: &str) -> Vec<u8> {
    static CLOCK: AtomicU32 = AtomicU32::new(0);
    let mut out = vec![0x92];
    encode::write_u32(&mut out, CLOCK.fetch_add(1, Relaxed)).unwrap();
    out.extend(b"\x91\x98\xabBlockStored");
    let list = |items: Vec<u8>| [vec![0x90 | u8::try_from(items.len()).unwrap()], items].concat();
    out.extend(list(tokens.clone().skip(1).step_by(2).collect()));
    out.push(if tokens.start == 1 { 0xc0 } else { tokens.start - 1 });
    out.extend(list(tokens.collect()));
    out.extend([2, 0xc0]);
    encode::write_str(&mut out, medium).unwrap();
    encode::write_str(&mut out, adapter).unwrap();
    out
}

fn message(topic: &str, sequence: usize, batch: Vec<u8>) -> Vec<Bytes> {
    vec![topic.to_owned().into(), (sequence as u64).to_be_bytes().to_vec().into(), batch.into()]
}

fn connection() -> (UnboundedSender<Vec<Bytes>>, Messages) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    (sender, stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).boxed())
}

impl Engines {
    /// Publishes a batch that reaches no subscriber.
    pub(super) fn lose(&self, rank: usize, batch: Vec<u8>) {
        let sent = &mut self.ranks[rank].lock().sent;
        sent.push(message("kv@", sent.len(), batch));
    }

    pub(super) fn publish(&self, rank: usize, batch: Vec<u8>) {
        self.lose(rank, batch);
        let Rank { sent, subscriber } = &*self.ranks[rank].lock();
        subscriber.as_ref().unwrap().send(sent.last().unwrap().clone()).unwrap();
    }

    pub(super) fn restart(&self, rank: usize) {
        *self.ranks[rank].lock() = Rank::default();
    }

    pub(super) fn send_to_listener(&self, topic: &str, sequence: usize, batch: Vec<u8>) {
        self.listener.lock().as_ref().unwrap().send(message(topic, sequence, batch)).unwrap();
    }
}

#[async_trait]
impl Zmq for Engines {
    async fn subscribe(&self, publisher: SocketAddr, _: &str) -> io::Result<Messages> {
        let (sender, messages) = connection();
        let rank = self.ranks.get(usize::from(publisher.port().wrapping_sub(5557)));
        rank.ok_or(io::ErrorKind::ConnectionRefused)?.lock().subscriber = Some(sender);
        Ok(messages)
    }

    async fn listen(&self, _: SocketAddr, _: &str) -> io::Result<BoxStream<'static, Messages>> {
        let (sender, messages) = connection();
        *self.listener.lock() = Some(sender);
        Ok(stream::iter([messages]).boxed())
    }

    async fn ask(&self, router: SocketAddr, question: Vec<Bytes>) -> io::Result<Messages> {
        let start = usize::from(u16::from_be_bytes([question[1][6], question[1][7]]));
        let sent = self.ranks[usize::from(router.port() - 5600)].lock().sent.clone();
        let end = message("", usize::MAX, Vec::new());
        let mut answer: Vec<_> = sent.into_iter().skip(start).chain([end]).collect();
        let length = answer.len();
        match self.overflow.lock().filter(|_| length > 1000) {
            Some(Overflow::DropsTheRest) => answer.truncate(1000),
            Some(Overflow::DropsAllButTheMarker) => drop(answer.drain(1000..length - 1)),
            Some(Overflow::DropsSome) => drop(answer.drain(1000..length.min(1200))),
            None => {}
        }
        Ok(stream::iter(answer).map(Ok).chain(stream::pending()).boxed())
    }
}
