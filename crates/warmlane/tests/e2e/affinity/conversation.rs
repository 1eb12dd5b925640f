//! A client that sends its earlier answer back, in each of the ways that real ones do.

use serde_json::{Value, json};

use crate::support::chat::{self, DONE};
use crate::support::client::post;
use crate::support::front::Stack;

const TOOL: &str = "search";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Style {
    StreamedChat,
    WholeChat,
    StreamedToolCall,
    WholeToolCall,
    StreamedCompletion,
    WholeCompletion,
    /// A streamed chat that is not read beyond `[DONE]`, as with OpenAI's Python client.
    HangsUpAtDone,
}

impl Style {
    pub(super) const ALL: [Self; 7] = [
        Self::StreamedChat,
        Self::WholeChat,
        Self::StreamedToolCall,
        Self::WholeToolCall,
        Self::StreamedCompletion,
        Self::WholeCompletion,
        Self::HangsUpAtDone,
    ];

    fn is_streamed(self) -> bool {
        !matches!(self, Self::WholeChat | Self::WholeToolCall | Self::WholeCompletion)
    }

    fn is_completion(self) -> bool {
        matches!(self, Self::StreamedCompletion | Self::WholeCompletion)
    }

    fn calls_a_tool(self) -> bool {
        matches!(self, Self::StreamedToolCall | Self::WholeToolCall)
    }

    /// Where the generated text is, in a whole response or in each event of a stream.
    fn text_pointer(self) -> &'static str {
        match self {
            Self::StreamedChat | Self::HangsUpAtDone => "/choices/0/delta/content",
            Self::WholeChat => "/choices/0/message/content",
            Self::StreamedToolCall => "/choices/0/delta/tool_calls/0/function/arguments",
            Self::WholeToolCall => "/choices/0/message/tool_calls/0/function/arguments",
            Self::StreamedCompletion | Self::WholeCompletion => "/choices/0/text",
        }
    }
}

pub(super) struct Conversation {
    style: Style,
    body: Value,
}

impl Conversation {
    /// A prompt of a few blocks that no other style or round shares. Each round ends its prompt at
    /// another place within a block.
    pub(super) fn new(style: Style, round: usize) -> Self {
        let question = format!("{style:?} {round}. {}", "Why is the sea blue? ".repeat(30 + round));
        let mut body = json!({"model": "sim", "max_tokens": 1000});
        if style.is_completion() {
            body["prompt"] = question.into();
        } else {
            body["messages"] = json!([{"role": "user", "content": question}]);
        }
        if style.calls_a_tool() {
            body["tools"] = json!([{"type": "function", "function": {"name": TOOL}}]);
        }
        if style.is_streamed() {
            body["stream"] = true.into();
            body["stream_options"] = json!({"include_usage": true});
        }
        Self { style, body }
    }

    /// The conversation with the answer of `turn` and a reply to it.
    pub(super) fn after(&self, turn: &Turn) -> Self {
        let (mut body, answer) = (self.body.clone(), &turn.answer);
        body["max_tokens"] = 1.into();
        if let Value::String(prompt) = &self.body["prompt"] {
            body["prompt"] = format!("{prompt}{answer} And then").into();
        } else if self.style.calls_a_tool() {
            let function = json!({"name": TOOL, "arguments": answer});
            let call = json!({"id": "call-1", "type": "function", "function": function});
            body["messages"].as_array_mut().unwrap().extend([
                json!({"role": "assistant", "content": null, "tool_calls": [call]}),
                json!({"role": "tool", "tool_call_id": "call-1", "content": "Nothing found"}),
            ]);
        } else {
            body["messages"].as_array_mut().unwrap().extend([
                json!({"role": "assistant", "content": answer}),
                json!({"role": "user", "content": "And then?"}),
            ]);
        }
        Self { style: self.style, body }
    }

    pub(super) async fn send(&self, stack: &Stack) -> Turn {
        let path = if self.style.is_completion() { "/v1/completions" } else { chat::PATH };
        let mut reply = stack.fetch(post(path, self.body.to_string())).await;
        assert_eq!(reply.status, 200);
        let pod = reply.headers["x-sim-pod"].to_str().unwrap().to_owned();
        let documents = match self.style {
            Style::HangsUpAtDone => events(&reply.read_through(DONE).await),
            style if style.is_streamed() => events(&reply.text().await),
            _ => vec![reply.json().await],
        };
        let texts = documents.iter().filter_map(|json| json.pointer(self.style.text_pointer()));
        let usage = &documents.last().unwrap()["usage"];
        Turn {
            pod,
            answer: texts.filter_map(Value::as_str).collect(),
            total_tokens: usage["total_tokens"].as_u64().unwrap(),
            cached_tokens: usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap(),
        }
    }
}

/// What a pod answered, and reported of it.
#[derive(Debug)]
pub(super) struct Turn {
    pub(super) pod: String,
    pub(super) answer: String,
    total_tokens: u64,
    cached_tokens: u64,
}

impl Turn {
    /// Whether the pod found the prompt and the answer of `earlier` cached, short of the last two
    /// of its blocks of 16 tokens.
    pub(super) fn reuses_the_answer_of(&self, earlier: &Self) -> bool {
        self.cached_tokens + 32 >= earlier.total_tokens
    }
}

fn events(stream: &str) -> Vec<Value> {
    let events = stream.strip_suffix(DONE).unwrap().lines();
    let data = events.filter_map(|line| line.strip_prefix("data: "));
    data.map(|json| serde_json::from_str(json).unwrap()).collect()
}
