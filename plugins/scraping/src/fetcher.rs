//! How the data sources fetch a page.

use std::net::SocketAddr;
use std::time::Duration;

use warmlane_plugin::{Bytes, Error, Host, InvalidParameter, PodRequest, PodResponse, Tls, config};

const TIMEOUT: Duration = Duration::from_secs(1);

#[config]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scheme {
    Http,
    Https,
}

/// What to add to the error for a status other than 200.
type Advice = fn(u16) -> &'static str;

pub(crate) struct Fetcher {
    host: Host,
    path: String,
    tls: Option<Tls>,
    advice: Advice,
}

impl Fetcher {
    pub(crate) fn new(
        host: &Host,
        path: &str,
        tls: Option<Tls>,
        advice: Advice,
    ) -> Result<Self, InvalidParameter> {
        let path = path.strip_prefix('/').unwrap_or(path);
        let is_path = path.bytes().all(|byte| byte.is_ascii_graphic()) && !path.contains("://");
        InvalidParameter::check("path", is_path, "must be the path of a URL, as in /metrics")?;
        Ok(Self { host: host.clone(), path: format!("/{path}"), tls, advice })
    }

    pub(crate) async fn get(&self, address: SocketAddr) -> Result<Bytes, Error> {
        let mut request = PodRequest::get(address, &self.path);
        request.tls.clone_from(&self.tls);

        let problem = match self.host.timeout(TIMEOUT, self.host.call(request)).await {
            Ok(Ok(response)) if response.status == 200 => return Ok(response.body),
            Ok(Ok(PodResponse { status, .. })) => {
                format!("the status is {status}, not 200{}", (self.advice)(status))
            }
            Ok(Err(error)) => error.to_string(),
            Err(timed_out) => timed_out.to_string(),
        };
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        Err(format!("GET {scheme}://{address}{}: {problem}", self.path).into())
    }
}
