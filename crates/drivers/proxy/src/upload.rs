//! A request's body, on its way in.

use std::time::Duration;

use http::HeaderMap;
use http::header::EXPECT;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{sleep, timeout};
use warmlane_director::{Limits, LocalReply, Request};
use warmlane_types::{ErrorCode, Rejection};

use crate::cause::root_cause;

/// How long the rest of a refused upload is read and discarded.
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);

/// Gives `request` the whole of `body`, within the `limits`, and returns its size.
pub(crate) async fn receive(
    headers: &HeaderMap,
    mut body: Incoming,
    request: &mut Request,
    limits: &Limits,
) -> Result<usize, LocalReply> {
    if let Err(refusal) = request.check_headers() {
        // Reading would tell a client that expects `100 Continue` to send its body.
        if !headers.contains_key(EXPECT) {
            discard(body);
        }
        return Err(refusal);
    }
    let result = tokio::select! {
        // In this order, no timer is set for a body that has come already.
        biased;
        result = read(&mut body, request) => result,
        () = async { sleep(limits.receive_timeout).await }, if !limits.receive_timeout.is_zero() => {
            Err(request.refuse(limits.too_slow()))
        }
    };
    result.inspect_err(|_| discard(body))
}

/// Reads on for a while, since many clients read no response until they have sent everything.
fn discard(mut body: Incoming) {
    tokio::spawn(timeout(
        LINGER_TIMEOUT,
        async move { while let Some(Ok(_)) = body.frame().await {} },
    ));
}

async fn read(body: &mut Incoming, request: &mut Request) -> Result<usize, LocalReply> {
    let mut size = 0;
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| {
            let message = format!("the request body could not be read: {}", root_cause(&error));
            request.refuse(Rejection::new(ErrorCode::BadRequest, message))
        })?;
        let chunk = frame.into_data().unwrap_or_default();
        size += chunk.len();
        request.push(chunk)?;
    }
    Ok(size)
}
