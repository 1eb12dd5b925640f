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
    /// How long a connection of the HTTP proxy may carry nothing. The driver keeps it. Zero is no limit.
    pub http_idle_timeout: Duration,
}

/// The limits for a process that has no known limit on its memory.
impl Default for Limits {
    fn default() -> Self {
        let assumed = Self::within(Self::ASSUMED_MEMORY_BYTES, Self::EXT_PROC_STREAM_BYTES);
        Self { max_streams: Self::MOST_STREAMS, ..assumed }
    }
}

impl Limits {
    /// The memory that sizes the budget for bodies if the process has no known limit. The Helm chart gives as much.
    pub const ASSUMED_MEMORY_BYTES: usize = 2 << 30;

    const MOST_STREAMS: usize = 50_000;

    /// What an open request holds, besides its body, if it came by ext_proc.
    pub const EXT_PROC_STREAM_BYTES: usize = 32 << 10;

    /// The same through the HTTP proxy, where it has two connections and their buffers.
    pub const HTTP_STREAM_BYTES: usize = 160 << 10;

    /// The limits for a process that has `memory_bytes`, and whose open requests take `stream_bytes` each.
    ///
    /// Bodies get a quarter and open requests a quarter. The rest is for the prefix index, for parsing,
    /// and for what the allocator has yet to give back.
    pub fn within(memory_bytes: usize, stream_bytes: usize) -> Self {
        let quarter = memory_bytes / 4;
        Self {
            max_body_bytes: 64 << 20,
            max_buffered_bytes: quarter,
            max_streams: (quarter / stream_bytes).clamp(1, Self::MOST_STREAMS),
            receive_timeout: Duration::from_mins(5),
            // Longer than a balancer in front keeps a connection: Google's does for ten minutes.
            http_idle_timeout: Duration::from_mins(15),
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
