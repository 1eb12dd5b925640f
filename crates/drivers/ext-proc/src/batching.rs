//! Sets how much the HTTP/2 server writes and reads at a time.

use std::io::{self, Cursor};
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::JoinHandle;
use tokio_util::io::{poll_read_buf, poll_write_buf};

/// The most that is taken in one read.
const READ_BYTES: usize = 64 << 10;

/// After reading so much, the connection lets its streams take it.
const TURN_BYTES: usize = 256 << 10;

/// The most that is gathered for one write.
const WRITE_BYTES: usize = 256 << 10;

/// A write of this size is most likely a part of a body, of which more follows.
const LARGE_WRITE_BYTES: usize = 8 << 10;

/// A socket for `h2`, which by itself reads 8 KiB at a time, reads all that has come before any stream
/// runs, and writes and flushes each frame of a body, of 16 KiB. It goes beneath any TLS, which reads 4 KiB.
///
/// A flush that follows a large write is put off until the next flush or read. That comes without a wait,
/// since the task is woken and `h2` does both whenever it is polled.
///
/// An idle one holds no buffer, since a proxy may keep thousands of connections.
#[derive(Debug)]
pub struct Batching<Io> {
    io: Io,
    unread: BytesMut,
    turn_bytes: usize,
    /// An empty task that is queued behind the streams. To yield would not do, since the server polls
    /// again for each stream that it accepts.
    pause: Option<JoinHandle<()>>,
    unsent: Cursor<Vec<u8>>,
    expects_more: bool,
}

impl<Io> Batching<Io> {
    /// Wraps a new connection.
    pub fn new(io: Io) -> Self {
        let (unread, unsent) = Default::default();
        Self { io, unread, turn_bytes: 0, pause: None, unsent, expects_more: false }
    }
}

impl<Io: AsyncRead + AsyncWrite + Unpin> Batching<Io> {
    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // The peer may be waiting for it. If the socket is full, the read goes on all the same.
        _ = self.poll_send(context)?;
        let (mut buffer, earlier) = (mem::take(&mut self.unread), mem::take(&mut self.turn_bytes));
        if earlier >= TURN_BYTES {
            self.pause = Some(tokio::spawn(async {}));
        }
        if let Some(pause) = &mut self.pause {
            ready!(pause.poll_unpin(context))?;
            self.pause = None;
        }
        buffer.reserve(READ_BYTES);
        let read = ready!(poll_read_buf(Pin::new(&mut self.io), context, &mut buffer))?;
        (self.unread, self.turn_bytes) = (buffer, earlier + read);
        Poll::Ready(Ok(()))
    }
}

impl<Io: AsyncWrite + Unpin> Batching<Io> {
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.unsent.has_remaining() {
            if ready!(poll_write_buf(Pin::new(&mut self.io), context, &mut self.unsent))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
        }
        self.unsent = Cursor::default();
        Poll::Ready(Ok(()))
    }
}

