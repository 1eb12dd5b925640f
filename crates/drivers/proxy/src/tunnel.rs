//! A WebSocket, after its handshake.

use std::{future, io};

use http::header::{CONNECTION, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use warmlane_director::Request;
use warmlane_types::Headers;

use crate::activity::Activity;

const BUFFER_BYTES: usize = 16 << 10;

/// Two connections that are joined, as one request that lasts until either closes.
pub(crate) struct Tunnel {
    pub(crate) client: OnUpgrade,
    pub(crate) pod: Upgraded,
    pub(crate) request: Request,
}

/// The upgrade of the client's connection, if it asks for a WebSocket.
///
/// No other upgrade is passed on. Uvicorn refuses `h2c`, and a pod that took it would get requests
/// that the director never saw.
pub(crate) fn requested(head: &mut Parts) -> Option<OnUpgrade> {
    let upgrade = head.extensions.remove::<OnUpgrade>()?;
    head.headers.get(UPGRADE)?.as_bytes().eq_ignore_ascii_case(b"websocket").then_some(upgrade)
}

/// Restores the handshake's hop-by-hop headers.
pub(crate) fn announce(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

impl Tunnel {
    pub(crate) async fn run(self, activity: &Activity) {
        let Ok(client) = self.client.await else { return };
        let (from_client, to_client) = split(TokioIo::new(client));
        let (from_pod, to_pod) = split(TokioIo::new(self.pod));
        // Once the client has closed its half, the pod may still send.
        let upward = async {
            relay(from_client, to_pod, activity).await?;
            future::pending().await
        };
        let result = tokio::select! {
            result = upward => result,
            result = relay(from_pod, to_client, activity) => result,
        };
        if result.is_ok() {
            self.request.finish(&Headers::default());
        }
    }
}

async fn relay(
    mut source: impl AsyncRead + Unpin,
    mut sink: impl AsyncWrite + Unpin,
    activity: &Activity,
) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let length = source.read(&mut buffer).await?;
        if length == 0 {
            // This fails only if the other side has closed too.
            let _ = sink.shutdown().await;
            return Ok(());
        }
        let _busy = activity.begin();
        sink.write_all(&buffer[..length]).await?;
    }
}
