use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, iter};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, EXPECT};
use http::request::Parts;
use http::uri::{PathAndQuery, Scheme};
use http::{Request, Response, StatusCode, Uri, Version};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustix::io::Errno;
use warmlane_director::{Director, Dispatch, Refusal, Trust};
use warmlane_types::{ErrorCode, Rejection};

use crate::body::ObservedBody;
use crate::transport::{BUFFER_BYTES, KEEPALIVE};
use crate::unsent::UnsentBody;
use crate::{headers, upload};

const CONNECT_LIMIT: Duration = Duration::from_secs(5);

/// How long after the first attempt to connect another endpoint may still be tried.
const FAILOVER_LIMIT: Duration = Duration::from_secs(9);

/// Under the five seconds after which vLLM and SGLang close an idle connection, so that we never send
/// on one that is closing.
const IDLE_CONNECTION_LIMIT: Duration = Duration::from_secs(4);

type ResponseBody = Either<ObservedBody, Full<Bytes>>;

/// Sends each request where the director says.
pub(crate) struct Proxy {
    director: Director,
    client: Client<HttpConnector, UnsentBody>,
}

impl Proxy {
    pub(crate) fn new(director: Director) -> Arc<Self> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_LIMIT));
        connector.set_keepalive(Some(KEEPALIVE));
        connector.set_keepalive_interval(Some(KEEPALIVE));
        #[cfg(target_os = "linux")]
        connector.set_tcp_user_timeout(Some(crate::transport::SILENCE_LIMIT));
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_CONNECTION_LIMIT)
            .http1_max_buf_size(BUFFER_BYTES)
            .build(connector);
        Arc::new(Self { director, client })
    }

    pub(crate) async fn handle(&self, request: Request<Incoming>) -> Response<ResponseBody> {
        self.try_handle(request).await.unwrap_or_else(|refusal| {
            let mut response = Response::new(Either::Right(Full::new(refusal.body)));
            *response.status_mut() =
                StatusCode::from_u16(refusal.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
            headers::apply(&refusal.headers, response.headers_mut());
            response
        })
    }

    async fn try_handle(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<ResponseBody>, Refusal> {
        let (head, mut body) = request.into_parts();
        let path =
            head.uri.path_and_query().cloned().unwrap_or_else(|| PathAndQuery::from_static("/"));
        let pseudo_headers = [(":method", head.method.as_str()), (":path", path.as_str())];
        let mut intake = self.director.begin(
            path.to_string(),
            headers::copy(&pseudo_headers, &head.headers),
            Trust::Untrusted,
        );
        if let Err(refusal) = upload::receive(&mut body, &mut intake, self.director.limits()).await
        {
            if !head.headers.contains_key(EXPECT) {
                upload::discard(body);
            }
            return Err(refusal);
        }
        intake.ask_for_spares();
        self.forward(head, path, intake.route(None).await?).await
    }

    async fn forward(
        &self,
        mut head: Parts,
        path: PathAndQuery,
        dispatch: Dispatch,
    ) -> Result<Response<ResponseBody>, Refusal> {
        let Dispatch { mut address, fallbacks, headers: edits, body, mut flight, .. } = dispatch;
        headers::remove_hop_by_hop(&mut head.headers);
        head.headers.remove(EXPECT);
        headers::apply(&edits, &mut head.headers);
        if !body.is_empty() {
            head.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        head.version = Version::HTTP_11;
        let body = UnsentBody::new(body);

        let (start, mut fallbacks) = (Instant::now(), fallbacks.into_iter());
        let response = loop {
            head.uri = match uri(address, path.clone()) {
                Ok(uri) => uri,
                Err(error) => return Err(flight.fail(&error.to_string())),
            };
            let request = Request::from_parts(head.clone(), body.clone());
            match (self.client.request(request).await, fallbacks.next()) {
                (Err(error), _) if is_local_shortage(&error) => {
                    let message =
                        format!("the router cannot open a connection: {}", root_cause(&error));
                    return Err(
                        flight.refuse(&Rejection::new(ErrorCode::ServiceUnavailable, message))
                    );
                }
                // Only then is it certain that the endpoint has not begun on the request.
                (Err(error), Some(next))
                    if error.is_connect() && start.elapsed() < FAILOVER_LIMIT =>
                {
                    flight.fail_over(next);
                    address = next;
                }
                (result, _) => break result,
            }
        };
        let (mut head, body) = match response {
            Ok(response) => response.into_parts(),
            Err(error) => return Err(flight.fail(&root_cause(&error))),
        };
        let edits = flight.on_headers(
            head.status.as_u16(),
            headers::copy(&[], &head.headers),
            Some(address),
        );
        headers::remove_hop_by_hop(&mut head.headers);
        headers::apply(&edits, &mut head.headers);
        head.version = Version::default();
        Ok(Response::from_parts(head, Either::Left(ObservedBody::new(body, flight))))
    }
}

fn uri(address: SocketAddr, path: PathAndQuery) -> http::Result<Uri> {
    Uri::builder().scheme(Scheme::HTTP).authority(address.to_string()).path_and_query(path).build()
}

/// Whether this machine has run out of descriptors, ports or buffers, which is no endpoint's fault.
fn is_local_shortage(error: &(dyn Error + 'static)) -> bool {
    let causes = iter::successors(Some(error), |&error| error.source());
    let mut numbers = causes.filter_map(|it| Errno::from_io_error(it.downcast_ref::<io::Error>()?));
    numbers.any(|number| {
        matches!(number, Errno::MFILE | Errno::NFILE | Errno::ADDRNOTAVAIL | Errno::NOBUFS)
    })
}

pub(crate) fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
