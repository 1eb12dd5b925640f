use std::sync::Once;

use warmlane_plugin::{
    Endpoint, EndpointMetrics, Error, Extractor, Plugin, Setup, config, register, tracing,
};

use crate::selector::Selector;

register!("dcgm-extractor", DcgmExtractor: Extractor);

const METRIC: &str = "DCGM_FI_DEV_GPU_UTIL";

/// The attribute's name and its producer, as `endpoint-attribute-scorer` joins them.
const KEY: &str = "GPUUtilization/dcgm-extractor";

struct DcgmExtractor {
    selector: Selector,
    warning: Once,
}

/// Reads how busy an endpoint's busiest GPU is, from 0 to 1, off the page of `dcgm-data-source`.
///
/// It takes the series of `DCGM_FI_DEV_GPU_UTIL` whose labels `pod` and `namespace` are the
/// endpoint's, or absent. With none, the value is unknown. `endpoint-attribute-filter` and
/// `endpoint-attribute-scorer` find it as `GPUUtilization` of the producer `dcgm-extractor`, whatever
/// this instance is named.
#[config]
struct Config {}

impl Plugin for DcgmExtractor {
    type Config = Config;

    fn build(_: Config, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(Self { selector: METRIC.parse()?, warning: Once::new() })
    }
}

impl Extractor for DcgmExtractor {
    fn extract(
        &self,
        endpoint: &Endpoint,
        page: &[u8],
        metrics: &mut EndpointMetrics,
    ) -> Result<(), Error> {
        let owner = [("pod", endpoint.pod_name()), ("namespace", endpoint.id().namespace())];
        let own = self.selector.samples(page).filter(|sample| {
            owner.iter().all(|(label, value)| sample.label(label).is_none_or(|it| it == *value))
        });
        // DCGM writes a huge number where it has no reading.
        let percents = own.map(|sample| sample.value).filter(|it| (0.0..=100.0).contains(it));
        if let Some(percent) = percents.reduce(f64::max) {
            metrics.custom.insert(KEY.to_owned(), percent / 100.0);
            return Ok(());
        }
        // An error would make the engine's gauges stale too.
        metrics.custom.remove(KEY);
        if !page.is_empty() {
            self.warning.call_once(|| {
                tracing::warn!(endpoint = %endpoint.id(), "the page has no {METRIC} for this pod");
            });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod};

    use super::*;

    fn utilization(series: &[&str]) -> Option<f64> {
        let page = series.iter().map(|it| format!("{METRIC}{it}")).collect::<Vec<_>>().join("\n");
        let mut metrics = EndpointMetrics::default();
        metrics.custom.insert(KEY.into(), 0.99);
        let extractor = Harness::new("dcgm-extractor", "").role::<dyn Extractor>();
        extractor.extract(Pod::new("a-rank-1").endpoint(), page.as_bytes(), &mut metrics).unwrap();
        metrics.custom.get(KEY).copied()
    }

    #[test]
    fn takes_the_busiest_of_the_pods_own_gpus() {
        let series = [
            r#"{gpu="0",pod="a",namespace="default"} 25"#,
            r#"{gpu="1",pod="a"} 50"#,
            r#"{gpu="2",pod="b"} 90"#,
            r#"{gpu="3",pod="a",namespace="other"} 91"#,
            r#"{gpu="4",pod=""} 92"#,
        ];
        assert_eq!(utilization(&series), Some(0.5));
        assert_eq!(utilization(&[r#"{gpu="0"} 75"#]), Some(0.75));
    }

    #[test]
    fn without_a_reading_the_last_value_is_dropped() {
        assert_eq!(utilization(&[]), None);
        assert_eq!(utilization(&[r#"{pod="b"} 10"#, " NaN", " 2147483632"]), None);
    }
}
