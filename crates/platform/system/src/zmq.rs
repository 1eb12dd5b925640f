//! ZeroMQ over TCP.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryFutureExt};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use warmlane_plugin::runtime::{Messages, Zmq};
use warmlane_plugin::{Bytes, async_trait};
use warmlane_zmtp::{Connection, SocketType};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// A subscriber sends nothing, so only these probes tell it that its publisher's machine is gone.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(10)).with_interval(Duration::from_secs(2));

pub(crate) struct Sockets;

#[async_trait]
impl Zmq for Sockets {
    async fn subscribe(&self, publisher: SocketAddr, topic: &str) -> io::Result<Messages> {
        with_timeout(async {
            subscribe(TcpStream::connect(publisher).await?, topic.to_owned()).await
        })
        .await
    }

    async fn listen(
        &self,
        address: SocketAddr,
        topic: &str,
    ) -> io::Result<BoxStream<'static, Messages>> {
        let (listener, topic) = (TcpListener::bind(address).await?, topic.to_owned());
        tracing::info!(address = %listener.local_addr()?, "listening for KV events");
        let streams = stream::unfold(listener, async |listener| {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => return Some((stream, listener)),
                    // Most likely the process is out of file descriptors, which takes a moment to pass.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        // The greeting is part of each connection's stream, so that a slow peer holds up no other.
        let greet = move |stream| {
            with_timeout(subscribe(stream, topic.clone())).try_flatten_stream().boxed()
        };
        Ok(streams.map(greet).boxed())
    }

    async fn ask(&self, router: SocketAddr, question: Vec<Bytes>) -> io::Result<Messages> {
        with_timeout(async {
            let stream = TcpStream::connect(router).await?;
            let mut connection = Connection::open(stream, SocketType::Dealer).await?;
            connection.send(&question).await?;
            Ok(messages(connection))
        })
        .await
    }
}

async fn subscribe(stream: TcpStream, topic: String) -> io::Result<Messages> {
    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
    stream.set_nodelay(true)?;
    let mut connection = Connection::open(stream, SocketType::Sub).await?;
    connection.subscribe(topic.as_bytes()).await?;
    Ok(messages(connection))
}

fn messages(connection: Connection<TcpStream>) -> Messages {
    let next = async |mut connection: Connection<TcpStream>| {
        Ok(Some((connection.receive().await?, connection)))
    };
    stream::try_unfold(connection, next).boxed()
}

async fn with_timeout(opening: impl Future<Output = io::Result<Messages>>) -> io::Result<Messages> {
    tokio::time::timeout(HANDSHAKE_TIMEOUT, opening).await?
}
