use std::net::IpAddr;

use clap::Args;
use warmlane_plugin::GoDuration;

use super::go_syntax::BOOLEAN;
use super::quantity::parse_bytes;
use crate::admin_port::AdminAddress;

#[derive(Clone, Debug, Args)]
pub(crate) struct PortFlags {
    /// The address that every port but the admin port listens on [default: all interfaces]
    #[arg(long, value_name = "IP")]
    pub(crate) bind: Option<IpAddr>,
    /// The port of the ext_proc service. For any port, 0 takes a free one [default: 9002]
    #[arg(long, value_name = "PORT")]
    pub(crate) grpc_port: Option<u16>,
    /// The port of the gRPC health service, in plaintext [default: 9003]
    #[arg(long, value_name = "PORT")]
    pub(crate) grpc_health_port: Option<u16>,
    /// The port of /metrics, /healthz and /readyz [default: 9090]
    #[arg(long, value_name = "PORT")]
    pub(crate) metrics_port: Option<u16>,
    /// Also proxies HTTP on this port, for use without Envoy: HTTP/1.1 and HTTP/2 from clients, HTTP/1.1 to the pods
    #[arg(long, value_name = "PORT")]
    pub(crate) http_port: Option<u16>,
    /// The address of the status page and `explain`. With off, no decisions are kept [default: 127.0.0.1:9004, or a free port if that is taken]
    #[arg(long, value_name = "IP:PORT|off")]
    pub(crate) admin_addr: Option<AdminAddress>,
    /// Also serves gRPC health on the ext_proc port, with the same answers as the health port
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) health_checking: Option<bool>,
    /// Whether /metrics needs a bearer token that may `get` that URL: 401 without a valid one, 403 if it may not, 503 if the API server cannot say [default: true on Kubernetes]
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) metrics_endpoint_auth: Option<bool>,
    /// The largest gRPC message to accept. A larger request body gets 413, and any other fails its stream [default: 1MiB more than --max-body-size]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    pub(crate) grpc_max_recv_msg_size: Option<usize>,
    /// How long new requests are still taken after SIGTERM. Those in flight then finish [default: 5s on Kubernetes, else 0s]
    #[arg(long, value_name = "DURATION")]
    pub(crate) drain_timeout: Option<GoDuration>,
}
