use warmlane_plugin::{
    Admitter, Candidate, Error, ErrorCode, InferenceRequest, Key, LatencyPrediction, Plugin,
    Rejection, RequestState, Setup, async_trait, config, register,
};

register!("latency-slo-admitter", SloAdmitter: Admitter);

/// An endpoint with less of its KV cache in use has room, whatever is predicted.
const NEARLY_EMPTY: f64 = 0.02;

struct SloAdmitter {
    prediction: Key<LatencyPrediction>,
}

/// Sheds a request of negative priority with 429 if no endpoint is predicted to meet its latency goals.
///
/// It admits the request anyway while an endpoint is running nothing or uses under 2% of its KV cache,
/// and while there is no prediction.
#[config]
struct Config {
    /// The producer of the prediction. If unset it is `predicted-latency-producer`, which is added
    /// to a profile that lacks it.
    latency_prediction_info_producer_name: Option<String>,
}

impl Plugin for SloAdmitter {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let producer = config.latency_prediction_info_producer_name.as_deref();
        Ok(Self { prediction: setup.needs(producer) })
    }
}

#[async_trait]
impl Admitter for SloAdmitter {
    async fn admit(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
    ) -> Result<(), Rejection> {
        let Some(prediction) = state.get(self.prediction).filter(|_| request.priority < 0) else {
            return Ok(());
        };
        let mut latencies = candidates.iter().filter_map(|it| prediction.on(it)).peekable();
        let is_late = latencies.peek().is_some() && !latencies.any(|it| it.meets_goals());
        if is_late && !candidates.iter().any(has_room) {
            let cause = "no endpoint is predicted to meet the request's latency goals, and a \
                         request of negative priority is shed";
            let rejection = Rejection::new(ErrorCode::ResourceExhausted, cause);
            return Err(rejection.with_dropped_reason("rejected-saturated"));
        }
        Ok(())
    }
}

fn has_room(candidate: &Candidate<'_>) -> bool {
    candidate.running().unwrap_or(candidate.load().requests) == 0
        || candidate.kv_usage().is_some_and(|usage| usage < NEARLY_EMPTY)
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, Reply, request};

    use super::*;
    use crate::predictions::prediction;

    const TYPE: &str = "latency-slo-admitter";

    fn busy(name: &str) -> Pod {
        Pod::new(name).waiting(0).running(4).kv_usage(0.5)
    }

    /// The status of the refusal, if there is one.
    fn refusal(admitter: &mut Harness, priority: i32, second: Pod) -> Option<u16> {
        let mut request = request();
        request.priority = priority;
        let served = admitter.serve(request, &[busy("a"), second], &Reply::whole("Hello"));
        served.rejection.map(|rejection| rejection.code.status())
    }

    fn admitter(goals: [Option<u64>; 2]) -> Harness {
        let mut admitter = Harness::new(TYPE, "");
        admitter.plant(prediction(goals, &[[100, 30], [300, 10]]));
        admitter
    }

    #[test]
    fn sheds_only_if_no_one_endpoint_meets_all_goals() {
        for (goals, status) in [
            ([Some(200), Some(20)], Some(429)),
            ([Some(50), None], Some(429)),
            ([Some(200), None], None),
            ([None, Some(20)], None),
            ([None, None], None),
        ] {
            assert_eq!(refusal(&mut admitter(goals), -1, busy("b")), status, "{goals:?}");
        }
    }

    #[test]
    fn admits_other_priorities_and_what_is_not_predicted() {
        assert_eq!(refusal(&mut admitter([Some(50), None]), 0, busy("b")), None);
        let mut admitter = Harness::new(TYPE, "");
        assert_eq!(refusal(&mut admitter, -1, busy("b")), None);
        assert_eq!(refusal(admitter.plant(LatencyPrediction::default()), -1, busy("b")), None);
    }

    #[test]
    fn admits_while_an_endpoint_is_known_to_have_room() {
        for (pod, status) in [
            (busy("b").running(0), None),
            (busy("b").kv_usage(0.01), None),
            (Pod::new("unscraped"), None),
            (Pod::new("unscraped").load(4, 0), Some(429)),
        ] {
            assert_eq!(refusal(&mut admitter([Some(50), None]), -1, pod), status);
        }
    }
}
