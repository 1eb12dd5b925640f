//! As much of ZeroMQ's wire protocol as the engines' KV events need: ZMTP 3.0 without security, on
//! one connection.
//!
//! The `zeromq` crate allocates whatever length a peer's frame header claims, and reconnects
//! silently. KV events need a size limit, and must know of every lost connection.

#[cfg(test)]
mod tests;

use std::io;

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

/// The most that the frames of one message may hold together.
const MAX_MESSAGE_BYTES: u64 = 16 << 20;
const MAX_FRAMES: usize = 16;

/// The most that is allocated for a frame before its bytes arrive.
const TRUSTED_BYTES: u64 = 64 << 10;

const HAS_MORE: u8 = 1;
const IS_LONG: u8 = 2;
const IS_COMMAND: u8 = 4;

/// The ZeroMQ socket type, which each end announces in the handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SocketType {
    /// Sends messages to subscribers.
    Pub,
    /// Gets the messages whose topics it has subscribed to.
    Sub,
    /// Sends requests to a router.
    Dealer,
    /// Answers dealers.
    Router,
}

/// A connection to one ZeroMQ peer. It is not cancel-safe: drop it if a call is cancelled.
#[derive(Debug)]
pub struct Connection<S>(BufReader<S>);

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    /// Does the handshake on `stream`. It is the same for the side that connected and the one that
    /// accepted.
    pub async fn open(stream: S, socket_type: SocketType) -> io::Result<Self> {
        let mut connection = Self(BufReader::new(stream));
        let mut greeting = [0; 64];
        greeting[..16].copy_from_slice(b"\xff\0\0\0\0\0\0\0\0\x7f\x03\0NULL");
        connection.0.write_all(&greeting).await?;
        connection.0.read_exact(&mut greeting[..11]).await?;
        if !matches!(greeting[..11], [0xff, .., 0x7f, 3..=0xff]) {
            return Err(invalid("the peer does not speak version 3 of ZeroMQ's protocol"));
        }
        connection.0.read_exact(&mut greeting[11..]).await?;
        if !greeting[12..].starts_with(b"NULL\0") {
            return Err(invalid(
                "the peer wants a ZeroMQ security mechanism, and none is supported",
            ));
        }

        let name: &[u8] = match socket_type {
            SocketType::Pub => b"\x03PUB",
            SocketType::Sub => b"\x03SUB",
            SocketType::Dealer => b"\x06DEALER",
            SocketType::Router => b"\x06ROUTER",
        };
        connection.send_command(&[b"\x05READY\x0bSocket-Type\0\0\0", name].concat()).await?;
        match connection.read_frame(TRUSTED_BYTES).await? {
            (flags, body) if flags & IS_COMMAND != 0 && body.starts_with(b"\x05READY") => {
                Ok(connection)
            }
            _ => Err(invalid("the peer refused the ZeroMQ handshake")),
        }
    }

    /// Asks a publisher for the messages whose first frame starts with `topic`.
    pub async fn subscribe(&mut self, topic: &[u8]) -> io::Result<()> {
        self.send(&[[&[1], topic].concat()]).await
    }

    /// Sends one message.
    pub async fn send(&mut self, frames: &[impl AsRef<[u8]>]) -> io::Result<()> {
        let mut wire = Vec::new();
        for (number, frame) in (1..).zip(frames) {
            write_frame(
                if number < frames.len() { HAS_MORE } else { 0 },
                frame.as_ref(),
                &mut wire,
            );
        }
        self.0.write_all(&wire).await
    }

    /// Waits for the next message. The end of the connection is [`io::ErrorKind::UnexpectedEof`].
    pub async fn receive(&mut self) -> io::Result<Vec<Bytes>> {
        let (mut frames, mut room) = (Vec::new(), MAX_MESSAGE_BYTES);
        while frames.len() < MAX_FRAMES {
            let (flags, body) = self.read_frame(room).await?;
            if flags & IS_COMMAND != 0 {
                if let Some([_, _, context @ ..]) = body.strip_prefix(b"\x04PING") {
                    self.send_command(&[b"\x04PONG", context].concat()).await?;
                }
                continue;
            }
            room -= body.len() as u64;
            frames.push(body);
            if flags & HAS_MORE == 0 {
                return Ok(frames);
            }
        }
        Err(invalid(format!("a message has more than the limit of {MAX_FRAMES} frames")))
    }

    async fn send_command(&mut self, body: &[u8]) -> io::Result<()> {
        let mut wire = Vec::new();
        write_frame(IS_COMMAND, body, &mut wire);
        self.0.write_all(&wire).await
    }

    async fn read_frame(&mut self, room: u64) -> io::Result<(u8, Bytes)> {
        let flags = self.0.read_u8().await?;
        let length = if flags & IS_LONG == 0 {
            self.0.read_u8().await?.into()
        } else {
            self.0.read_u64().await?
        };
        if length > room {
            return Err(invalid(format!(
                "a message is larger than the limit of {MAX_MESSAGE_BYTES} bytes"
            )));
        }
        let mut body = Vec::with_capacity(length.min(TRUSTED_BYTES).try_into().unwrap_or(0));
        if ((&mut self.0).take(length).read_to_end(&mut body).await? as u64) < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok((flags, body.into()))
    }
}

fn write_frame(flags: u8, body: &[u8], wire: &mut Vec<u8>) {
    if let Ok(length) = u8::try_from(body.len()) {
        wire.put_slice(&[flags, length]);
    } else {
        wire.put_u8(flags | IS_LONG);
        wire.put_u64(body.len() as u64);
    }
    wire.put_slice(body);
}

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}
