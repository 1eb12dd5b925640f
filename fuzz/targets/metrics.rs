//! The scanner of Prometheus pages. The input is a page, and its first line is also a metric spec.
//!
//! Values must be in range, and neither comments nor earlier scrapes may change them.

#![no_main]

use std::sync::{Arc, LazyLock};

use libfuzzer_sys::fuzz_target;
use serde_json::json;
use warmlane_plugin::{EndpointMetrics, Extractor};
use warmlane_scraping as _;
use warmlane_testkit::{Harness, Pod, TestWorld};

const TYPE: &str = "core-metrics-extractor";
const ENGINES: [&str; 4] = ["vllm", "sglang", "llama.cpp", "triton-tensorrt-llm"];

static BUILT_IN: LazyLock<Arc<dyn Extractor>> = LazyLock::new(|| Harness::new(TYPE, "").role());

fuzz_target!(|page: &[u8]| {
    for engine in ENGINES {
        check(&**BUILT_IN, engine, page);
    }
    let line = page.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let line = String::from_utf8_lossy(line);
    let spec = line.rsplit_once(' ').map_or(&*line, |(series, _value)| series);
    let custom = json!([{"attributeKey": "key", "metricSpec": spec}]);
    let engine = json!({"name": "own", "kvUsageSpec": spec, "customMetrics": custom});
    let parameters = json!({"engineConfigs": [engine]}).to_string();
    if let Ok(harness) = Harness::build(&TestWorld::new(), TYPE, &parameters, &[]) {
        check(&*harness.role::<dyn Extractor>(), "own", page);
    }
});

fn check(extractor: &dyn Extractor, engine: &str, page: &[u8]) {
    let pod = Pod::new("a").label("llm-d.ai/engine-type", engine);
    let read = |page: &[u8], mut metrics| {
        extractor.extract(pod.endpoint(), page, &mut metrics).ok().map(|()| metrics)
    };
    let Some(metrics) = read(page, EndpointMetrics::default()) else { return };
    assert!(metrics.kv_usage.is_none_or(|share| (0.0..=1.0).contains(&share)), "{metrics:?}");
    for amount in [metrics.work_done, metrics.start_time].into_iter().flatten() {
        assert!(amount >= 0.0, "{metrics:?}");
    }

    // Neither an earlier scrape nor a comment changes what is read. As text, NaN equals itself.
    let comments = page.split(|&byte| byte == b'\n').flat_map(|line| [b"# ", line, b"\n"]);
    let commented = comments.chain([page]).collect::<Vec<_>>().concat();
    let again = read(&commented, metrics.clone());
    assert_eq!(format!("{again:?}"), format!("{:?}", Some(metrics)));
}
