//! An engine's rank in a data-parallel group that may span pods, by which it offsets its ports.

use std::net::SocketAddr;
use std::time::Duration;

use warmlane_plugin::{Host, PodRequest};

const TIMEOUT: Duration = Duration::from_secs(2);

/// The rank that the vLLM at `address` labels its metrics with, if it has just one.
pub(super) async fn in_group(host: &Host, address: SocketAddr) -> Option<u16> {
    let call = host.call(PodRequest::get(address, "/metrics"));
    only_rank(str::from_utf8(&host.timeout(TIMEOUT, call).await.ok()?.ok()?.body).ok()?)
}

fn only_rank(page: &str) -> Option<u16> {
    let mut series = page.lines().filter_map(|it| it.strip_prefix("vllm:num_requests_running{"));
    let labels = series.next().filter(|_| series.next().is_none())?;
    let value = labels.split(',').find_map(|label| label.strip_prefix("engine=\""))?;
    value.split('"').next()?.parse().ok()
}
