use std::iter;

use warmlane_plugin::{
    Endpoint, EndpointMetrics, Error, Extractor, InvalidParameter, Plugin, Setup, config, register,
};

use crate::engine::{Engine, UnrecognisedPage};
use crate::engine_config::{self, EngineConfig};

/// The label that names the engine where `engineLabelKey` does not.
const OLDER_ENGINE_LABEL: &str = "inference.networking.k8s.io/engine-type";

/// The label value that stands for `defaultEngine`.
const DEFAULT: &str = "default";

/// Reads a model server's queue, KV cache and adapters from its Prometheus page.
///
/// An endpoint's engine is recognised from its page, unless a label names it. The built-in ones are
/// `vllm`, `sglang`, `llama.cpp`, `atom`, `tokenspeed`, `trtllm-serve`, `triton-tensorrt-llm` and
/// `triton`. Where data-parallel engines share a page, their counts are summed and their usage is averaged.
#[config]
#[derive(Debug)]
struct Config {
    /// The endpoint label that names its engine. Without that label,
    /// `inference.networking.k8s.io/engine-type` is read.
    #[default("llm-d.ai/engine-type")]
    engine_label_key: String,
    /// The engine that is tried first on an endpoint that has neither label. Those of
    /// `engineConfigs` come next, and then the built-in ones.
    #[default("vllm")]
    default_engine: String,
    /// Further engines. One with the `name` of a built-in engine replaces it entirely. Each spec is
    /// `metric` or `metric{label=value,...}`, and one that is left out is not read.
    #[default]
    engine_configs: Vec<EngineConfig>,
}

struct CoreMetricsExtractor {
    engine_label: String,
    default_engine: String,
    engines: Vec<Engine>,
}

impl Plugin for CoreMetricsExtractor {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let engines = engines(config.engine_configs)
            .map_err(|problem| InvalidParameter::new("engineConfigs", problem))?;
        for Engine { name, .. } in engines.iter().filter(|engine| !engine.reads_anything()) {
            setup.warn(format!("the engine `{name}` has no specs, so it can read no page"));
        }
        // A Helm template leaves an unset value empty.
        let or = |value: String, default| if value.is_empty() { default } else { value };
        let defaults = Config::default();
        let extractor = Self {
            engine_label: or(config.engine_label_key, defaults.engine_label_key),
            default_engine: or(config.default_engine, defaults.default_engine),
            engines,
        };
        extractor
            .engine(&extractor.default_engine)
            .map_err(|problem| InvalidParameter::new("defaultEngine", problem))?;
        Ok(extractor)
    }
}

/// The `configured` engines, and the built-in ones that they do not replace.
fn engines(mut configured: Vec<EngineConfig>) -> Result<Vec<Engine>, String> {
    for built_in in engine_config::built_in() {
        if configured.iter().all(|config| config.name != built_in.name) {
            configured.push(built_in);
        }
    }
    let mut engines: Vec<Engine> = Vec::new();
    for config in configured {
        let name = config.name.clone();
        if name.is_empty() || name == DEFAULT {
            return Err(format!("each engine needs a name, and `{DEFAULT}` is reserved"));
        }
        if engines.iter().any(|engine| engine.name == name) {
            return Err(format!("two engines are named `{name}`"));
        }
        engines.push(Engine::new(config).map_err(|problem| format!("in `{name}`, {problem}"))?);
    }
    Ok(engines)
}

impl CoreMetricsExtractor {
    fn engine(&self, name: &str) -> Result<&Engine, String> {
        let found = self.engines.iter().find(|engine| engine.name == name);
        found.ok_or_else(|| format!("`{name}` is none of the engines ({})", self.engine_names()))
    }

    /// The engine that a label of `endpoint` names, if one does.
    fn labelled_engine(&self, endpoint: &Endpoint) -> Result<Option<&Engine>, String> {
        let label = [self.engine_label.as_str(), OLDER_ENGINE_LABEL]
            .into_iter()
            .find_map(|key| Some((key, endpoint.label(key).filter(|name| !name.is_empty())?)));
        match label {
            None | Some((_, DEFAULT)) => Ok(None),
            Some((key, name)) => self.engine(name).map(Some).map_err(|problem| {
                format!("label {key}: {problem}; correct the label, or add it to engineConfigs")
            }),
        }
    }

