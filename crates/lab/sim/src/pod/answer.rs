use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::request::{Api, Request};
use super::{PodConfig, prose, template, tokens};
use crate::engine::Job;

/// One choice of a response. It is written in advance, and revealed at the engine's pace.
#[derive(Debug)]
pub(super) struct Answer {
    pub(super) call: Option<Call>,
    /// The words, or the arguments of the call.
    pub(super) text: String,
    /// All that is generated: the opening of a call, the text, and the token that ends it.
    pub(super) tokens: usize,
    pub(super) finish_reason: &'static str,
}

#[derive(Debug)]
pub(super) struct Call {
    pub(super) id: u64,
    pub(super) tool: String,
    /// What the model generates before the arguments, and the client never sees.
    opening: String,
}

/// What one token shows the client.
#[derive(Clone, Copy, Debug)]
pub(super) enum Piece<'a> {
    Nothing,
    Text(&'a str),
    Call(&'a Call),
    Arguments(&'a str),
}

impl Answer {
    /// An answer for each choice of `request`.
    pub(super) fn write_all(request: &Request, seed: u64) -> Vec<Self> {
        let (question, answered) = request.split_prompt();
        let mut rng = fastrand::Rng::with_seed(xxh3_64_with_seed(question, seed));
        (0..request.choices).map(|_| Self::write(request, answered, &mut rng)).collect()
    }

    /// The answer after its `answered` start. If that is what this pod would write, the two read as one.
    fn write(request: &Request, answered: &[u8], rng: &mut fastrand::Rng) -> Self {
        if let Some(tokens) = request.exact_tokens {
            let bytes = (tokens::count(answered) + tokens) * tokens::TOKEN_BYTES;
            let text = prose::write_ascii(rng, bytes).split_off(answered.len());
            let finish_reason = if tokens == request.max_tokens { "length" } else { "stop" };
            return Self { call: None, text, tokens, finish_reason };
        }
        let min_bytes = rng.usize(600..860);
        let mut words = prose::write(rng, min_bytes);
        words.drain(..words.floor_char_boundary(answered.len()));
        let (call, mut text, ending) = match (&request.tool, request.api) {
            (Some(tool), _) => (
                Some(Call::new(rng.u64(..), &tool.name)),
                format!(r#"{{"input": {}}}"#, Value::from(words)),
                // vLLM reports a call that the request forced as an ordinary stop.
                if tool.is_forced { "stop" } else { "tool_calls" },
            ),
            (None, Api::Chat) => (None, words, "stop"),
            (None, Api::Completions) => (None, format!(" {words}"), "stop"),
        };
        let opening_tokens = tokens::count(opening(call.as_ref()));
        let tokens = opening_tokens + tokens::count(text.as_bytes()) + 1;
        if tokens <= request.max_tokens {
            return Self { call, text, tokens, finish_reason: ending };
        }
        text.truncate(tokens::offset(&text, request.max_tokens.saturating_sub(opening_tokens)));
        Self { call, text, tokens: request.max_tokens, finish_reason: "length" }
    }

    /// The engine's work for this answer to `request`.
    pub(super) fn job(&self, request: &Request, config: &PodConfig) -> Job {
        let bytes = [&request.prompt, opening(self.call.as_ref()), self.text.as_bytes()].concat();
        let block_tokens = config.engine.block_tokens;
        Job {
            prompt_tokens: tokens::count(&request.prompt),
            output_tokens: self.tokens,
            block_hashes: tokens::block_hashes(&bytes, block_tokens, &request.cache_salt),
            token_ids: if config.kv_events.is_some() { tokens::ids(&bytes) } else { Vec::new() },
            salt: request.cache_salt.clone(),
            is_prefilled: false,
        }
    }

    /// What the client receives for the token at `index`.
    pub(super) fn piece(&self, index: usize) -> Piece<'_> {
        let opening_tokens = tokens::count(opening(self.call.as_ref()));
        let offset =
            |index: usize| tokens::offset(&self.text, index.saturating_sub(opening_tokens));
        // An answer that is continued from the middle of a token has a few bytes more.
        let end = if index + 1 == self.tokens { self.text.len() } else { offset(index + 1) };
        match (&self.call, &self.text[offset(index)..end]) {
            (Some(call), _) if index == 0 => Piece::Call(call),
            (_, "") => Piece::Nothing,
            (Some(_), arguments) => Piece::Arguments(arguments),
            (None, text) => Piece::Text(text),
        }
    }
}

impl Call {
    pub(super) fn new(id: u64, tool: &str) -> Self {
        Self { id, tool: tool.to_owned(), opening: template::call_opening(tool) }
    }
}

fn opening(call: Option<&Call>) -> &[u8] {
    call.map_or(&[], |call| call.opening.as_bytes())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn answer(seed: u64, tools: &Value, max_tokens: Option<usize>) -> Answer {
        let messages = json!([{"role": "user", "content": "Hello"}]);
        let body = json!({"messages": messages, "tools": tools, "max_tokens": max_tokens});
        let request = Request::parse(Api::Chat, body.to_string().as_bytes(), "sim").unwrap();
        Answer::write_all(&request, seed).remove(0)
    }

    fn shown(answer: &Answer) -> String {
        let pieces = (0..answer.tokens).map(|index| match answer.piece(index) {
            Piece::Text(text) | Piece::Arguments(text) => text,
            Piece::Nothing | Piece::Call(_) => "",
        });
        pieces.collect()
    }

    #[test]
    fn pieces_add_up_to_the_text_wherever_it_is_capped() {
        for tools in [Value::Null, json!([{"function": {"name": "find"}}])] {
            for (seed, cap) in (0..).zip(1..260) {
                let (whole, capped) = (answer(seed, &tools, None), answer(seed, &tools, Some(cap)));
                assert!((150..=260).contains(&whole.tokens), "{} tokens", whole.tokens);
                assert_eq!(shown(&whole), whole.text);
                assert_eq!(shown(&capped), capped.text);
                assert!(whole.text.starts_with(&capped.text));
                assert_eq!(capped.tokens, whole.tokens.min(cap));
                assert_eq!(capped.finish_reason == "length", cap < whole.tokens);
            }
        }
    }

    fn completion(mut body: Value) -> Result<Answer, String> {
        body["prompt"] = "Hello".into();
        let request = Request::parse(Api::Completions, body.to_string().as_bytes(), "sim");
        Ok(Answer::write_all(&request.map_err(|error| error.to_string())?, 0).remove(0))
    }

    #[test]
    fn a_request_can_set_the_length() {
        for (body, tokens, finish_reason) in [
            (json!({"min_tokens": 1}), 1, "stop"),
            (json!({"min_tokens": 900, "max_tokens": 901}), 900, "stop"),
            (json!({"min_tokens": 900, "max_tokens": 900}), 900, "length"),
            (json!({"min_tokens": 5, "max_tokens": 900, "ignore_eos": true}), 900, "length"),
        ] {
            let answer = completion(body).unwrap();
            assert_eq!((answer.tokens, answer.finish_reason), (tokens, finish_reason));
            assert_eq!((shown(&answer), answer.text.len()), (answer.text.clone(), 4 * tokens));
            assert!(answer.text.is_ascii());
        }
        let unset = completion(json!({"min_tokens": 0, "ignore_eos": false})).unwrap();
        assert_eq!(unset.text, completion(json!({})).unwrap().text);
    }

    #[test]
    fn a_set_length_has_a_limit() {
        for (body, cause) in [
            (json!({"min_tokens": 65_537}), "at most 65536"),
            (json!({"min_tokens": 9, "max_tokens": 8}), "at most max_tokens"),
            (json!({"ignore_eos": true}), "from 1 to 65536 with ignore_eos"),
        ] {
            let error = completion(body).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn answers_have_characters_that_json_must_escape_or_encode() {
        let text: String = (0..10).map(|seed| answer(seed, &Value::Null, None).text).collect();
        assert!(text.contains('\n') && text.contains('"') && !text.is_ascii());
    }
}
