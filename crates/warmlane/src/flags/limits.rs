use std::num::NonZeroUsize;

use warmlane_director::Limits;
use warmlane_plugin::GoDuration;

use super::ports::PortFlags;
use super::quantity::parse_bytes;
use crate::memory;

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct LimitFlags {
    /// A larger request body gets 413. It is at most half of --max-buffered-size [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    max_body_size: Option<usize>,
    /// The memory for all bodies together; a request that finds no room gets 429 [default: a quarter of the container's memory, or 512MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    max_buffered_size: Option<usize>,
    /// How many requests may be open at once; one more gets 429 [default: 50000, or less under a memory limit: with 2GiB, 16384, or 3276 with --http-port]
    #[arg(long, value_name = "COUNT")]
    max_streams: Option<NonZeroUsize>,
    /// How long a request's body may take to arrive before it gets 408; 0 is no limit [default: 5m]
    #[arg(long, value_name = "DURATION")]
    receive_timeout: Option<GoDuration>,
    /// How long a connection to the HTTP port may be idle; 0 is no limit. Keep it above the idle timeout of any balancer in front [default: 15m]
    #[arg(long, value_name = "DURATION")]
    http_idle_timeout: Option<GoDuration>,
}

impl LimitFlags {
    pub(crate) fn get(&self, ports: &PortFlags) -> Limits {
        let memory_bytes = memory::given_bytes();
        let stream_bytes = match ports.http_port {
            Some(_) => Limits::HTTP_STREAM_BYTES,
            None => Limits::EXT_PROC_STREAM_BYTES,
        };
        let default =
            memory_bytes.map_or_else(Limits::default, |it| Limits::within(it, stream_bytes));
        let limits = Limits {
            max_body_bytes: self.max_body_size.unwrap_or(default.max_body_bytes),
            max_buffered_bytes: self.max_buffered_size.unwrap_or(default.max_buffered_bytes),
            max_streams: self.max_streams.map_or(default.max_streams, NonZeroUsize::get),
            receive_timeout: self.receive_timeout.map_or(default.receive_timeout, Into::into),
            http_idle_timeout: self.http_idle_timeout.map_or(default.http_idle_timeout, Into::into),
        };
        let Limits { max_buffered_bytes, max_streams, .. } = limits;
        tracing::info!(memory_bytes, max_buffered_bytes, max_streams, "limits");
        limits
    }
}
