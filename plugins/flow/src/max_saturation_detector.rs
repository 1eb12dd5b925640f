use std::collections::BTreeMap;
use std::sync::Arc;

use warmlane_plugin::{
    Candidate, Error, Gauge, InvalidParameter, Load, Plugin, SaturationDetector, Setup, config,
    register,
};

use crate::stages::prefills_and_decodes;

register!("max-saturation-detector", MaxSaturationDetector: SaturationDetector);

/// Combines saturation detectors: the pool, or an endpoint, is as full as the highest of them says.
///
/// It is not a filter. To filter with the detectors, list them in the scheduling profiles.
#[config]
struct Config {
    /// The names of the detectors, each of which is in `plugins`.
    detectors: Vec<String>,
    /// For any of those names, the stages whose endpoints that detector measures. The others measure
    /// all. An endpoint without the label `llm-d.ai/role` is in the stage `decode`.
    #[default]
    stages: BTreeMap<String, Vec<Stage>>,
}

#[config]
#[derive(Clone, Copy)]
enum Stage {
    Prefill,
    Decode,
}

struct MaxSaturationDetector {
    parts: Vec<Part>,
}

struct Part {
    detector: Arc<dyn SaturationDetector>,
    stages: Option<Vec<Stage>>,
    level: Gauge,
}

impl Plugin for MaxSaturationDetector {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let Config { detectors, mut stages } = config;
        InvalidParameter::check("detectors", !detectors.is_empty(), "must name a detector")?;
        for (name, stages) in &stages {
            let rule = format!("{name:?} is not one of `detectors`");
            InvalidParameter::check("stages", detectors.contains(name), &rule)?;
            let rule = format!("{name:?} must have a stage");
            InvalidParameter::check("stages", !stages.is_empty(), &rule)?;
        }
        let levels = setup.gauges(
            "llm_d_epp_flow_control_detector_saturation",
            "The saturation that each of the combined detectors last reported.",
            ["detector"],
        );
        let mut parts = Vec::new();
        for (position, name) in detectors.iter().enumerate() {
            let rule = format!("{name:?} is listed twice");
            InvalidParameter::check("detectors", !detectors[..position].contains(name), &rule)?;
            parts.push(Part {
                detector: setup.plugin::<dyn SaturationDetector>("detectors", name)?,
                stages: stages.remove(name),
                level: levels.with([name.as_str()]),
            });
        }
        Ok(Self { parts })
    }
}

impl SaturationDetector for MaxSaturationDetector {
    fn saturation(&self, candidates: &[Candidate<'_>], reserved: Load) -> f64 {
        self.parts.iter().filter_map(|it| it.saturation(candidates, reserved)).fold(0.0, f64::max)
    }

    fn endpoint_saturation(&self, candidate: &Candidate<'_>) -> f64 {
        let parts = self.parts.iter().filter(|part| part.measures(candidate));
        parts.map(|part| part.detector.endpoint_saturation(candidate)).fold(0.0, f64::max)
    }
}

impl Part {
    /// `None` if it measures none of the `candidates`.
    fn saturation(&self, candidates: &[Candidate<'_>], reserved: Load) -> Option<f64> {
        let measured: Vec<_>;
        let candidates = if self.stages.is_some() {
            measured = candidates.iter().copied().filter(|it| self.measures(it)).collect();
            &measured
        } else {
            candidates
        };
        candidates.first()?;
        let level = self.detector.saturation(candidates, reserved);
        self.level.set(level);
        Some(level)
    }

    fn measures(&self, candidate: &Candidate<'_>) -> bool {
        let Some(stages) = &self.stages else { return true };
        let [prefills, decodes] = prefills_and_decodes(candidate);
        stages.iter().any(|stage| match stage {
            Stage::Prefill => prefills,
            Stage::Decode => decodes,
        })
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, candidates};

    use super::*;

    fn combine(parameters: &str) -> Result<Harness, String> {
        let detector = |parameters| Harness::new("concurrency-detector", parameters);
        let others = [
            ("requests", &detector("maxConcurrency: 8")),
            ("tokens", &detector("{concurrencyMode: tokens, maxTokenConcurrency: 800}")),
            ("order", &Harness::new("fcfs-ordering-policy", "")),
        ];
        Harness::among(&others, "max-saturation-detector", parameters)
    }

    #[test]
    fn the_highest_level_counts() {
        let plugin = combine("detectors: [requests, tokens]").unwrap();
        let detector = plugin.role::<dyn SaturationDetector>();
        let pods = [Pod::new("a").load(8, 0), Pod::new("b").load(0, 400)];
        let pods = candidates(&pods);
        let levels = [Load::default(), Load::new(0, 800)].map(|it| detector.saturation(&pods, it));
        assert_eq!(levels.to_vec(), [0.5, 0.75]);
        let own: Vec<_> = pods.iter().map(|pod| detector.endpoint_saturation(pod)).collect();
        assert_eq!(own, [1.0, 0.5]);
        let gauge = |name| {
            plugin.metric("llm_d_epp_flow_control_detector_saturation", &[("detector", name)])
        };
        assert_eq!(["requests", "tokens"].map(gauge).to_vec(), [0.5, 0.75]);
    }

    #[test]
    fn a_detector_measures_only_its_stages() {
        let stages = "stages: {requests: [decode], tokens: [prefill]}";
        let plugin = combine(&format!("{{detectors: [requests, tokens], {stages}}}")).unwrap();
        let detector = plugin.role::<dyn SaturationDetector>();
        let pod = |role| Pod::new(role).label("llm-d.ai/role", role);
        let pods = [pod("prefill").load(80, 400), pod("decode").load(2, 8000), pod("encode")];
        let pods = candidates(&pods);
        let levels = [0, 1, 2].map(|first| detector.saturation(&pods[first..], Load::default()));
        assert_eq!(levels.to_vec(), [0.5, 0.25, 0.0]);
        let own: Vec<_> = pods.iter().map(|pod| detector.endpoint_saturation(pod)).collect();
        assert_eq!(own, [0.5, 0.25, 0.0]);
    }

    #[test]
    fn faulty_lists_are_refused() {
        for (parameters, refusal) in [
            ("detectors: []", "detectors: must name a detector"),
            ("detectors: [tokens, tokens]", r#"detectors: "tokens" is listed twice"#),
            ("detectors: [order]", "detectors: `order` must have the role SaturationDetector"),
            ("{detectors: [a], stages: {a: []}}", r#"stages: "a" must have a stage"#),
            ("{detectors: [a], stages: {b: [decode]}}", r#"stages: "b" is not one of `detectors`"#),
        ] {
            assert_eq!(combine(parameters).unwrap_err(), refusal);
        }
    }
}
