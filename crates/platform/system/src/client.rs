//! HTTP calls to pods.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;
use std::{io, iter};

use http::header::{CONTENT_TYPE, HeaderValue};
use http::response::Parts;
use http::uri::Scheme;
use http::{Method, Request, Uri};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_rustls::{
    DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, ResolveServerName,
};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::rt::TokioTimer;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::Instant;
use warmlane_plugin::{Bytes, PodRequest, PodResponse, Tls};

use crate::{redirect, tls};

/// vLLM and llama.cpp close a connection after five idle seconds. Letting go first means that no
/// request is sent into one that is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// Certificates are rotated in place, so their files are read again after this long.
const TLS_CLIENT_LIFETIME: Duration = Duration::from_mins(5);

const MAX_REDIRECTS: usize = 3;

type TlsClient = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// Calls pods over HTTP/1.1 connections that it keeps alive.
pub(crate) struct PodClient {
    runtime: Handle,
    plain: Client<HttpConnector, Full<Bytes>>,
    /// A client for each [`Tls`] in use, with the time at which it expires.
    secure: Mutex<HashMap<Tls, (TlsClient, Instant)>>,
}

impl PodClient {
    pub(crate) fn new() -> Self {
        let runtime = Handle::current();
        Self { plain: pooled(tcp_connector(), &runtime), runtime, secure: Mutex::default() }
    }

    pub(crate) async fn call(&self, mut request: PodRequest) -> io::Result<PodResponse> {
        for _ in 0..=MAX_REDIRECTS {
            let (head, body) = self.exchange(&request).await?;
            match redirect::path(&request, &head) {
                Some(path) => request.path = path,
                None => return Ok(PodResponse::new(head.status.as_u16(), body)),
            }
        }
        Err(io::Error::other(format!("there are more redirects than the limit of {MAX_REDIRECTS}")))
    }

    async fn exchange(&self, request: &PodRequest) -> io::Result<(Parts, Bytes)> {
        let message = to_http(request).map_err(|error| with_causes(&error))?;
        let response = match &request.tls {
            None => self.plain.request(message),
            Some(tls) => self.tls_client(tls).await?.request(message),
        };
        let (head, body) = response.await.map_err(|error| with_causes(&error))?.into_parts();

        let limit = request.max_response_bytes;
        let body = Limited::new(body, limit).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                io::Error::other(format!("the response is larger than the limit of {limit} bytes"))
            } else {
                with_causes(&*error)
            }
        })?;
        // A body that arrived in one read is not copied, and any other is copied once.
        Ok((head, body.to_bytes()))
    }

    async fn tls_client(&self, tls: &Tls) -> io::Result<TlsClient> {
        let now = Instant::now();
        if let Some((client, expiry)) = self.secure.lock().get(tls)
            && now < *expiry
        {
            return Ok(client.clone());
        }
        let config = tls::client_config(tls).await?;
        let names: Arc<dyn ResolveServerName + Send + Sync> = match tls.server_name.clone() {
            Some(name) => {
                Arc::new(FixedServerNameResolver::new(name.try_into().map_err(io::Error::other)?))
            }
            None => Arc::new(DefaultServerNameResolver::default()),
        };
        let client =
            pooled(HttpsConnector::new(tcp_connector(), config, false, names), &self.runtime);
        let mut secure = self.secure.lock();
        secure.retain(|_, (_, expiry)| now < *expiry);
        secure.insert(tls.clone(), (client.clone(), now + TLS_CLIENT_LIFETIME));
        Ok(client)
    }
}

fn tcp_connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.enforce_http(false);
    connector
}

/// Runs connections on one runtime. A call from a worker thread would otherwise leave its connection
/// there, and later scrapes would wait for that worker.
#[derive(Clone)]
struct OnRuntime(Handle);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for OnRuntime {
    fn execute(&self, task: F) {
        self.0.spawn(task);
    }
}

fn pooled<C: Connect + Clone>(connector: C, runtime: &Handle) -> Client<C, Full<Bytes>> {
    Client::builder(OnRuntime(runtime.clone()))
        .pool_idle_timeout(IDLE_TIMEOUT)
        // Without a timer, a connection would expire only when its pod is next called.
        .pool_timer(TokioTimer::new())
        .build(connector)
}

