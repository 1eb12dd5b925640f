use http::header::{CONTENT_TYPE, HeaderName};

/// The response header that names the pod.
pub(crate) const POD_HEADER: &str = "x-sim-pod";

/// The response header that names the pod that prefilled, if another did.
pub(crate) const PREFILLER_HEADER: &str = "x-sim-prefiller";

pub(super) const JSON: [(HeaderName, &str); 1] = [(CONTENT_TYPE, "application/json")];

pub(super) const EVENT_STREAM: [(HeaderName, &str); 1] =
    [(CONTENT_TYPE, "text/event-stream; charset=utf-8")];
