use std::time::Duration;

use warmlane_trace::{Request, Served};

/// What really happened to a recorded request that a pod answered. Times count from 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Observation {
    /// Its pod, and what was cached there.
    pub served: Served,
    /// When it reached Warmlane.
    pub arrival: Duration,
    /// When it was sent to its pod.
    pub sent: Duration,
    /// When its first token came, if it was a stream.
    pub first_token: Option<Duration>,
    /// When it ended.
    pub end: Duration,
    /// The length of its prompt.
    pub prompt_tokens: u32,
    /// The length of its answer.
    pub output_tokens: u32,
    /// Whether its answer was whole.
    pub is_complete: bool,
}

impl Observation {
    /// The times of a file that was edited are put in order.
    pub(crate) fn of(request: &Request, arrival: Duration) -> Option<Self> {
        let served = request.served?;
        let at = |micros: u64| arrival + Duration::from_micros(micros.min(request.duration_us));
        Some(Self {
            served,
            arrival,
            sent: at(served.sent_us),
            first_token: served.first_token_us.map(|micros| at(micros.max(served.sent_us))),
            end: at(request.duration_us),
            prompt_tokens: request.prompt_tokens,
            output_tokens: request.output_tokens,
            is_complete: request.outcome == "completed",
        })
    }
}
