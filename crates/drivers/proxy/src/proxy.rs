use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{Request, Response, StatusCode, Version};
use http_body::Body;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use rustix::io::Errno;
use tokio::time::timeout;
use warmlane_director::{Director, Dispatch, Flight, Limits, Refusal, Trust};
use warmlane_types::{ErrorCode, Rejection};

use crate::body::ObservedBody;
use crate::pods::{Connection, Pods};
use crate::tunnel::{self, Tunnel};
use crate::{headers, upload};

/// How long after the first attempt to connect another endpoint may still be tried.
const FAILOVER_LIMIT: Duration = Duration::from_secs(9);

/// A pod that closes a used connection this soon after a request, with no answer, is taken not to have
/// read it. The body is kept for so long.
const RESEND_LIMIT: Duration = Duration::from_secs(1);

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

    pub(crate) async fn handle(&self, request: Request<Incoming>) -> Reply {
        self.try_handle(request).await.unwrap_or_else(|refusal| {
            let mut response = Response::new(Either::Right(Full::new(refusal.body)));
            *response.status_mut() =
                StatusCode::from_u16(refusal.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
            headers::apply(&refusal.headers, response.headers_mut());
            (response, None)
        })
    }

    async fn try_handle(&self, request: Request<Incoming>) -> Result<Reply, Refusal> {
        let (mut head, body) = request.into_parts();
        headers::to_http1(&mut head);
        let path =
            head.uri.path_and_query().cloned().unwrap_or_else(|| PathAndQuery::from_static("/"));
        let pseudo_headers = [(":method", head.method.as_str()), (":path", path.as_str())];
        let mut intake = self.director.begin(
            path.to_string(),
            headers::copy(&pseudo_headers, &head.headers),
            Trust::Untrusted,
        );
        head.uri = path.into();
        upload::receive(&head.headers, body, &mut intake, self.limits()).await?;
        intake.ask_for_spares();
        self.forward(head, intake.route(None).await?).await
    }

    async fn forward(&self, mut head: Parts, dispatch: Dispatch) -> Result<Reply, Refusal> {
        let Dispatch { address, fallbacks, headers: edits, body, mut flight, .. } = dispatch;
        let upgrade = tunnel::requested(&mut head);
        headers::prepare_request(&mut head, &edits, body.len(), address);
        if upgrade.is_some() {
            tunnel::announce(&mut head.headers);
        }
        let request = Request::from_parts(head, Full::new(body));
        let (mut response, connection) =
            match self.send(request, address, fallbacks, &mut flight).await {
                Ok(answer) => answer,
                Err(error) => return Err(fail(flight, &error)),
            };
        let sockets = match (response.status(), upgrade) {
            (StatusCode::SWITCHING_PROTOCOLS, Some(client)) => {
                match hyper::upgrade::on(&mut response).await {
                    Ok(pod) => Some((client, pod)),
                    Err(error) => return Err(flight.fail(&root_cause(&error))),
                }
            }
            (StatusCode::SWITCHING_PROTOCOLS, None) => {
                return Err(flight.fail("it switched protocols without being asked to"));
            }
            _ => None,
        };

        let (mut head, body) = response.into_parts();
        let edits = flight.on_headers(
            head.status.as_u16(),
            headers::copy(&[], &head.headers),
            Some(connection.address()),
        );
        headers::remove_hop_by_hop(&mut head.headers);
        headers::apply(&edits, &mut head.headers);
        head.version = Version::default();
        let Some((client, pod)) = sockets else {
            let body = ObservedBody::new(body, flight, connection, self.pods.clone());
            return Ok((Response::from_parts(head, Either::Left(body)), None));
        };
        tunnel::announce(&mut head.headers);
        let response = Response::from_parts(head, Either::Right(Full::default()));
        Ok((response, Some(Tunnel { client, pod, flight })))
    }

    /// Sends `request` to `address`, or to the first of `fallbacks` that can be reached if that cannot.
    async fn send(
        &self,
        request: Request<Full<Bytes>>,
        mut address: SocketAddr,
        mut fallbacks: Vec<SocketAddr>,
        flight: &mut Flight,
    ) -> io::Result<(Response<Incoming>, Connection)> {
        // A new connection needs no body to be kept, so keeping bodies never crowds out requests.
        let may_keep_body = request.body().size_hint().lower() <= SMALL_BODY_BYTES as u64
            || self.director.memory().used() <= self.limits().max_buffered_bytes / 4;
        if may_keep_body && let Some(mut connection) = self.pods.take_idle(address) {
            let mut answer = pin!(connection.send(request.clone()));
            match timeout(RESEND_LIMIT, &mut answer).await {
                Ok(Err(error)) if error.is_canceled() => {}
                // If the pod died of this request, no other must get it.
                Ok(Err(error)) if !error.is_parse() => fallbacks.clear(),
                Ok(answer) => return Ok((answer.map_err(io::Error::other)?, connection)),
                Err(_) => {
                    drop(request);
                    return Ok((answer.await.map_err(io::Error::other)?, connection));
                }
            }
        }

        let (start, mut fallbacks) = (Instant::now(), fallbacks.into_iter());
        let mut connection = loop {
            match (self.pods.connect(address).await, fallbacks.next()) {
                (Err(error), Some(next))
                    if !is_local_shortage(&error) && start.elapsed() < FAILOVER_LIMIT =>
                {
                    flight.fail_over(next);
                    address = next;
                }
                (connection, _) => break connection?,
            }
        };
        Ok((connection.send(request).await.map_err(io::Error::other)?, connection))
    }
}

fn fail(flight: Flight, error: &io::Error) -> Refusal {
    if is_local_shortage(error) {
        let message = format!("the router cannot open a connection: {error}");
        flight.refuse(&Rejection::new(ErrorCode::ServiceUnavailable, message))
    } else {
        flight.fail(&root_cause(error))
    }
}

/// Whether this machine has run out of descriptors, ports or buffers, which is no endpoint's fault.
fn is_local_shortage(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE | Errno::ADDRNOTAVAIL | Errno::NOBUFS)
    )
}

pub(crate) fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
