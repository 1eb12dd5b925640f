use std::convert::Infallible;
use std::future::{self, Ready};
use std::task::{Context, Poll};

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response};
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;
use tower_service::Service;
use warmlane_director::Director;
use warmlane_proto::external_processor_server::SERVICE_NAME;

use crate::caller::Caller;
use crate::exchange::Exchange;
use crate::settings::ExtProcSettings;

/// Envoy's `ExternalProcessor` service, over a director.
#[derive(Clone, Debug)]
pub struct ExtProc {
    director: Director,
    settings: ExtProcSettings,
}

impl ExtProc {
    /// The service that routes by `director`.
    pub fn new(director: Director, settings: ExtProcSettings) -> Self {
        Self { director, settings }
    }
}

impl NamedService for ExtProc {
    const NAME: &'static str = SERVICE_NAME;
}

impl Service<Request<Body>> for ExtProc {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        if !request.uri().path().ends_with("/Process") {
            return future::ready(Ok(
                Status::unimplemented("the only method is Process").into_http()
            ));
        }
        let caller = Caller::of(request.headers(), &self.settings);
        let exchange =
            Exchange::new(request.into_body(), caller, self.director.clone(), &self.settings);
        let mut response = Response::new(Body::new(exchange));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        future::ready(Ok(response))
    }
}
