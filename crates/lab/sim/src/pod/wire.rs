//! vLLM's responses, written by hand because a parser may depend on the order of their fields.

use serde_json::Value;

use super::answer::{Answer, Call, Piece};
use super::request::Api;

pub(super) const DONE_EVENT: &str = "data: [DONE]\n\n";

const FINGERPRINT: &str = r#""system_fingerprint":"warmlane-sim""#;

/// What every part of one response repeats.
pub(super) struct Envelope {
    pub(super) api: Api,
    pub(super) id: u64,
    pub(super) created: u64,
    pub(super) model: Value,
}

#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub(super) prompt_tokens: usize,
    pub(super) completion_tokens: usize,
    pub(super) cache: Option<CacheUsage>,
}

/// The prompt's tokens that were in the cache, and those that it added.
#[derive(Clone, Copy)]
pub(super) struct CacheUsage {
    pub(super) found: usize,
    pub(super) created: usize,
}

/// One token of one choice.
#[derive(Clone, Copy)]
pub(super) struct Delta<'a> {
    pub(super) choice: usize,
    pub(super) piece: Piece<'a>,
    pub(super) finish_reason: Option<&'static str>,
    /// Whether only `[DONE]` follows.
    pub(super) ends_stream: bool,
}

impl Envelope {
    pub(super) fn whole(&self, answers: &[Answer], usage: Usage) -> String {
        let choices = answers.iter().enumerate().map(|(index, answer)| self.choice(index, answer));
        let choices = choices.collect::<Vec<_>>().join(",");
        let details = usage.cache.map_or("null".into(), |CacheUsage { found, created }| {
            let created = Value::from((self.api == Api::Chat).then_some(created));
            format!(
                r#"{{"cached_tokens":{found},"created_cache_tokens":{created},"multimodal_tokens":null}}"#
            )
        });
        let prompt = match self.api {
            Api::Chat => r#""prompt_logprobs":null,"prompt_token_ids":null,"prompt_text":null,"#,
            Api::Completions => "",
        };
        let (head, counts) = (self.head("chat.completion"), usage.counts());
        format!(
            "{{{head},\"choices\":[{choices}],\"service_tier\":null,{FINGERPRINT},\
             \"usage\":{{{counts},\"prompt_tokens_details\":{details},\
             \"completion_tokens_details\":null}},{prompt}\
             \"kv_transfer_params\":null,\"ec_transfer_params\":null,\"metrics\":null}}"
        )
    }

    /// The event that opens a choice of a chat.
    pub(super) fn role_event(&self, choice: usize) -> String {
        let delta = r#"{"role":"assistant","content":""}"#;
        self.event(
            &format!(
                r#"{{"index":{choice},"delta":{delta},"logprobs":null,"finish_reason":null}}"#
            ),
            r#","prompt_token_ids":null,"prompt_text":null"#,
        )
    }

    pub(super) fn delta_event(&self, delta: Delta<'_>) -> String {
        let Delta { choice, piece, finish_reason, ends_stream } = delta;
        let (content, extras) = match (self.api, piece) {
            (Api::Chat, _) => (
                format!(r#""delta":{}"#, chat_delta(piece)),
                finish_reason.map_or("", |_| r#""stop_reason":null,"#),
            ),
            (Api::Completions, _) => (
                format!(
                    r#""text":{}"#,
                    quote(if let Piece::Text(text) = piece { text } else { "" })
                ),
                r#""stop_reason":null,"prompt_token_ids":null,"#,
            ),
        };
        let finish_reason = Value::from(finish_reason);
        let choice = format!(
            "{{\"index\":{choice},{content},\"logprobs\":null,\
             \"finish_reason\":{finish_reason},{extras}\"token_ids\":null}}"
        );
        self.event(&choice, &if ends_stream { format!(",{FINGERPRINT}") } else { String::new() })
    }

    pub(super) fn usage_event(&self, usage: Usage) -> String {
        let details = usage.cache.map_or(String::new(), |CacheUsage { found, created }| {
            let created = match self.api {
                Api::Chat => format!(r#","created_cache_tokens":{created}"#),
                Api::Completions => String::new(),
            };
            format!(r#","prompt_tokens_details":{{"cached_tokens":{found}{created}}}"#)
        });
        self.event("", &format!(r#","usage":{{{}{details}}},{FINGERPRINT}"#, usage.counts()))
    }

    fn event(&self, choice: &str, tail: &str) -> String {
        let head = self.head("chat.completion.chunk");
        format!("data: {{{head},\"choices\":[{choice}]{tail}}}\n\n")
    }

    fn head(&self, chat_object: &str) -> String {
        let Self { api, id, created, model } = self;
        let (prefix, object) = match api {
            Api::Chat => ("chatcmpl", chat_object),
            Api::Completions => ("cmpl", "text_completion"),
        };
        format!(
            r#""id":"{prefix}-{id:016x}","object":"{object}","created":{created},"model":{model}"#
        )
    }

    fn choice(&self, index: usize, answer: &Answer) -> String {
        let (content, prompt) = match self.api {
            Api::Chat => (format!(r#""message":{}"#, message(answer)), ""),
            Api::Completions => (
                format!(r#""text":{}"#, quote(&answer.text)),
                r#""prompt_logprobs":null,"prompt_token_ids":null,"#,
            ),
        };
        let finish_reason = answer.finish_reason;
        format!(
            "{{\"index\":{index},{content},\"logprobs\":null,\"finish_reason\":\"{finish_reason}\",\
             \"stop_reason\":null,\"token_ids\":null,{prompt}\"routed_experts\":null}}"
        )
    }
}

impl Usage {
    fn counts(self) -> String {
        let (prompt, completion) = (self.prompt_tokens, self.completion_tokens);
        let total = prompt + completion;
        format!(
            r#""prompt_tokens":{prompt},"total_tokens":{total},"completion_tokens":{completion}"#
        )
    }
}

fn message(answer: &Answer) -> String {
    let text = quote(&answer.text);
    let (content, calls) = match &answer.call {
        Some(call) => {
            let (identity, name) = (call_identity(call), quote(&call.tool));
            let function = format!(r#"{{"name":{name},"arguments":{text}}}"#);
            (quote(""), format!(r#""tool_calls":[{{{identity},"function":{function}}}],"#))
        }
        None => (text, String::new()),
    };
    format!(
        "{{\"role\":\"assistant\",\"content\":{content},\"refusal\":null,\"annotations\":null,\
         \"audio\":null,\"function_call\":null,{calls}\"reasoning\":null}}"
    )
}

fn chat_delta(piece: Piece<'_>) -> String {
    let call = match piece {
        Piece::Nothing => return "{}".into(),
        Piece::Text(text) => return format!(r#"{{"content":{}}}"#, quote(text)),
        Piece::Call(call) => {
            let (identity, name) = (call_identity(call), quote(&call.tool));
            format!(r#"{identity},"index":0,"function":{{"name":{name}}}"#)
        }
        Piece::Arguments(text) => {
            format!(r#""index":0,"function":{{"arguments":{}}}"#, quote(text))
        }
    };
    format!(r#"{{"content":null,"tool_calls":[{{{call}}}]}}"#)
}

fn call_identity(call: &Call) -> String {
    format!(r#""id":"chatcmpl-tool-{:016x}","type":"function""#, call.id)
}

fn quote(text: &str) -> Value {
    Value::from(text)
}

#[cfg(test)]
mod tests;
