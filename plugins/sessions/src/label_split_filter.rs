use std::collections::BTreeMap;
use std::sync::Once;

use warmlane_parser::conversation_lot;
use warmlane_plugin::{
    Candidate, DataProducer, Error, Filter, InferenceRequest, InvalidParameter, Key, Plugin,
    RequestState, Setup, async_trait, config, register, tracing,
};

register!("label-split-filter", LabelSplitFilter: Filter + DataProducer);

/// Sends a share of the conversations to the endpoints with a label, as for a canary, and keeps the rest off them.
///
/// A conversation is known by its tenant and its `x-session-id`, or else its first user message. So it stays on
/// its side on every replica, and when that side's share grows. It waits if its side is full, and may go to any
/// endpoint if none on its side serves.
#[config]
struct Config {
    /// The label that tells the sides apart.
    label: String,
    /// The percentage for each of its values, as in `{canary: 5}`. What is left goes to the endpoints with any other
    /// value, or none.
    percents: BTreeMap<String, f64>,
}

struct LabelSplitFilter {
    name: String,
    config: Config,
    /// Whether an endpoint on the request's side serves. A filter cannot tell, since it is not given those that are full.
    side_serves: Key<bool>,
    warning: Once,
}

impl Plugin for LabelSplitFilter {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let percents = || config.percents.values();
        InvalidParameter::check("label", !config.label.is_empty(), "must not be empty")?;
        InvalidParameter::check(
            "percents",
            percents().len() > 0
                && percents().all(|&it| it >= 0.0)
                && percents().sum::<f64>() <= 100.0 + 1e-9,
            "must have a value, and add up to 100 or less with none below 0",
        )?;
        Ok(Self {
            name: setup.name().to_owned(),
            config,
            side_serves: setup.request_state(),
            warning: Once::new(),
        })
    }
}

impl LabelSplitFilter {
    /// Tells whether a candidate is on the side of `request`.
    fn side_of(&self, request: &InferenceRequest) -> impl Fn(&Candidate<'_>) -> bool {
        let Config { label, percents } = &self.config;
        let mut lot = 100.0 * conversation_lot(request, &self.name) as f64 / u64::MAX as f64;
        let side = percents.iter().find_map(|(value, percent)| {
            lot -= percent;
            (lot < 0.0).then_some(value.as_str())
        });
        move |pod| pod.endpoint().label(label).filter(|&it| percents.contains_key(it)) == side
    }
}

#[async_trait]
impl DataProducer for LabelSplitFilter {
    async fn produce(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        pods: &[Candidate<'_>],
    ) -> Result<(), Error> {
        let (label, is_on_side) = (&self.config.label, self.side_of(request));
        let side_serves = pods.iter().any(|pod| is_on_side(pod) && !pod.is_demoted());
        if !side_serves && pods.iter().all(|pod| pod.endpoint().label(label).is_none()) {
            self.warning
                .call_once(|| tracing::warn!(label, "no endpoint has the label to split by"));
        }
        state.insert(self.side_serves, side_serves && !request.is_retry);
        Ok(())
    }
}

impl Filter for LabelSplitFilter {
    fn filter(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        pods: &mut Vec<Candidate<'_>>,
    ) {
        let is_on_side = self.side_of(request);
        if state.get(self.side_serves) == Some(&true) || pods.iter().any(&is_on_side) {
            pods.retain(is_on_side);
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, RequestBuilder, chat, post};

    const TYPE: &str = "label-split-filter";

    fn pods() -> [Pod; 3] {
        [
            Pod::new("a").label("track", "canary"),
            Pod::new("b").label("track", "stable"),
            Pod::new("c"),
        ]
    }

    #[test]
    fn a_share_of_the_conversations_stays_on_the_canary_as_it_grows() {
        let [few, more] = [5, 20]
            .map(|it| Harness::new(TYPE, &format!("{{label: track, percents: {{canary: {it}}}}}")));
        let mut on_canary = 0;
        for number in 0..2000 {
            let first = few.filter(&chat(&format!("Question {number}")), &pods());
            let later = format!(
                r#"{{"messages": [{{"role": "system", "content": "It is {number} s later"}},
                {{"role": "user", "content": "Question {number}"}},
                {{"role": "assistant", "content": "Yes"}}, {{"role": "user", "content": "Why?"}}]}}"#
            );
            let later = post("/v1/chat/completions", &later);
            assert_eq!(few.filter(&later, &pods()), first);
            assert!(first == [1, 2] || (first == [0] && more.filter(&later, &pods()) == [0]));
            on_canary += usize::from(first == [0]);
        }
        assert!((75..125).contains(&on_canary), "{on_canary}");
    }

    #[test]
    fn a_side_that_is_full_does_not_give_way() {
        let mut split = Harness::new(TYPE, "{label: track, percents: {canary: 0}}");
        let (request, canary) = (chat("Hello"), &pods()[..1]);
        assert!(split.produce(&request, &pods()).filter(&request, canary).is_empty());
        assert_eq!(split.produce(&request, canary).filter(&request, canary), [0]);
    }

    #[test]
    fn a_session_header_comes_first_and_an_empty_side_gives_way() {
        let half = Harness::new(TYPE, "{label: track, percents: {canary: 50}}");
        let side = |text: u8, id: u8| {
            half.filter(
                &chat(&text.to_string()).with_header("x-session-id", &id.to_string()),
                &pods(),
            )
        };
        assert!(
            (0..20).all(|text| side(text, 0) == side(0, 0))
                && (0..20).any(|id| side(0, id) != side(0, 0))
        );
        let all = Harness::new(TYPE, "{label: track, percents: {canary: 100}}");
        assert_eq!(all.filter(&chat("Hello"), &pods()[1..]), [0, 1]);
        assert!(
            Harness::refusal(TYPE, "{label: track, percents: {a: 60, b: 50}}")
                .contains("add up to 100")
        );
    }
}
