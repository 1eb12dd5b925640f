//! A proxy's connection, as the HTTP/2 server sees it.

use std::io;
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

/// Its writes are not vectored, so that `h2` gathers frames of up to 1 KiB by itself, and not of 256 bytes.
impl<Io: AsyncWrite + Unpin> AsyncWrite for Connection<Io> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(context, bytes)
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
