use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{Response, StatusCode, Version};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use rustix::io::Errno;
use tokio::time::timeout;
use warmlane_director::{Director, Dispatch, Limits, Refusal, Request, Trust};
use warmlane_types::{ErrorCode, Rejection};
use warmlane_workers::run_pick;

use crate::body::ObservedBody;
use crate::cause::root_cause;
use crate::pods::{Connection, Pods};
use crate::tunnel::{self, Tunnel};
use crate::{headers, upload};

/// A pod that closes a used connection this soon after a request, with no answer, is taken not to have
/// read it. The body is kept for so long.
const RESEND_WINDOW: Duration = Duration::from_secs(1);

/// A body of this size is kept whatever the budget, since a new connection has buffers as large.
const SMALL_BODY_BYTES: usize = 64 << 10;

/// A response, and the tunnel that follows it if it is a 101.
type Reply = (Response<Either<ObservedBody, Full<Bytes>>>, Option<Tunnel>);

/// Sends each request where the director says.
pub(crate) struct Proxy {
    director: Director,
    pods: Pods,
}

impl Proxy {
    pub(crate) fn new(director: Director, pods: Pods) -> Self {
        Self { director, pods }
    }

    pub(crate) fn limits(&self) -> &Limits {
        self.director.limits()
    }

    pub(crate) async fn handle(&self, message: http::Request<Incoming>) -> Reply {
        self.try_handle(message).await.unwrap_or_else(|refusal| {
            let mut response = Response::new(Either::Right(Full::new(refusal.body)));
            *response.status_mut() =
                StatusCode::from_u16(refusal.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
            headers::apply(&refusal.headers, response.headers_mut());
            (response, None)
        })
    }

    async fn try_handle(&self, message: http::Request<Incoming>) -> Result<Reply, Refusal> {
        let (mut head, body) = message.into_parts();
        headers::to_http1(&mut head);
        let path =
            head.uri.path_and_query().cloned().unwrap_or_else(|| PathAndQuery::from_static("/"));
        let pseudo_headers = [(":method", head.method.as_str()), (":path", path.as_str())];
        let mut request = self.director.begin(
            path.to_string(),
            headers::copy(&pseudo_headers, &head.headers),
            Trust::Untrusted,
        );
        head.uri = path.into();
        let body_bytes = upload::receive(&head.headers, body, &mut request, self.limits()).await?;
        self.forward(head, request, body_bytes).await
    }

    /// Makes attempts until a pod answers, or the director gives up.
    async fn forward(
        &self,
        mut head: Parts,
        mut request: Request,
        body_bytes: usize,
    ) -> Result<Reply, Refusal> {
        let upgrade = tunnel::requested(&mut head);
        let pick = Box::pin(async move { (request.dispatch().await, request) });
        let (mut dispatch, mut request) = run_pick(body_bytes, pick).await;
        let (mut response, connection) = loop {
            match self.send(&head, dispatch?, upgrade.is_some()).await {
                Ok(answer) => break answer,
                Err(Failure::Unreachable(error, _) | Failure::Other(error))
                    if is_local_shortage(&error) =>
                {
                    let message = format!("the router cannot open a connection: {error}");
                    return Err(
                        request.refuse(Rejection::new(ErrorCode::ServiceUnavailable, message))
                    );
                }
                Err(Failure::Unreachable(error, body)) => {
                    let cause = root_cause(&error);
                    let pick =
                        Box::pin(async move { (request.retry(body, &cause).await, request) });
                    (dispatch, request) = run_pick(body_bytes, pick).await;
                }
                Err(Failure::Other(error)) => return Err(request.fail(&root_cause(&error))),
            }
        };
        let sockets = match (response.status(), upgrade) {
            (StatusCode::SWITCHING_PROTOCOLS, Some(client)) => {
                match hyper::upgrade::on(&mut response).await {
                    Ok(pod) => Some((client, pod)),
                    Err(error) => return Err(request.fail(&root_cause(&error))),
                }
            }
            (StatusCode::SWITCHING_PROTOCOLS, None) => {
                return Err(request.fail("it switched protocols without being asked to"));
            }
            _ => None,
        };

        let (mut head, body) = response.into_parts();
        let edits = request.on_headers(
            head.status.as_u16(),
            headers::copy(&[], &head.headers),
            Some(connection.address()),
        );
        headers::remove_hop_by_hop(&mut head.headers);
        headers::apply(&edits, &mut head.headers);
        head.version = Version::default();
        let Some((client, pod)) = sockets else {
            let body = ObservedBody::new(body, request, connection, self.pods.clone());
            return Ok((Response::from_parts(head, Either::Left(body)), None));
        };
        tunnel::announce(&mut head.headers);
        let response = Response::from_parts(head, Either::Right(Full::default()));
        Ok((response, Some(Tunnel { client, pod, request })))
    }

    /// Makes one attempt, for the client's request that has this `head`.
    async fn send(
        &self,
        head: &Parts,
        Dispatch { address, headers: edits, body, .. }: Dispatch,
        is_upgrade: bool,
    ) -> Result<(Response<Incoming>, Connection), Failure> {
        let message = |body: Bytes| {
            let mut head = head.clone();
            headers::prepare_request(&mut head, &edits, body.len(), address);
            if is_upgrade {
                tunnel::announce(&mut head.headers);
            }
            http::Request::from_parts(head, Full::new(body))
        };
        // A new connection needs no body to be kept, so keeping bodies never crowds out requests.
        let may_keep_body = body.len() <= SMALL_BODY_BYTES
            || self.director.memory().used() <= self.limits().max_buffered_bytes / 4;
        let mut may_have_reached_pod = false;
        if may_keep_body && let Some(mut connection) = self.pods.take_idle(address) {
            let mut answer = pin!(connection.send(message(body.clone())));
            match timeout(RESEND_WINDOW, &mut answer).await {
                Ok(Err(error)) if !error.is_parse() => may_have_reached_pod = !error.is_canceled(),
                Ok(answer) => return Ok((answer?, connection)),
                Err(_) => {
                    drop(body);
                    return Ok((answer.await?, connection));
                }
            }
        }
        match self.pods.connect(address).await {
            Ok(mut connection) => Ok((connection.send(message(body)).await?, connection)),
            // If the pod died of this request, no other must get it.
            Err(error) if may_have_reached_pod => Err(Failure::Other(error)),
            Err(error) => Err(Failure::Unreachable(error, body)),
        }
    }
}

/// Why an attempt got no response.
enum Failure {
    /// Nothing was sent, so the body comes back.
    Unreachable(io::Error, Bytes),
    Other(io::Error),
}

impl From<hyper::Error> for Failure {
    fn from(error: hyper::Error) -> Self {
        Self::Other(io::Error::other(error))
    }
}

/// Whether this machine has run out of descriptors, ports or buffers, which is no endpoint's fault.
fn is_local_shortage(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE | Errno::ADDRNOTAVAIL | Errno::NOBUFS)
    )
}