impl<Io: AsyncRead + AsyncWrite + Unpin> AsyncRead for Batching<Io> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            ready!(self.poll_fill(context))?;
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..length]);
        self.unread.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Batching<Io> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let bytes = &bytes[..bytes.len().min(WRITE_BYTES)];
        if self.unsent.get_ref().len() + bytes.len() > WRITE_BYTES {
            ready!(self.poll_send(context))?;
        }
        self.expects_more = bytes.len() >= LARGE_WRITE_BYTES;
        let unsent = self.unsent.get_mut();
        if unsent.len() + bytes.len() >= LARGE_WRITE_BYTES {
            unsent.reserve_exact(WRITE_BYTES - unsent.len());
        }
        unsent.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if mem::take(&mut self.expects_more) {
            context.waker().wake_by_ref();
            return Poll::Ready(Ok(()));
        }
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::future;
    use std::sync::mpsc;
    use std::time::Duration;

    use bytes::Bytes;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex, join, repeat, sink};
    use tokio::time::timeout;

    use super::*;

    /// Reports the size of each write.
    struct Writes(DuplexStream, mpsc::Sender<usize>);

    impl AsyncWrite for Writes {
        fn poll_write(
            mut self: Pin<&mut Self>,
            context: &mut Context<'_>,
            bytes: &[u8],
        ) -> Poll<io::Result<usize>> {
            let size = ready!(Pin::new(&mut self.0).poll_write(context, bytes))?;
            self.1.send(size).unwrap();
            Poll::Ready(Ok(size))
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    /// The writes that bring an `h2` client pieces of these `sizes`, through a pipe of `pipe_bytes`.
    async fn writes(sizes: &[usize], pipe_bytes: usize) -> Vec<usize> {
        let ((requests, input), (output, replies)) = (duplex(1 << 20), duplex(pipe_bytes));
        let mut client = h2::client::Builder::new();
        client.initial_window_size(1 << 24).initial_connection_window_size(1 << 24);
        let (mut client, driver) =
            client.handshake::<_, Bytes>(join(replies, requests)).await.unwrap();
        tokio::spawn(driver);
        let request = http::Request::get("http://localhost/").body(()).unwrap();
        let (response, _) = client.send_request(request, true).unwrap();

        let (report, writes) = mpsc::channel();
        let io = Batching::new(join(input, Writes(output, report)));
        let mut server = h2::server::handshake::<_>(io).await.unwrap();
        let (_, mut respond) = server.accept().await.unwrap().unwrap();
        tokio::spawn(future::poll_fn(move |context| server.poll_closed(context)));
        let mut body = respond.send_response(http::Response::new(()), false).unwrap();
        let mut response = response.await.unwrap().into_body();
        writes.try_iter().for_each(drop);

        let pieces = sizes.iter().map(|&size| (0..=250).cycle().take(size).collect::<Bytes>());
        pieces.clone().for_each(|piece| body.send_data(piece, false).unwrap());
        let (sent, mut received) = (pieces.flatten().collect::<Vec<_>>(), Vec::new());
        while received.len() < sent.len() {
            received.extend(response.data().await.unwrap().unwrap());
        }
        assert!(received == sent);
        writes.try_iter().collect()
    }

    #[tokio::test]
    async fn events_take_one_write_and_a_prompt_a_few() {
        assert_eq!(writes(&[1000; 10], 1 << 20).await.len(), 1);
        assert_eq!(writes(&[1000; 100], 1 << 20).await.len(), 1);
        assert_eq!(writes(&[400_000], 1 << 20).await.len(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn every_byte_arrives_though_nothing_follows_it() {
        for size in [1, 1024, 10_000, 16_384, 16_385, WRITE_BYTES, 3 * WRITE_BYTES + 10_000] {
            for pipe_bytes in [1000, 1 << 20] {
                let sizes = timeout(Duration::from_secs(1), writes(&[size], pipe_bytes)).await;
                assert!(sizes.unwrap().iter().all(|&it| it <= WRITE_BYTES));
            }
        }
    }

    #[tokio::test]
    async fn a_read_or_a_shutdown_sends_what_was_put_off() {
        for is_shut_down in [false, true] {
            let (near, mut far) = duplex(1 << 20);
            let (mut io, mut bytes) = (Batching::new(near), [7; LARGE_WRITE_BYTES]);
            io.write_all(&bytes).await.unwrap();
            io.flush().await.unwrap();
            assert!(far.read(&mut bytes).now_or_never().is_none());
            if is_shut_down {
                io.shutdown().await.unwrap();
            } else {
                assert!(io.read(&mut bytes).now_or_never().is_none());
            }
            assert_eq!(far.read(&mut bytes).now_or_never().unwrap().unwrap(), bytes.len());
        }
    }

    #[tokio::test]
    async fn after_a_turn_nothing_is_read_until_other_tasks_have_run() {
        let (mut io, mut buffer) = (Batching::new(join(repeat(7), sink())), vec![0; TURN_BYTES]);
        io.read_exact(&mut buffer).await.unwrap();
        let stream = tokio::spawn(async {});
        for _ in 0..3 {
            assert!(io.read(&mut buffer).now_or_never().is_none());
        }
        assert_eq!(io.read(&mut buffer).await.unwrap(), READ_BYTES);
        assert!(stream.is_finished());
    }

    #[tokio::test]
    async fn an_idle_connection_holds_no_buffer() {
        let (near, mut far) = duplex(1 << 20);
        let (mut io, mut bytes) = (Batching::new(near), vec![7; 100_000]);
        far.write_all(&bytes).await.unwrap();
        io.read_exact(&mut bytes).await.unwrap();
        io.write_all(&bytes).await.unwrap();
        io.flush().await.unwrap();
        io.flush().await.unwrap();
        assert!(io.read(&mut bytes).now_or_never().is_none());
        assert!(!io.unread.try_reclaim(1) && io.unsent.get_ref().capacity() == 0);
    }
}
