//! HTTP/1.1 written by hand, for what a library would not send.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::support::wait::bounded;

/// Either end of a connection. It reads nothing ahead.
pub(crate) struct Wire(pub(crate) TcpStream);

impl Wire {
    pub(crate) async fn connect(address: SocketAddr) -> Self {
        Self(bounded("a connection", TcpStream::connect(address)).await.unwrap())
    }

    pub(crate) async fn write(&mut self, bytes: impl AsRef<[u8]>) {
        bounded("a write", self.0.write_all(bytes.as_ref())).await.unwrap();
    }

    pub(crate) async fn read(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        bounded("bytes to read", self.0.read_exact(&mut bytes)).await.unwrap();
        bytes
    }

    /// Reads a message's first line and headers, or the rest of a chunked body, in lower case.
    pub(crate) async fn read_head(&mut self) -> String {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.extend(self.read(1).await);
        }
        String::from_utf8(head).unwrap().to_lowercase()
    }

    /// Reads a head, and a body of the length that it declares.
    pub(crate) async fn read_message(&mut self) -> (String, String) {
        let head = self.read_head().await;
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let body = self.read(length.map_or(0, |length| length.parse().unwrap())).await;
        (head, String::from_utf8(body).unwrap())
    }

    /// Responds with 200 and the whole of `json`.
    pub(crate) async fn answer(&mut self, json: &str) {
        let headers = format!("content-type: application/json\r\ncontent-length: {}", json.len());
        self.write(format!("HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{json}")).await;
    }

    /// Waits until there is something to read, or the other end has closed.
    pub(crate) async fn readable(&self) {
        _ = bounded("something to read", self.0.peek(&mut [0])).await;
    }

    pub(crate) async fn assert_closed(mut self) {
        let read = bounded("the other end to close", self.0.read(&mut [0])).await;
        assert_eq!(read.unwrap_or(0), 0);
    }
}

/// A pod that hands the test each connection, unread, but for those that ask for its metrics or its models.
pub(crate) struct WirePod {
    pub(crate) address: SocketAddr,
    connections: mpsc::UnboundedReceiver<Wire>,
    _server: JoinSet<()>,
}

impl WirePod {
    pub(crate) async fn start() -> Self {
        Self::on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap())
    }

    pub(crate) fn on(listener: TcpListener) -> Self {
        let ((sender, connections), mut server) = (mpsc::unbounded_channel(), JoinSet::new());
        let address = listener.local_addr().unwrap();
        server.spawn(async move {
            let mut sorting = JoinSet::new();
            loop {
                let ((stream, _), sender) = (listener.accept().await.unwrap(), sender.clone());
                sorting.spawn(async move {
                    let mut start = [0; 64];
                    let start =
                        stream.peek(&mut start).await.map_or(&[][..], |count| &start[..count]);
                    // A request that is forwarded has more headers, and does not fit.
                    let is_inquiry = start.starts_with(b"GET /v1/models") && start.len() < 64;
                    if !(start.is_empty() || is_inquiry || start.starts_with(b"GET /metrics")) {
                        _ = sender.send(Wire(stream));
                    }
                });
            }
        });
        Self { address, connections, _server: server }
    }

    pub(crate) async fn accept(&mut self) -> Wire {
        bounded("a connection to the pod", self.connections.recv()).await.unwrap()
    }
}