    fn engine_names(&self) -> String {
        self.engines.iter().map(|engine| engine.name.as_str()).collect::<Vec<_>>().join(", ")
    }
}

impl Extractor for CoreMetricsExtractor {
    fn extract(
        &self,
        endpoint: &Endpoint,
        page: &[u8],
        metrics: &mut EndpointMetrics,
    ) -> Result<(), Error> {
        if let Some(engine) = self.labelled_engine(endpoint)? {
            return engine.read(page, metrics).map_err(|UnrecognisedPage| {
                Error::from(format!(
                    "the page has none of the metrics of `{}`, which the endpoint's label names; \
                     correct the label, or remove it",
                    engine.name,
                ))
            });
        }
        let others = self.engines.iter().filter(|engine| engine.name != self.default_engine);
        let mut engines = iter::once(self.engine(&self.default_engine)?).chain(others);
        engines.find_map(|engine| engine.read(page, metrics).ok()).ok_or_else(|| {
            Error::from(format!(
                "the page has the metrics of none of the engines ({}); add its own to \
                 engineConfigs on core-metrics-extractor",
                self.engine_names(),
            ))
        })
    }
}

register!("core-metrics-extractor", CoreMetricsExtractor: Extractor, default for dyn Extractor);

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod};

    use super::*;

    const TYPE: &str = "core-metrics-extractor";
    const LABEL: &str = "llm-d.ai/engine-type";
    const ENGINES: &str =
        "vllm, sglang, llama.cpp, atom, tokenspeed, trtllm-serve, triton-tensorrt-llm, triton";
    const PAGE: &str = "vllm:num_requests_waiting 1\nvllm:num_requests_running 9\n\
        sglang:num_queue_reqs 2\nmine{kind=\"queued\"} 3\nprocess_start_time_seconds 4\n";

    fn extract(
        parameters: &str,
        labels: &[(&str, &str)],
        mut metrics: EndpointMetrics,
    ) -> Result<EndpointMetrics, String> {
        let pod = labels.iter().fold(Pod::new("a"), |pod, (key, value)| pod.label(key, value));
        let extractor = Harness::new(TYPE, parameters).role::<dyn Extractor>();
        let result = extractor.extract(pod.endpoint(), PAGE.as_bytes(), &mut metrics);
        result.map(|()| metrics).map_err(|error| error.to_string())
    }

    fn waiting(parameters: &str, labels: &[(&str, &str)]) -> Result<u32, String> {
        extract(parameters, labels, EndpointMetrics::default()).map(|read| read.waiting.unwrap())
    }

    #[test]
    fn takes_the_engine_from_either_label_or_the_default() {
        assert_eq!(waiting("", &[]), Ok(1));
        assert_eq!(waiting("{defaultEngine: '', engineLabelKey: ''}", &[(LABEL, "sglang")]), Ok(2));
        assert_eq!(waiting("", &[(LABEL, ""), (OLDER_ENGINE_LABEL, "sglang")]), Ok(2));
        assert_eq!(waiting("", &[(LABEL, "vllm"), (OLDER_ENGINE_LABEL, "sglang")]), Ok(1));
        assert_eq!(waiting("defaultEngine: sglang", &[]), Ok(2));
        assert_eq!(waiting("defaultEngine: sglang", &[(LABEL, "default")]), Ok(2));
        assert_eq!(waiting("engineLabelKey: kind", &[("kind", "sglang"), (LABEL, "vllm")]), Ok(2));
    }

    #[test]
    fn says_how_to_choose_another_engine() {
        assert_eq!(
            waiting("", &[(LABEL, "tgi")]).unwrap_err(),
            format!(
                "label {LABEL}: `tgi` is none of the engines ({ENGINES}); \
                 correct the label, or add it to engineConfigs"
            ),
        );
        assert_eq!(
            waiting("", &[(LABEL, "triton")]).unwrap_err(),
            "the page has none of the metrics of `triton`, which the endpoint's label names; \
             correct the label, or remove it",
        );
    }

    #[test]
    fn recognises_each_page_without_a_label() {
        let extractor = Harness::new(TYPE, "").role::<dyn Extractor>();
        let waiting = |page: &str| {
            let mut metrics = EndpointMetrics::default();
            let result = extractor.extract(Pod::new("a").endpoint(), page.as_bytes(), &mut metrics);
            result.map(|()| metrics.waiting.unwrap()).map_err(|error| error.to_string())
        };
        for name in [
            "vllm:num_requests_waiting",
            "vllm_num_requests_waiting",
            "sglang:num_queue_reqs",
            "sglang_num_queue_reqs",
            "llamacpp:requests_deferred",
            "tokenspeed:num_requests_waiting",
            "trtllm_num_requests_waiting",
        ] {
            assert_eq!(waiting(&format!("process_start_time_seconds 4\n{name} 7\n")), Ok(7));
        }
        let error = waiting("process_start_time_seconds 4\ntgi_queue_size 7\n").unwrap_err();
        assert!(error.contains(ENGINES) && error.contains("engineConfigs"), "{error}");
    }

    #[test]
    fn an_entry_replaces_the_built_in_engine() {
        let parameters = "engineConfigs: [{name: vllm, queuedRequestsSpec: 'mine{kind=queued}'}]";
        let metrics = extract(parameters, &[], EndpointMetrics::default()).unwrap();
        assert_eq!((metrics.waiting, metrics.running), (Some(3), None));
        assert_eq!(waiting(parameters, &[(LABEL, "sglang")]), Ok(2));
    }

    #[test]
    fn custom_metrics_leave_alone_what_others_read() {
        let parameters = "
            engineConfigs:
              - name: vllm
                customMetrics:
                  - {attributeKey: new, metricSpec: mine}
                  - {attributeKey: changed, metricSpec: 'sglang:num_queue_reqs'}
                  - {attributeKey: gone, metricSpec: absent, optional: true}";
        let custom = |pairs: [(&str, f64); 3]| pairs.map(|(key, value)| (key.into(), value)).into();
        let mut metrics = EndpointMetrics::default();
        (metrics.waiting, metrics.start_time) = (Some(7), Some(8.0));
        let mut expected = metrics.clone();
        metrics.custom = custom([("changed", 0.0), ("gone", 0.0), ("other", 5.0)]);
        expected.custom = custom([("changed", 2.0), ("new", 3.0), ("other", 5.0)]);
        assert_eq!(extract(parameters, &[], metrics), Ok(expected));
    }

    #[test]
    fn refuses_engines_that_cannot_work() {
        let metric = "{attributeKey: k, metricSpec: m}";
        let repeated = format!("engineConfigs: [{{name: a, customMetrics: [{metric}, {metric}]}}]");
        for (parameters, problem) in [
            ("defaultEngine: tgi", "defaultEngine: `tgi` is none of the engines"),
            ("engineConfigs: [{}]", "engineConfigs: each engine needs a name"),
            ("engineConfigs: [{name: default}]", "`default` is reserved"),
            ("engineConfigs: [{name: a}, {name: a}]", "two engines are named `a`"),
            ("engineConfigs: [{name: a, loraSpec: 'm{'}]", "in `a`, `m{` is not a metric spec"),
            (&repeated, "in `a`, the attributeKey \"k\" is empty or repeated"),
        ] {
            let refusal = Harness::refusal(TYPE, parameters);
            assert!(refusal.contains(problem), "{refusal}");
        }
    }

    #[test]
    fn warns_of_an_engine_without_specs() {
        assert_eq!(
            Harness::new(TYPE, "engineConfigs: [{name: vllm}]").warnings(),
            ["the engine `vllm` has no specs, so it can read no page"],
        );
    }
}
