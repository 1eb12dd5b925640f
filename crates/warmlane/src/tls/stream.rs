//! A TLS connection on a tokio socket. `tokio-rustls` does not yet take this version of rustls.

use std::future;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustls_next::crypto::cipher::OutboundPlain;
use rustls_next::{Connection, ServerConfig, ServerSide, Tcp, VecInput};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::watch;

/// The most that one write encrypts, which bounds what is buffered for a slow peer.
const MAX_WRITE_BYTES: usize = 64 << 10;
const MAX_WRITE_SLICES: usize = 4;

/// The current TLS configuration of a port.
pub(crate) type Settings = watch::Receiver<Arc<ServerConfig>>;

pub(crate) struct TlsStream {
    socket: TcpStream,
    session: Box<Connection<ServerSide, Tcp>>,
    records_in: VecInput,
    records_out: Vec<u8>,
    /// Decrypted, and not yet read.
    plaintext: Vec<u8>,
    has_peer_closed: bool,
}

impl TlsStream {
    /// Does the handshake with the client of `socket`.
    pub(crate) async fn accept(socket: TcpStream, settings: Settings) -> io::Result<Self> {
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

    /// Reads from the socket once, and handles every record that is then whole.
    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let count = loop {
            ready!(self.socket.poll_read_ready(context))?;
            match self.records_in.read(&mut Nonblocking(&self.socket)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => break result?,
            }
        };
        let records = self.session.read_tls(&mut self.records_in, &mut self.records_out);
        let state = records.handle_all(&mut self.plaintext).map_err(io::Error::other)?;
        self.has_peer_closed = count == 0 || state.peer_has_closed();
        Poll::Ready(Ok(()))
    }
}

struct Nonblocking<'a>(&'a TcpStream);

impl Read for Nonblocking<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.try_read(buffer)
    }
}

impl AsyncRead for TlsStream {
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

impl AsyncWrite for TlsStream {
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
        ready!(self.as_mut().poll_flush(context))?;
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
        let this = &mut *self;
        while !this.records_out.is_empty() {
            match ready!(Pin::new(&mut this.socket).poll_write(context, &this.records_out))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                count => drop(this.records_out.drain(..count)),
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = &mut *self;
        this.session.send_close_notify(&mut this.records_out).map_err(io::Error::other)?;
        ready!(self.as_mut().poll_flush(context))?;
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
