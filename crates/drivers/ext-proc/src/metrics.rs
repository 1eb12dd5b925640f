//! Upstream's metrics of the gRPC streams themselves.

use tokio::time::Instant;
use tonic::Code;
use warmlane_metrics::{Counter, Gauge, Histogram, Registry, metrics};

const SECONDS: &[f64] = &[0.005, 0.025, 0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0];

metrics! {
    /// With `--enable-grpc-stream-metrics`: open gRPC streams from Envoy.
    OPEN: Gauge = "llm_d_epp_extproc_streams_inflight", [];
    /// With `--enable-grpc-stream-metrics`: how long each gRPC stream was open.
    DURATION: Histogram = "llm_d_epp_extproc_stream_duration_seconds", [], SECONDS;
    /// With `--enable-grpc-stream-metrics`: gRPC streams that have ended, by their status `code`.
    ENDED: Counter = "llm_d_epp_extproc_streams_total", ["code"];
}

/// Counts and times ext_proc streams.
#[derive(Clone, Debug)]
pub struct StreamMetrics {
    registry: Registry,
    open: Gauge,
    duration: Histogram,
}

impl StreamMetrics {
    /// Metrics that `registry` exports.
    pub fn new(registry: &Registry) -> Self {
        let (open, duration) = (registry.series(&OPEN, []), registry.series(&DURATION, []));
        Self { registry: registry.clone(), open, duration }
    }

    pub(crate) fn start(self) -> StreamMeter {
        self.open.add(1.0);
        StreamMeter { metrics: self, start: Instant::now(), code: Code::Cancelled }
    }
}

/// Measures one stream until it is dropped.
pub(crate) struct StreamMeter {
    metrics: StreamMetrics,
    start: Instant,
    /// How the stream ends.
    pub(crate) code: Code,
}

impl Drop for StreamMeter {
    fn drop(&mut self) {
        let StreamMetrics { registry, open, duration } = &self.metrics;
        // As Go spells them.
        let code = match self.code {
            Code::Ok => "OK".to_owned(),
            Code::Cancelled => "Canceled".to_owned(),
            other => format!("{other:?}"),
        };
        registry.series(&ENDED, [&code]).increment();
        duration.observe(self.start.elapsed().as_secs_f64());
        open.add(-1.0);
    }
}
