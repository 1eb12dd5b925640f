//! Ends a request whose stream has ended before its response did.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use warmlane_director::Request;

/// How long an endpoint may take to accept or refuse a connection. A timeout is not counted as a failure.
const CHECK_TIMEOUT: Duration = Duration::from_millis(500);

/// Time for the proxy to forward a request, and for the engine to count it.
const TIME_TO_COUNT: Duration = Duration::from_millis(200);

/// Ends a request whose proxy wanted only the pick.
///
/// It stays booked until scrapes count it. Otherwise a burst would all go to the endpoint that looked idle.
pub(crate) fn unobserved(request: Request, scrape_interval: Duration) {
    spawn(async move {
        sleep(TIME_TO_COUNT + scrape_interval).await;
        request.end_unobserved();
    });
}

/// Ends a request whose answer was under way at `address`.
///
/// A proxy ends the stream in the same way whether the client left or the endpoint died. Only in the
/// second case does the endpoint refuse connections.
pub(crate) fn interrupted(request: Request, address: SocketAddr) {
    spawn(async move {
        if let Ok(Err(error)) = timeout(CHECK_TIMEOUT, TcpStream::connect(address)).await
            && matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::HostUnreachable)
        {
            request.fail(&error.to_string());
        }
    });
}

/// A stream may be dropped with its runtime. The task is then dropped too, which ends its request.
fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(task);
    }
}
