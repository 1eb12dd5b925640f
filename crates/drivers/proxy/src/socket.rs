use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::keepalive::Keepalive;

/// A connection to a client or to a pod, which fails if that peer vanishes.
pub(crate) struct Socket<W> {
    stream: TcpStream,
    keepalive: Keepalive,
    writer: W,
}

/// What differs between writing to a client and to a pod.
pub(crate) trait Writer: Unpin {
    fn poll_write(
        &mut self,
        stream: Pin<&mut TcpStream>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>>;
}

impl<W> Socket<W> {
    /// A peer that is alive may read nothing for `stall_timeout`.
    pub(crate) fn new(stream: TcpStream, writer: W, stall_timeout: Duration) -> Self {
        // This fails only on a connection that has died already.
        let _ = stream.set_nodelay(true);
        Self { keepalive: Keepalive::start(&stream, stall_timeout), stream, writer }
    }

    fn watch_while<T>(&mut self, context: &mut Context<'_>, poll: Poll<T>) -> Poll<T> {
        if poll.is_pending() {
            self.keepalive.watch(&self.stream, context);
        }
        poll
    }
}

impl<W: Writer> AsyncRead for Socket<W> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_read(context, buffer);
        self.watch_while(context, poll)
    }
}

impl<W: Writer> AsyncWrite for Socket<W> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let poll = this.writer.poll_write(Pin::new(&mut this.stream), context, slices);
        this.watch_while(context, poll)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

pub(crate) fn total_length(slices: &[IoSlice<'_>]) -> usize {
    slices.iter().map(|slice| slice.len()).sum()
}
