//! A proxy's connection, as the HTTP/2 server sees it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio_util::sync::DropGuard;
use tonic::transport::server::Connected;

use crate::authority::AuthorityBlanker;

const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// A connection whose client has begun HTTP/2.
#[derive(Debug)]
pub struct Connection<Io> {
    io: Io,
    /// The part of the preface that the server has not yet read.
    preface: &'static [u8],
    blanker: AuthorityBlanker,
    _closed: DropGuard,
}

impl<Io: AsyncRead + Unpin> Connection<Io> {
    /// Reads the client's preface. The server's shutdown would wait for ever for one that is late.
    ///
    /// The connection keeps the guard `closed` until it is dropped.
    pub async fn accept(mut io: Io, closed: DropGuard) -> io::Result<Self> {
        let mut preface = [0; PREFACE.len()];
        io.read_exact(&mut preface).await?;
        if preface != *PREFACE {
            return Err(io::Error::other("the client does not speak HTTP/2"));
        }
        Ok(Self { io, preface: PREFACE, blanker: AuthorityBlanker::default(), _closed: closed })
    }
}

impl<Io: AsyncRead + Unpin> AsyncRead for Connection<Io> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.preface.is_empty() {
            return Pin::new(&mut self.preface).poll_read(context, buffer);
        }
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(context, buffer))?;
        self.blanker.blank(&mut buffer.filled_mut()[start..]);
        Poll::Ready(Ok(()))
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Connection<Io> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(context, slices)
    }

    /// `h2` asks once before it reads the preface. If writes are vectored, it gives each frame of 256 bytes
    /// a write of its own, and most events are larger. If not, it batches frames of up to 1 KiB. It asks
    /// again at each write, so a larger frame still goes out with its header in one.
    fn is_write_vectored(&self) -> bool {
        self.preface.is_empty() && self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}

impl<Io> Connected for Connection<Io> {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use futures_util::FutureExt;
    use tokio::io::{AsyncWriteExt, duplex, join};
    use tokio_util::sync::CancellationToken;

    use super::*;

    /// Records the size of each write.
    struct Writes<'a>(&'a mut Vec<usize>);

    impl AsyncWrite for Writes<'_> {
        fn poll_write(
            self: Pin<&mut Self>,
            context: &mut Context<'_>,
            bytes: &[u8],
        ) -> Poll<io::Result<usize>> {
            self.poll_write_vectored(context, &[IoSlice::new(bytes)])
        }

        fn poll_write_vectored(
            mut self: Pin<&mut Self>,
            _: &mut Context<'_>,
            slices: &[IoSlice<'_>],
        ) -> Poll<io::Result<usize>> {
            let size = slices.iter().map(|slice| slice.len()).sum();
            self.0.push(size);
            Poll::Ready(Ok(size))
        }

        fn is_write_vectored(&self) -> bool {
            true
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    #[tokio::test]
    async fn ten_events_and_a_large_frame_take_one_write() {
        let settings = [0, 0, 0, 4, 0, 0, 0, 0, 0];
        let get = [0, 0, 3, 1, 5, 0, 0, 0, 1, 0x82, 0x86, 0x84];
        let ((mut client, input), mut writes) = (duplex(100), Vec::new());
        client.write_all(&[&PREFACE[..], &settings, &get].concat()).await.unwrap();
        let (io, guard) = (join(input, Writes(&mut writes)), CancellationToken::new().drop_guard());
        let connection = Connection::accept(io, guard).await.unwrap();
        let mut server = h2::server::handshake(connection).await.unwrap();
        let (_, mut respond) = server.accept().await.unwrap().unwrap();
        let mut body = respond.send_response(http::Response::new(()), false).unwrap();
        for size in [1000; 10].into_iter().chain([10_000]) {
            body.send_data(Bytes::from(vec![0; size]), false).unwrap();
        }
        assert!(server.accept().now_or_never().is_none());
        drop(server);
        assert!(writes.last() > Some(&20_000), "{writes:?}");
    }
}
