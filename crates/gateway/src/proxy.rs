use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, EXPECT};
use http::request::Parts;
use http::uri::{PathAndQuery, Scheme};
use http::{Request, Response, StatusCode, Uri, Version};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use warmlane_director::{Director, Dispatch, Intake, Refusal};
use warmlane_types::{ErrorCode, Rejection};

use crate::body::ObservedBody;
use crate::headers;

/// How long a connection is silent before TCP asks whether its peer is alive, and between such probes.
pub(crate) const KEEPALIVE: Duration = Duration::from_secs(15);

const CONNECT_LIMIT: Duration = Duration::from_secs(5);

/// Under the five seconds after which vLLM and SGLang close an idle connection, so that we never send
/// on one that is closing.
const IDLE_CONNECTION_LIMIT: Duration = Duration::from_secs(4);

/// How long the rest of a refused upload is read and discarded.
const LINGER_LIMIT: Duration = Duration::from_secs(5);

type ResponseBody = Either<ObservedBody, Full<Bytes>>;

/// Sends each request where the director says.
pub(crate) struct Proxy {
    director: Director,
    client: Client<HttpConnector, Full<Bytes>>,
}

impl Proxy {
    pub(crate) fn new(director: Director) -> Arc<Self> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_LIMIT));
        connector.set_keepalive(Some(KEEPALIVE));
        connector.set_keepalive_interval(Some(KEEPALIVE));
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_CONNECTION_LIMIT)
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
        let mut intake =
            self.director.begin(path.to_string(), headers::copy(&pseudo_headers, &head.headers));
        if let Err(refusal) = receive(&mut body, &mut intake).await {
            // Many clients read no response until they have sent everything.
            if !head.headers.contains_key(EXPECT) {
                tokio::spawn(tokio::time::timeout(LINGER_LIMIT, async move {
                    while let Some(Ok(_)) = body.frame().await {}
                }));
            }
            return Err(refusal);
        }
        self.forward(head, path, intake.route(None).await?).await
    }

    async fn forward(
        &self,
        mut head: Parts,
        path: PathAndQuery,
        dispatch: Dispatch,
    ) -> Result<Response<ResponseBody>, Refusal> {
        let Dispatch { address, headers: edits, body, mut flight, .. } = dispatch;
        headers::remove_hop_by_hop(&mut head.headers);
        head.headers.remove(EXPECT);
        headers::apply(&edits, &mut head.headers);
        if !body.is_empty() {
            head.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        head.version = Version::HTTP_11;
        head.uri = match Uri::builder()
            .scheme(Scheme::HTTP)
            .authority(address.to_string())
            .path_and_query(path)
            .build()
        {
            Ok(uri) => uri,
            Err(error) => return Err(flight.fail(&error.to_string())),
        };

        let (mut head, body) =
            match self.client.request(Request::from_parts(head, Full::new(body))).await {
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

async fn receive(body: &mut Incoming, intake: &mut Intake) -> Result<(), Refusal> {
    intake.check_limits()?;
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| {
            let message = format!("the request body could not be read: {}", root_cause(&error));
            intake.refuse(&Rejection::new(ErrorCode::BadRequest, message))
        })?;
        intake.push(frame.into_data().unwrap_or_default())?;
    }
    Ok(())
}

pub(crate) fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
