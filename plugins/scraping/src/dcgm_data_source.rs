use std::num::NonZeroU16;
use std::sync::Once;
use std::time::Duration;

use warmlane_plugin::{
    Bytes, Counter, DataSource, Endpoint, Error, GoDuration, InvalidParameter, Plugin, Setup, Tls,
    async_trait, config, register, tracing,
};

use crate::fetcher::{Fetcher, Scheme};

register!("dcgm-data-source", DcgmDataSource: DataSource);

struct DcgmDataSource {
    fetcher: Fetcher,
    port: Option<NonZeroU16>,
    uses_node_address: bool,
    interval: Option<Duration>,
    failures: Counter,
    warning: Once,
}

/// Fetches the page of the NVIDIA DCGM exporter beside each endpoint, for `dcgm-extractor`.
///
/// The page must come with status 200 within a second. If it does not, the GPU's load is unknown
/// until it does, and the engine's own gauges stay in use.
#[config]
struct Config {
    /// The protocol that serves the page.
    #[default(Scheme::Http)]
    scheme: Scheme,
    /// The path of the page.
    #[default("/metrics")]
    path: String,
    /// The exporter's port. With 0 or less it is the one that serves inference.
    #[default(9400)]
    port: i32,
    /// Accepts any certificate.
    #[default(true)]
    insecure_skip_verify: bool,
    /// Asks the pod's node, for an exporter that runs once on each node. An endpoint whose node is
    /// unknown is asked itself.
    #[default(false)]
    use_node_address: bool,
    /// The time between fetches from a busy endpoint. It is `--refresh-metrics-interval` if unset,
    /// and never less than that.
    interval: Option<GoDuration>,
}

impl Plugin for DcgmDataSource {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let port = u16::try_from(config.port.max(0))
            .map_err(|_| InvalidParameter::new("port", "must be at most 65535"))?;
        let has_port = config.port != 0 || !config.use_node_address;
        InvalidParameter::check("useNodeAddress", has_port, "needs a port other than 0")?;
        let mut tls = Tls::default();
        tls.accepts_any_certificate = config.insecure_skip_verify;
        let tls = (config.scheme == Scheme::Https).then_some(tls);
        let help = "Fetches from a DCGM exporter that failed. The log has the first cause.";
        Ok(Self {
            fetcher: Fetcher::new(setup.host(), &config.path, tls, |_| "")?,
            port: NonZeroU16::new(port),
            uses_node_address: config.use_node_address,
            interval: config.interval.map(|interval| interval.0).filter(|time| !time.is_zero()),
            failures: setup.counter("warmlane_dcgm_fetch_failures", help),
            warning: Once::new(),
        })
    }
}

#[async_trait]
impl DataSource for DcgmDataSource {
    async fn fetch(&self, endpoint: &Endpoint) -> Result<Bytes, Error> {
        let mut address = endpoint.address();
        if let Some(port) = self.port {
            address.set_port(port.get());
            if let Some(ip) = endpoint.node_ip().filter(|_| self.uses_node_address) {
                address.set_ip(ip);
            }
        }
        // An error would make the engine's gauges stale too. An empty page clears only the GPU's.
        Ok(self.fetcher.get(address).await.unwrap_or_else(|error| {
            self.failures.increment();
            self.warning.call_once(|| {
                tracing::warn!(endpoint = %endpoint.id(), %error, "cannot read the GPU's load");
            });
            Bytes::new()
        }))
    }

    fn interval(&self) -> Option<Duration> {
        self.interval
    }
}

#[cfg(test)]
mod tests {
    use warmlane_plugin::{PodRequest, PodResponse};
    use warmlane_testkit::{Harness, Pod, TestWorld};

    use super::*;

    const TYPE: &str = "dcgm-data-source";

    async fn request(parameters: &str, node_ip: Option<[u8; 4]>) -> PodRequest {
        let world = TestWorld::new();
        world.on_call(|_| Ok(PodResponse::new(200, "page".into())));
        let endpoint = Pod::new("a").endpoint().clone().on_node("n", node_ip.map(Into::into));
        let source = Harness::in_world(&world, TYPE, parameters).role::<dyn DataSource>();
        assert_eq!(source.fetch(&endpoint).await.unwrap(), "page");
        world.calls().remove(0)
    }

    #[tokio::test]
    async fn asks_the_pod_or_its_node() {
        let node = Some([192, 0, 2, 7]);
        for (parameters, node, address) in [
            ("", node, "127.0.0.1:9400"),
            ("port: -1", node, "127.0.0.1:8000"),
            ("useNodeAddress: true", node, "192.0.2.7:9400"),
            ("useNodeAddress: true", None, "127.0.0.1:9400"),
        ] {
            let expected = PodRequest::get(address.parse().unwrap(), "/metrics");
            assert_eq!(request(parameters, node).await, expected);
        }
    }

    #[tokio::test]
    async fn verifies_the_certificate_when_asked() {
        assert!(request("scheme: https", None).await.tls.unwrap().accepts_any_certificate);
        let verified = request("{scheme: https, insecureSkipVerify: false}", None).await;
        assert_eq!(verified.tls, Some(Tls::default()));
    }

    #[tokio::test]
    async fn a_failure_is_counted_and_gives_an_empty_page() {
        let harness = Harness::new(TYPE, "interval: 2s");
        let source = harness.role::<dyn DataSource>();
        assert_eq!(source.fetch(Pod::new("a").endpoint()).await.unwrap(), "");
        assert_eq!(harness.metric("warmlane_dcgm_fetch_failures_total", &[]).to_string(), "1");
        assert_eq!(source.interval(), Some(Duration::from_secs(2)));
    }

    #[test]
    fn refuses_ports_that_cannot_work() {
        assert_eq!(Harness::refusal(TYPE, "port: 70000"), "port: must be at most 65535");
        let refusal = Harness::refusal(TYPE, "{port: 0, useNodeAddress: true}");
        assert_eq!(refusal, "useNodeAddress: needs a port other than 0");
    }
}
