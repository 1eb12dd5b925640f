//! Sends one attempt to its pod, and asks the director for the next.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http_body_util::Full;
use rustix::io::Errno;
use tokio::time::timeout;
use warmlane_director::{Dispatch, LocalReply, Request};
use warmlane_types::{Failure, HeaderEdits};
use warmlane_workers::run_pick;

use crate::answer::Answer;
use crate::pods::Pods;
use crate::{headers, tunnel};

/// A pod that closes a used connection this soon after a request, with no answer, is taken not to have
/// read it. The body is kept for so long.
const RESEND_WINDOW: Duration = Duration::from_secs(1);

/// What is the same in every attempt of one request.
pub(crate) struct Sender {
    pub(crate) pods: Pods,
    /// The client's own.
    pub(crate) head: Parts,
    pub(crate) is_upgrade: bool,
}

/// Why an attempt got no response.
pub(crate) struct SendError {
    pub(crate) error: io::Error,
    /// The body, if nothing was sent.
    pub(crate) unsent: Option<Bytes>,
}

impl Sender {
    /// The client's request for the pod at `address`, with these `edits` and this `body`.
    pub(crate) fn message(
        &self,
        address: SocketAddr,
        edits: &HeaderEdits,
        body: Bytes,
    ) -> http::Request<Full<Bytes>> {
        let mut head = self.head.clone();
        headers::prepare_request(&mut head, edits, body.len(), address);
        if self.is_upgrade {
            tunnel::announce(&mut head.headers);
        }
        http::Request::from_parts(head, Full::new(body))
    }

    pub(crate) async fn send(&self, dispatch: Dispatch) -> Result<Answer, SendError> {
        let Dispatch { address, headers: edits, body, recovery, .. } = dispatch;
        let mut may_have_reached_pod = false;
        // The pod may be closing an idle connection, so a request that cannot be resent gets a new one.
        if recovery.may_resend
            && let Some(mut connection) = self.pods.take_idle(address)
        {
            let mut response = pin!(connection.send(self.message(address, &edits, body.clone())));
            match timeout(RESEND_WINDOW, &mut response).await {
                Ok(Err(error)) if !error.is_parse() => may_have_reached_pod = !error.is_canceled(),
                Ok(response) => return Ok(Answer::new(response?, connection)),
                Err(_) => {
                    drop(body);
                    return Ok(Answer::new(response.await?, connection));
                }
            }
        }
        match self.pods.connect(address).await {
            Ok(mut connection) => {
                let response = connection.send(self.message(address, &edits, body)).await?;
                Ok(Answer::new(response, connection))
            }
            Err(error) => Err(SendError { error, unsent: (!may_have_reached_pod).then_some(body) }),
        }
    }
}

impl SendError {
    /// How the pod has failed. It is `None` if this machine has run out of descriptors, ports or buffers.
    pub(crate) fn failure(&self) -> Option<Failure> {
        match Errno::from_io_error(&self.error) {
            Some(Errno::MFILE | Errno::NFILE | Errno::ADDRNOTAVAIL | Errno::NOBUFS) => None,
            _ if self.unsent.is_some() => Some(Failure::Unreachable),
            _ => Some(Failure::Broken),
        }
    }
}

impl From<hyper::Error> for SendError {
    fn from(error: hyper::Error) -> Self {
        Self { error: io::Error::other(error), unsent: None }
    }
}

/// Runs [`Request::retry`], which parses `body` again, where it delays no other stream.
pub(crate) async fn retry(
    mut request: Request,
    body: Option<Bytes>,
    failure: Failure,
) -> (Request, Result<Option<Dispatch>, LocalReply>) {
    let body_bytes = body.as_ref().map_or(0, Bytes::len);
    let pick = async move {
        let next = request.retry(body, failure).await;
        (request, next)
    };
    run_pick(body_bytes, Box::pin(pick)).await
}
