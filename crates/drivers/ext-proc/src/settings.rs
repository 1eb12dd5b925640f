use crate::metrics::StreamMetrics;

/// How the service treats what the proxy sends.
#[derive(Clone, Debug)]
pub struct ExtProcSettings {
    /// The largest gRPC message to accept.
    pub max_message_bytes: usize,
    /// Whether the proxy's subset hint limits the candidates.
    pub honours_subset: bool,
    /// Whether to connect to an endpoint whose answer is cut off, to learn if it has died.
    pub checks_endpoints: bool,
    /// Whether the proxy may be given the pods' key. Anyone who reaches the port can pose as a proxy.
    pub reveals_pod_key: bool,
    /// Where to count the streams, if anywhere.
    pub metrics: Option<StreamMetrics>,
}
