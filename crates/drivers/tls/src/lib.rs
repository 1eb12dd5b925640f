//! A TLS connection on a tokio socket. `tokio-rustls` does not yet take this version of rustls.

use std::io::{self, ErrorKind, IoSlice, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, future};

use rustls_next::crypto::cipher::OutboundPlain;
use rustls_next::{Connection, ServerConfig, ServerSide, Tcp, VecInput};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::sync::watch;

/// How long a client may take over its handshake.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The most that one write encrypts, which bounds what is buffered for a slow peer.
const MAX_WRITE_BYTES: usize = 64 << 10;
const MAX_WRITE_SLICES: usize = 4;

/// The current TLS configuration of a port.
pub type Settings = watch::Receiver<Arc<ServerConfig>>;

/// The plaintext of a client's connection.
pub struct TlsStream<S> {
    socket: S,
    session: Box<Connection<ServerSide, Tcp>>,
    records_in: VecInput,
    records_out: Vec<u8>,
    /// Decrypted, and not yet read.
    plaintext: Vec<u8>,
    has_peer_closed: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> TlsStream<S> {
    /// Does the handshake with the client of `socket`.
    pub async fn accept(socket: S, settings: Settings) -> io::Result<Self> {
        let config = settings.borrow().clone();
        let mut stream = Self {
            socket,
            session: Box::new(
                Connection::<ServerSide, Tcp>::new(config).map_err(io::Error::other)?,
            ),
            records_in: VecInput::default(),
            records_out: Vec::new(),
            plaintext: Vec::new(),
            has_peer_closed: false,
        };
        while stream.session.is_handshaking() {
            if stream.has_peer_closed {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            let received = future::poll_fn(|context| stream.poll_receive(context)).await;
            // After an error this is the alert that tells the client why.
            let sent = stream.flush().await;
            received.and(sent)?;
        }
        Ok(stream)
    }

    /// Writes the records that are waiting to the socket.
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.records_out.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(context, &self.records_out))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                count => drop(self.records_out.drain(..count)),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Reads from the socket once, and handles every record that is then whole.
    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let count = match self.records_in.read(&mut Nonblocking(&mut self.socket, context)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Poll::Pending,
            result => result?,
        };
        let records = self.session.read_tls(&mut self.records_in, &mut self.records_out);
        let state = records.handle_all(&mut self.plaintext).map_err(io::Error::other)?;
        self.has_peer_closed = count == 0 || state.peer_has_closed();
        Poll::Ready(Ok(()))
    }
}

impl<S> fmt::Debug for TlsStream<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsStream").finish_non_exhaustive()
    }
}

/// Gives `WouldBlock` where the socket is pending, and so will wake the task.
struct Nonblocking<'a, 'b, S>(&'a mut S, &'a mut Context<'b>);

impl<S: AsyncRead + Unpin> Read for Nonblocking<'_, '_, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut buffer = ReadBuf::new(buffer);
        match Pin::new(&mut *self.0).poll_read(self.1, &mut buffer) {
            Poll::Ready(result) => result.map(|()| buffer.filled().len()),
            Poll::Pending => Err(ErrorKind::WouldBlock.into()),
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for TlsStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.plaintext.is_empty() && !self.has_peer_closed {
            ready!(self.poll_receive(context))?;
        }
        let count = self.plaintext.len().min(buffer.remaining());
        buffer.put_slice(self.plaintext.drain(..count).as_slice());
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for TlsStream<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_send(context))?;
        let (this, mut room) = (&mut *self, MAX_WRITE_BYTES);
        let mut taken: [&[u8]; MAX_WRITE_SLICES] = Default::default();
        for (taken, slice) in taken.iter_mut().zip(slices) {
            *taken = &slice[..slice.len().min(room)];
            room -= taken.len();
        }
        let plaintext = OutboundPlain::new(&taken);
        this.session.write(plaintext, &mut this.records_out).map_err(io::Error::other)?;
        Poll::Ready(Ok(MAX_WRITE_BYTES - room))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = &mut *self;
        this.session.send_close_notify(&mut this.records_out).map_err(io::Error::other)?;
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
