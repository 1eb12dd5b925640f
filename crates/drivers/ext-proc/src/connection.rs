//! A proxy's connection, as the HTTP/2 server sees it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tonic::transport::server::Connected;

use crate::authority::AuthorityBlanker;

const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// A connection whose client has begun HTTP/2.
#[derive(Debug)]
pub struct Connection<Io> {
    io: Io,
    /// What the server has still to be given of the preface.
    preface: &'static [u8],
    blanker: AuthorityBlanker,
    _place: OwnedSemaphorePermit,
}

impl<Io: AsyncRead + Unpin> Connection<Io> {
    /// Waits for the client's preface. The server's shutdown would wait for ever for one that is late.
    ///
    /// The connection keeps its `place` among those allowed until it is dropped.
    pub async fn greet(mut io: Io, place: OwnedSemaphorePermit) -> io::Result<Self> {
        let mut greeting = [0; PREFACE.len()];
        io.read_exact(&mut greeting).await?;
        if greeting != *PREFACE {
            return Err(io::Error::other("the client does not speak HTTP/2"));
        }
        Ok(Self { io, preface: PREFACE, blanker: AuthorityBlanker::default(), _place: place })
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

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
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
