use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use warmlane_plugin::{
    Bytes, DataSource, Endpoint, Error, GoDuration, InvalidParameter, Plugin, Setup, Tls,
    async_trait, config, register,
};

use crate::fetcher::{Fetcher, Scheme};

/// Fetches each endpoint's Prometheus page, which must come with status 200 within a second.
///
/// A redirect is followed if it stays on the same address and port.
#[config]
#[derive(Debug)]
struct Config {
    /// The protocol that serves the page.
    #[default(Scheme::Http)]
    scheme: Scheme,
    /// The path of the page.
    #[default("/metrics")]
    path: String,
    /// The port of the page, if not the one that serves inference.
    port: Option<NonZeroU16>,
    /// The time between fetches from a busy endpoint. It is `--refresh-metrics-interval` if unset,
    /// and never less than that.
    interval: Option<GoDuration>,
    /// Accepts any certificate.
    #[default(true)]
    insecure_skip_verify: bool,
    /// A PEM file of the authorities to trust, in place of the system's, or of `$SSL_CERT_FILE` and
    /// `$SSL_CERT_DIR`. A certificate must name its endpoint's IP address.
    #[default]
    ca_cert_path: String,
    /// A PEM file of the certificate to present.
    #[default]
    client_cert_path: String,
    /// A PEM file of that certificate's key.
    #[default]
    client_key_path: String,
    /// Ignored: only the metrics that an extractor asks for are ever parsed.
    families: Option<Vec<String>>,
}

impl Config {
    fn tls(&self, setup: &mut Setup<'_>) -> Result<Option<Tls>, InvalidParameter> {
        let files = [&self.ca_cert_path, &self.client_cert_path, &self.client_key_path]
            .map(|path| (!path.is_empty()).then(|| PathBuf::from(path)));
        if self.scheme == Scheme::Http {
            if files.iter().any(Option::is_some) {
                setup.warn("certificates are not used unless scheme is https");
            }
            return Ok(None);
        }

        let [authorities, certificate, key] = files;
        let mut tls = Tls::default();
        tls.accepts_any_certificate = self.insecure_skip_verify;
        match (self.insecure_skip_verify, authorities) {
            (true, None) => {}
            (true, Some(_)) => {
                setup.warn("caCertPath is not used unless insecureSkipVerify is false");
            }
            (false, path) => tls.authorities = path,
        }
        tls.identity = match (certificate, key) {
            (Some(_), None) => Err(InvalidParameter::new("clientCertPath", "needs clientKeyPath")),
            (None, Some(_)) => Err(InvalidParameter::new("clientKeyPath", "needs clientCertPath")),
            (certificate, key) => Ok(certificate.zip(key)),
        }?;
        Ok(Some(tls))
    }
}

struct MetricsDataSource {
    fetcher: Fetcher,
    port: Option<NonZeroU16>,
    interval: Option<Duration>,
}

impl Plugin for MetricsDataSource {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let tls = config.tls(setup)?;
        Ok(Self {
            fetcher: Fetcher::new(setup.host(), &config.path, tls, advice)?,
            port: config.port,
            interval: config.interval.map(|interval| interval.0).filter(|time| !time.is_zero()),
        })
    }
}

#[async_trait]
impl DataSource for MetricsDataSource {
    async fn fetch(&self, endpoint: &Endpoint) -> Result<Bytes, Error> {
        let mut address = endpoint.address();
        if let Some(port) = self.port {
            address.set_port(port.get());
        }
        self.fetcher.get(address).await
    }

    fn interval(&self) -> Option<Duration> {
        self.interval
    }
}

fn advice(status: u16) -> &'static str {
    match status {
        300..400 => "; a redirect is followed only on the same address and port",
        404 | 501 => "; SGLang needs --enable-metrics, and llama.cpp --metrics",
        _ => "",
    }
}

register!("metrics-data-source", MetricsDataSource: DataSource, default for dyn DataSource);

