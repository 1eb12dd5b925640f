/// The times that a client has measured, in seconds.
#[derive(Default)]
pub(crate) struct Latencies {
    /// Until a request was routed, or had its response's headers.
    pub(crate) requests: Vec<f64>,
    /// An event's round trip over ext_proc, or the time since the chunk before it over HTTP.
    pub(crate) events: Vec<f64>,
}

impl Latencies {
    pub(crate) fn append(&mut self, mut more: Self) {
        self.requests.append(&mut more.requests);
        self.events.append(&mut more.events);
    }
}
