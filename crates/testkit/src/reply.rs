use std::time::Duration;

use serde_json::{Value, json};
use warmlane_plugin::{Headers, Outcome};

/// What a pod answers, for [`Harness::serve`](crate::Harness::serve). Its bytes are OpenAI's chat format.
///
/// ```
/// use warmlane_testkit::Reply;
///
/// Reply::streamed(["Hel", "lo"]).usage(120, 2).cached(64);
/// Reply::whole("Hello").finish_reason("length");
/// Reply::streamed(["Hel"]).abandoned();
/// Reply::error(503).header("retry-after", "1");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Reply {
    shape: Shape,
    headers: Vec<(String, String)>,
    finish_reason: String,
    usage: Value,
    pub(crate) pause: Duration,
    /// The outcome of a reply that stops short.
    interruption: Option<Outcome>,
}

#[derive(Clone, Debug)]
enum Shape {
    Streamed(Vec<String>),
    Whole(String),
    Error(u16),
    NoResponse,
}

impl Reply {
    /// A stream with an event for each of `texts`, and then a finish reason.
    pub fn streamed<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        Self::new(Shape::Streamed(texts.into_iter().map(str::to_owned).collect()))
    }

    /// An answer that is not streamed.
    pub fn whole(text: &str) -> Self {
        Self::new(Shape::Whole(text.to_owned()))
    }

    /// An error with this `status`.
    pub fn error(status: u16) -> Self {
        Self::new(Shape::Error(status))
    }

    /// The pod cannot be reached, so `on_end` runs with no headers before it.
    pub fn unreachable() -> Self {
        Self::new(Shape::NoResponse).cut_short()
    }

    /// Reports these counts of tokens. Without this a reply has no usage.
    pub fn usage(mut self, input_tokens: u64, output_tokens: u64) -> Self {
        self.usage["prompt_tokens"] = input_tokens.into();
        self.usage["completion_tokens"] = output_tokens.into();
        self
    }

    /// Reports that `tokens` of the prompt were cached.
    pub fn cached(mut self, tokens: u64) -> Self {
        self.usage["prompt_tokens_details"] = json!({"cached_tokens": tokens});
        self
    }

    /// Ends the answer for this `reason` rather than `stop`.
    pub fn finish_reason(self, reason: &str) -> Self {
        Self { finish_reason: reason.to_owned(), ..self }
    }

    /// Has each chunk come `pause` after the one before, as
    /// [`InferenceResponse::elapsed`](warmlane_plugin::InferenceResponse::elapsed) tells it. No time passes.
    pub fn paced(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// The client leaves before the finish reason and the usage have come.
    pub fn abandoned(self) -> Self {
        Self { interruption: Some(Outcome::Cancelled), ..self }
    }

    /// The pod breaks off before the finish reason and the usage have come.
    pub fn cut_short(self) -> Self {
        Self { interruption: Some(Outcome::EngineError), ..self }
    }

    fn new(shape: Shape) -> Self {
        let finish_reason = "stop".to_owned();
        Self {
            shape,
            headers: Vec::new(),
            finish_reason,
            usage: Value::Null,
            pause: Duration::ZERO,
            interruption: None,
        }
    }

    /// The status and the headers, if any come.
    pub(crate) fn head(&self) -> Option<(u16, Headers)> {
        let (status, content_type) = match self.shape {
            Shape::Streamed(_) => (200, "text/event-stream"),
            Shape::Whole(_) => (200, "application/json"),
            Shape::Error(status) => (status, "application/json"),
            Shape::NoResponse => return None,
        };
        let more = self.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        Some((status, [("content-type", content_type)].into_iter().chain(more).collect()))
    }

    /// The chunks of the body that come, each with whether it ends the body.
    pub(crate) fn chunks(&self) -> Vec<(String, bool)> {
        let Self { finish_reason, usage, .. } = self;
        let event = |delta: Value, finish_reason: Option<&str>, usage: &Value| {
            let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
            format!("data: {}\n\n", json!({"choices": [choice], "usage": usage}))
        };
        let mut chunks = Vec::new();
        let last = match &self.shape {
            Shape::Streamed(texts) => {
                let text_event = |text| event(json!({"content": text}), None, &Value::Null);
                chunks.extend(texts.iter().map(|text| (text_event(text), false)));
                event(json!({}), Some(finish_reason), usage) + "data: [DONE]\n\n"
            }
            Shape::Whole(text) => {
                let message = json!({"role": "assistant", "content": text});
                let choice =
                    json!({"index": 0, "message": message, "finish_reason": finish_reason});
                json!({"choices": [choice], "usage": usage}).to_string()
            }
            Shape::Error(status) => json!({"error": {"code": status}}).to_string(),
            Shape::NoResponse => return chunks,
        };
        chunks.extend(self.interruption.is_none().then_some((last, true)));
        chunks
    }

    /// Whether the connection to the pod fails, after any chunks.
    pub(crate) fn is_broken(&self) -> bool {
        self.interruption == Some(Outcome::EngineError)
    }
}
