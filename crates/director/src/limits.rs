use std::time::Duration;

use warmlane_types::{ErrorCode, Rejection};

/// How much clients may make the director hold.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The size of one request's body.
    pub max_body_bytes: usize,
    /// The memory of all bodies together. A request counts twice until it is dispatched, since its prompt
    /// is a copy.
    pub max_buffered_bytes: usize,
    /// The requests that are open at once, from their headers to their end.
    pub max_streams: usize,
    /// The time from a request's headers to the end of its body. The driver keeps it. Zero is no limit.
    pub receive_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_body_bytes: 64 << 20,
            max_buffered_bytes: 2 << 30,
            max_streams: 50_000,
            receive_timeout: Duration::from_mins(5),
        }
    }
}

/// Each refusal names its limit and the flag that sets it.
impl Limits {
    /// The largest body that could ever be held.
    pub(crate) fn largest_body(&self) -> usize {
        self.max_body_bytes.min(self.max_buffered_bytes / 2)
    }

    pub(crate) fn body_too_large(&self) -> Rejection {
        let limit = self.largest_body();
        let flag = if limit == self.max_body_bytes {
            "--max-body-size"
        } else {
            "half of --max-buffered-size"
        };
        let message =
            format!("the request body is larger than the limit of {limit} bytes ({flag})");
        Rejection::new(ErrorCode::PayloadTooLarge, message)
    }

    /// The refusal of a request for which the memory budget has no room.
    pub fn out_of_memory(&self) -> Rejection {
        let limit = self.max_buffered_bytes;
        busy(format!(
            "the bodies in the router are at the limit of {limit} bytes (--max-buffered-size)"
        ))
    }

    pub(crate) fn too_many_streams(&self) -> Rejection {
        busy(format!(
            "the router is at its limit of {} open requests (--max-streams)",
            self.max_streams
        ))
    }

    /// The refusal of a request whose body is late.
    pub fn too_slow(&self) -> Rejection {
        let limit = self.receive_timeout;
        let message = format!("the request was not whole within {limit:?} (--receive-timeout)");
        Rejection::new(ErrorCode::RequestTimeout, message)
    }
}

fn busy(message: String) -> Rejection {
    Rejection::new(ErrorCode::ResourceExhausted, message).with_dropped_reason("rejected-saturated")
}
