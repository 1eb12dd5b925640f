//! One call to the admin port.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use axum::body::Body;
use axum::http::Request;
use http_body_util::{BodyExt, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::{runtime, time};

use super::table::printable;
use crate::view::Failure;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 64 << 20;

/// The body of the answer to `request`, which is for `address`. Any status but 200 is an error.
pub(super) fn ask(address: SocketAddr, request: Request<Body>) -> Result<String> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let answer = runtime.block_on(async { time::timeout(TIMEOUT, call(address, request)).await });
    answer.map_err(|_| anyhow!("{address} did not answer within {TIMEOUT:?}"))?
}

async fn call(address: SocketAddr, request: Request<Body>) -> Result<String> {
    let response = match Client::builder(TokioExecutor::new()).build_http().request(request).await {
        Ok(response) => response,
        Err(error) if error.is_connect() => bail!(
            "cannot connect to {address}: {}. Is Warmlane running? Its log has the address to give \
             as --admin-addr",
            anyhow!(error).root_cause()
        ),
        Err(error) => return Err(error).context(format!("the call to {address} broke off")),
    };
    let (head, body) = response.into_parts();
    let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await;
    let body = body.map_err(|error| anyhow!("the answer of {address} broke off: {error}"))?;
    let body = String::from_utf8_lossy(&body.to_bytes()).into_owned();
    if head.status.is_success() {
        return Ok(body);
    }
    match serde_json::from_str(&body) {
        Ok(Failure { error }) => bail!(printable(&error)),
        Err(_) => bail!("{}: it answered {}", stranger(address), head.status),
    }
}

pub(super) fn stranger(address: SocketAddr) -> String {
    format!("{address} does not seem to be Warmlane's admin port")
}