#[cfg(test)]
mod tests {
    use warmlane_plugin::{EndpointId, Labels, PodRequest, PodResponse};
    use warmlane_testkit::{Harness, TestWorld};

    use super::*;

    const TYPE: &str = "metrics-data-source";

    async fn fetch(world: &TestWorld, parameters: &str) -> Result<Bytes, String> {
        let address = "[::1]:8000".parse().unwrap();
        let endpoint = Endpoint::new(EndpointId::new("lab", "a"), address, Labels::new());
        let source = Harness::in_world(world, TYPE, parameters).role::<dyn DataSource>();
        source.fetch(&endpoint).await.map_err(|error| error.to_string())
    }

    async fn request(parameters: &str) -> PodRequest {
        let world = TestWorld::new();
        world.on_call(|_| Ok(PodResponse::new(200, "page".into())));
        assert_eq!(fetch(&world, parameters).await.unwrap(), "page");
        world.calls().remove(0)
    }

    #[tokio::test]
    async fn fetches_from_the_stated_port_and_path() {
        let get = |address: &str, path| PodRequest::get(address.parse().unwrap(), path);
        assert_eq!(request("").await, get("[::1]:8000", "/metrics"));
        assert_eq!(request("{port: 9400, path: v1/stats}").await, get("[::1]:9400", "/v1/stats"));
    }

    #[tokio::test]
    async fn verifies_and_presents_certificates_when_asked() {
        let tls = request("{scheme: https, caCertPath: ca}").await.tls.unwrap();
        assert_eq!((tls.accepts_any_certificate, tls.authorities), (true, None));
        let parameters = "{scheme: https, insecureSkipVerify: false, caCertPath: ca, \
                          clientCertPath: crt, clientKeyPath: key}";
        let tls = request(parameters).await.tls.unwrap();
        assert_eq!((tls.accepts_any_certificate, tls.authorities), (false, Some("ca".into())));
        assert_eq!(tls.identity, Some(("crt".into(), "key".into())));
    }

    #[tokio::test]
    async fn an_error_names_the_url_and_the_cause() {
        let world = TestWorld::new();
        world.on_call(|_| Ok(PodResponse::new(204, Bytes::new())));
        let error = fetch(&world, "").await.unwrap_err();
        assert_eq!(error, "GET http://[::1]:8000/metrics: the status is 204, not 200");

        world.on_call(|_| Err(std::io::Error::other("reset")));
        let error = fetch(&world, "scheme: https").await.unwrap_err();
        assert_eq!(error, "GET https://[::1]:8000/metrics: reset");
    }

    #[test]
    fn has_an_interval_only_if_one_is_set() {
        let interval = |text| Harness::new(TYPE, text).role::<dyn DataSource>().interval();
        assert_eq!(interval("interval: 1.5s"), Some(Duration::from_millis(1500)));
        assert_eq!((interval(""), interval("interval: 0s")), (None, None));
    }

    #[test]
    fn warns_of_certificates_that_go_unused() {
        let warnings = |parameters| Harness::new(TYPE, parameters).warnings().join("\n");
        assert_eq!(warnings("caCertPath: ca"), "certificates are not used unless scheme is https");
        assert_eq!(
            warnings("{scheme: https, caCertPath: ca}"),
            "caCertPath is not used unless insecureSkipVerify is false",
        );
    }

    #[test]
    fn refuses_settings_that_cannot_work() {
        for (parameters, problem) in [
            ("scheme: ftp", "unknown value `ftp`"),
            ("path: http://pod/metrics", "path: must be the path of a URL"),
            ("{scheme: https, clientCertPath: crt}", "clientCertPath: needs clientKeyPath"),
            ("{scheme: https, clientKeyPath: key}", "clientKeyPath: needs clientCertPath"),
        ] {
            let refusal = Harness::refusal(TYPE, parameters);
            assert!(refusal.contains(problem), "{refusal}");
        }
    }
}
