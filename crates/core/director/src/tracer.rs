use std::fmt::Debug;
use std::time::Duration;

use warmlane_types::{Endpoint, HeaderEdits, InferenceRequest, Rejection};

use crate::Ending;

/// Follows requests for distributed tracing.
pub trait Tracer: Debug + Send + Sync {
    /// Starts to follow `request`, which began `age` ago and is whole but unread, or passes it over.
    fn begin(&self, request: &InferenceRequest, age: Duration) -> Option<Box<dyn Trace>>;
}

/// One request that a [`Tracer`] follows. It is dropped when the request is over.
pub trait Trace: Debug + Send + Sync {
    /// The request is about to be sent to `endpoint`, with these changes to its `headers`.
    fn on_dispatched(
        &self,
        request: &InferenceRequest,
        endpoint: &Endpoint,
        headers: &mut HeaderEdits,
    );

    /// Warmlane answers the request with an error of its own.
    fn on_refused(&self, request: &InferenceRequest, rejection: &Rejection);

    /// A request that was given an endpoint has ended.
    fn on_ended(&self, ending: &Ending);
}
