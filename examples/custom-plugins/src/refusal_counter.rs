//! A response hook: it sees each answer, streamed or whole, and adds metrics to `/metrics`.

use schemars::JsonSchema;
use serde::Deserialize;
use warmlane_plugin::{
    Counter, Error, InferenceRequest, InferenceResponse, InvalidParameter, Outcome, Plugin,
    PostResponse, RequestState, Setup, register,
};

register!("refusal-counter", RefusalCounter: PostResponse);

struct RefusalCounter {
    phrases: Vec<String>,
    checked: Counter,
    refused: Counter,
}

/// Counts the answers in which the model declines to help.
#[derive(Deserialize, JsonSchema)]
struct Config {
    /// An answer that contains any of these, in the same case, is a refusal.
    phrases: Vec<String>,
}

impl Plugin for RefusalCounter {
    type Config = Config;

    fn build(Config { phrases }: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let are_phrases = !phrases.is_empty() && phrases.iter().all(|phrase| !phrase.is_empty());
        InvalidParameter::check("phrases", are_phrases, "must list text to look for")?;
        Ok(Self {
            phrases,
            checked: setup.counter("answers_checked", "Answers that were searched for a refusal."),
            refused: setup.counter("answers_refused", "Answers in which the model declined."),
        })
    }
}

impl PostResponse for RefusalCounter {
    // A phrase may span the events of a stream, so Warmlane is asked to put the answer together.
    fn wants_answer(&self) -> bool {
        true
    }

    // This runs exactly once for each request that was given an endpoint, however it ended.
    fn on_end(
        &self,
        _: &InferenceRequest,
        _: &mut RequestState,
        response: &InferenceResponse<'_>,
        outcome: Outcome,
    ) {
        let (Outcome::Completed, Some(answer)) = (outcome, response.answer) else { return };
        for choice in answer.choices() {
            self.checked.increment();
            if self.phrases.iter().any(|phrase| choice.text.contains(phrase)) {
                self.refused.increment();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::Harness;

    #[test]
    fn a_list_that_would_match_nothing_or_everything_is_refused() {
        for parameters in ["phrases: []", "phrases: ['']"] {
            let refusal = Harness::refusal("refusal-counter", parameters);
            assert_eq!(refusal, "phrases: must list text to look for");
        }
    }
}
