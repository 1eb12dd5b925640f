use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;

/// A request's body, which the first clone to be sent takes.
///
/// So it is there for another attempt if no connection is made, and is freed without waiting for the answer.
#[derive(Clone)]
pub(crate) struct UnsentBody(Arc<Mutex<Bytes>>);

impl UnsentBody {
    pub(crate) fn new(body: Bytes) -> Self {
        Self(Arc::new(Mutex::new(body)))
    }
}

impl Body for UnsentBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let body = std::mem::take(&mut *self.0.lock());
        Poll::Ready((!body.is_empty()).then(|| Ok(Frame::data(body))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.lock().is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.lock().len() as u64)
    }
}
