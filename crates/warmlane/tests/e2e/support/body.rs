//! The bodies that clients and pods send.

use std::io;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::wait::bounded;

pub(crate) type Body = BoxBody<Bytes, io::Error>;

/// A body whose length is declared.
pub(crate) fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed()
}

/// A body that is sent as it is fed.
pub(crate) fn streamed() -> (Feed, Body) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Feed(sender), BodyExt::boxed(StreamBody::new(UnboundedReceiverStream::new(receiver))))
}

/// Holds a body open.
pub(crate) struct Feed(mpsc::UnboundedSender<io::Result<Frame<Bytes>>>);

impl Feed {
    pub(crate) fn send(&self, chunk: impl AsRef<[u8]>) {
        self.0.send(Ok(Frame::data(Bytes::copy_from_slice(chunk.as_ref())))).unwrap();
    }

    /// Ends the body as HTTP requires.
    pub(crate) fn end(self) {
        drop(self.0);
    }

    /// Closes the connection in the middle of the body.
    pub(crate) fn cut(self) {
        self.0.send(Err(io::ErrorKind::BrokenPipe.into())).unwrap();
    }

    /// Waits until the other side has hung up.
    pub(crate) async fn abandoned(self) {
        bounded("the body's reader to hang up", self.0.closed()).await;
    }
}
