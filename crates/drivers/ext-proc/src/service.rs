use std::convert::Infallible;
use std::future;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response};
use http_body_util::Either;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::service::Routes;
use tower_service::Service;
use warmlane_director::Director;
use warmlane_proto::external_processor_server::SERVICE_NAME;

use crate::caller::Caller;
use crate::exchange::Exchange;
use crate::settings::ExtProcSettings;

const PROCESS_PATH: &str = "/envoy.service.ext_proc.v3.ExternalProcessor/Process";

/// Envoy's `ExternalProcessor` service, over a director.
///
/// It comes before tonic's router and not behind it, where each reply would pass through three more boxes.
#[derive(Clone, Debug)]
pub struct ExtProc {
    director: Director,
    settings: ExtProcSettings,
    others: Routes,
}

impl ExtProc {
    /// The service that routes by `director`.
    pub fn new(director: Director, settings: ExtProcSettings) -> Self {
        Self { director, settings, others: Routes::default() }
    }

    /// Passes calls of other methods to `others`.
    #[must_use]
    pub fn before(self, others: Routes) -> Self {
        Self { others: others.prepare(), ..self }
    }
}

impl NamedService for ExtProc {
    const NAME: &'static str = SERVICE_NAME;
}

impl Service<Request<Body>> for ExtProc {
    type Response = Response<Either<Exchange, Body>>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Service::<Request<Body>>::poll_ready(&mut self.others, context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        if request.uri().path() != PROCESS_PATH {
            return self.others.call(request).map_ok(|it| it.map(Either::Right)).boxed();
        }
        let caller = Caller::of(request.headers(), &self.settings);
        let exchange =
            Exchange::new(request.into_body(), caller, self.director.clone(), &self.settings);
        let mut response = Response::new(Either::Left(exchange));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        future::ready(Ok(response)).boxed()
    }
}