fn to_http(request: &PodRequest) -> http::Result<Request<Full<Bytes>>> {
    let uri = Uri::builder()
        .scheme(if request.tls.is_some() { Scheme::HTTPS } else { Scheme::HTTP })
        .authority(request.address.to_string())
        .path_and_query(&request.path)
        .build()?;
    let headers = request.headers.iter();
    let message = headers.fold(Request::get(uri), |it, (name, value)| it.header(name, value));
    match &request.json {
        None => message.body(Full::default()),
        Some(json) => message
            .method(Method::POST)
            .header(CONTENT_TYPE, HeaderValue::from_static("application/json"))
            .body(Full::new(json.clone())),
    }
}

/// Spells out the chain of causes, since hyper's own message is as bare as "client error".
fn with_causes(error: &(dyn Error + 'static)) -> io::Error {
    let chain = || iter::successors(Some(error), |&error| error.source());
    let kind = chain().find_map(|cause| cause.downcast_ref()).map(io::Error::kind);
    let message = chain().map(ToString::to_string).collect::<Vec<_>>().join(": ");
    io::Error::new(kind.unwrap_or(io::ErrorKind::Other), message)
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpSocket;

    use super::*;
    use crate::test_pod::{Certificate, TestPod};

    #[tokio::test]
    async fn gets_and_posts_over_one_connection() {
        let (client, pod) = (PodClient::new(), TestPod::start(None).await);
        let mut request = PodRequest::get(pod.address, "/metrics?all");
        let response = client.call(request.clone()).await.unwrap();
        assert_eq!(response, PodResponse::new(202, "GET /metrics?all None ".into()));

        request.json = Some("{}".into());
        let response = client.call(request).await.unwrap();
        assert_eq!(response.body, r#"POST /metrics?all Some("application/json") {}"#);
        assert_eq!(pod.connections.borrow().opened, 1);
    }

    #[tokio::test]
    async fn closes_an_idle_connection() {
        let (client, mut pod) = (PodClient::new(), TestPod::start(None).await);
        client.call(PodRequest::get(pod.address, "/")).await.unwrap();
        assert_eq!(pod.connections.borrow().closed, 0);
        tokio::time::pause();
        pod.connections.wait_for(|connections| connections.closed == 1).await.unwrap();
    }

    #[tokio::test]
    async fn limits_the_size_of_a_response() {
        let (client, pod) = (PodClient::new(), TestPod::start(None).await);
        let mut request = PodRequest::get(pod.address, "/");
        request.json = Some(vec![b' '; 300_000].into());
        request.max_response_bytes = 300_032;
        assert_eq!(client.call(request.clone()).await.unwrap().body.len(), 300_032);

        request.max_response_bytes -= 1;
        let error = client.call(request).await.unwrap_err();
        assert_eq!(error.to_string(), "the response is larger than the limit of 300031 bytes");
    }

    #[tokio::test]
    async fn names_the_root_cause() {
        let not_listening = TcpSocket::new_v4().unwrap();
        not_listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let request = PodRequest::get(not_listening.local_addr().unwrap(), "/");
        let error = PodClient::new().call(request).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
        assert!(error.to_string().contains("Connection refused"), "{error}");
    }

    #[tokio::test]
    async fn checks_a_certificate_against_the_name_that_is_asked_for() {
        let certificate = Certificate::new();
        let pod = TestPod::start(Some(certificate.server(None))).await;
        let call = async |name: &str| {
            let mut request = PodRequest::get(pod.address, "/");
            let tls = request.tls.get_or_insert_default();
            (tls.authorities, tls.server_name) = (Some(certificate.path()), Some(name.to_owned()));
            PodClient::new().call(request).await
        };
        call("127.0.0.1").await.unwrap();
        let error = call("render").await.unwrap_err();
        assert!(error.to_string().contains("not valid for name \"render\""), "{error}");
    }

    #[tokio::test]
    async fn keeps_a_tls_client_until_its_files_are_due_to_be_read_again() {
        let certificate = Certificate::new();
        let (client, pod) =
            (PodClient::new(), TestPod::start(Some(certificate.server(None))).await);
        let mut request = PodRequest::get(pod.address, "/");
        request.tls.get_or_insert_default().authorities = Some(certificate.path());
        client.call(request.clone()).await.unwrap();

        std::fs::copy(Certificate::new().path(), certificate.path()).unwrap();
        client.call(request.clone()).await.unwrap();
        assert_eq!(pod.connections.borrow().opened, 1);

        tokio::time::pause();
        tokio::time::advance(TLS_CLIENT_LIFETIME).await;
        let error = client.call(request).await.unwrap_err();
        assert!(error.to_string().contains("invalid peer certificate"), "{error}");
    }
}
