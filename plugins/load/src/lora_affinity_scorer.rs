use warmlane_plugin::{
    Adapters, Candidate, Error, InferenceRequest, Plugin, RequestState, Scorer, Setup, config,
    register,
};

register!("lora-affinity-scorer", LoraAffinityScorer: Scorer);

/// Prefers the endpoints that run the request's LoRA adapter, and then those with room for it.
///
/// The score is 1 if the request's model is a running adapter; or else 0.8 if the running and
/// waiting adapters leave a slot free; or else 0.6 if the model is a waiting adapter; and otherwise
/// 0.
#[config]
struct LoraAffinityScorer {}

impl Plugin for LoraAffinityScorer {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl Scorer for LoraAffinityScorer {
    fn score(
        &self,
        request: &InferenceRequest,
        _: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        for (candidate, score) in candidates.iter().zip(scores) {
            if let Some(adapters) = &candidate.metrics().adapters {
                *score = affinity(adapters, &request.model);
            }
        }
    }
}

fn affinity(adapters: &Adapters, model: &str) -> f64 {
    let is_among = |names: &[String]| names.iter().any(|name| name == model);
    if is_among(&adapters.running) {
        1.0
    } else if adapters.running.len() + adapters.waiting.len() < adapters.slots {
        0.8
    } else if is_among(&adapters.waiting) {
        0.6
    } else {
        0.0
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    fn pod(running: &[&str], waiting: &[&str], slots: usize) -> Pod {
        Pod::new("pod").metrics(|metrics| {
            let adapters = metrics.adapters.get_or_insert_default();
            adapters.running = running.iter().map(ToString::to_string).collect();
            adapters.waiting = waiting.iter().map(ToString::to_string).collect();
            adapters.slots = slots;
        })
    }

    #[test]
    fn the_first_rule_that_applies_decides() {
        let pods = [
            pod(&["chat", "sql"], &["sql"], 8),
            pod(&["chat"], &[], 2),
            pod(&["chat"], &["sql"], 3),
            pod(&["chat"], &["sql"], 2),
            pod(&["chat"], &["code"], 2),
            Pod::new("without-adapters"),
        ];
        let mut request = request();
        request.model = "sql".into();
        let scores = Harness::new("lora-affinity-scorer", "").score(&request, &pods);
        assert_eq!(scores, [1.0, 0.8, 0.8, 0.6, 0.0, 0.0]);
    }
}
