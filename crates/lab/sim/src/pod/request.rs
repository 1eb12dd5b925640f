use serde::Deserialize;
use serde_json::Value;

use super::error::ApiError;
use super::template::{self, Message};

const MAX_EXACT_TOKENS: usize = 65_536;

/// A request to either completion API, with its prompt rendered.
#[derive(Debug)]
pub(super) struct Request {
    pub(super) api: Api,
    pub(super) prompt: Vec<u8>,
    /// How much of the end of the prompt is the start of the answer.
    pub(super) answered_bytes: usize,
    /// The tool to call instead of answering in words.
    pub(super) tool: Option<Tool>,
    pub(super) choices: usize,
    pub(super) max_tokens: usize,
    /// The exact length of each answer, if the request fixes it.
    pub(super) exact_tokens: Option<usize>,
    pub(super) delivery: Delivery,
    pub(super) cache_salt: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Api {
    Chat,
    Completions,
}

#[derive(Debug)]
pub(super) struct Tool {
    pub(super) name: String,
    /// Whether `tool_choice` names a function.
    pub(super) is_forced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Delivery {
    Whole,
    Stream,
    StreamWithUsage,
}

/// The fields that a pod understands. It ignores the others, as vLLM does.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "a JSON object")]
struct Body {
    model: Option<String>,
    messages: Vec<Message>,
    tools: Option<Vec<Value>>,
    tool_choice: Value,
    prompt: Value,
    n: Option<usize>,
    max_tokens: Option<usize>,
    max_completion_tokens: Option<usize>,
    min_tokens: Option<usize>,
    ignore_eos: Option<bool>,
    stream: Option<bool>,
    stream_options: Value,
    cache_salt: Option<String>,
    continue_final_message: Option<bool>,
}

impl Request {
    /// The prompt up to the start of the answer, and from there on.
    pub(super) fn split_prompt(&self) -> (&[u8], &[u8]) {
        self.prompt.split_at(self.prompt.len() - self.answered_bytes)
    }

    pub(super) fn parse(api: Api, body: &[u8], served_model: &str) -> Result<Self, ApiError> {
        let mut body: Body = serde_json::from_slice(body)?;
        if let Some(asked) = body.model.take().filter(|asked| asked != served_model) {
            return Err(ApiError::UnknownModel { asked, served: served_model.to_owned() });
        }
        let choices = body.n.unwrap_or(1);
        if !(1..=128).contains(&choices) {
            return Err(invalid("n", "from 1 to 128"));
        }
        let max_tokens = body.max_completion_tokens.or(body.max_tokens).unwrap_or(usize::MAX);
        if max_tokens == 0 {
            return Err(invalid("max_tokens", "at least 1"));
        }
        let exact_tokens = body.exact_tokens(max_tokens)?;
        let continues = body.continue_final_message == Some(true);
        let answered = body.messages.pop_if(|_| continues).map(|it| it.text()).unwrap_or_default();
        let (mut prompt, tool) = match api {
            Api::Chat => (body.chat_prompt()?, body.tool()?),
            Api::Completions => (body.completion_prompt()?, None),
        };
        prompt.extend_from_slice(answered.as_bytes());
        let answered_bytes = answered.len();
        let delivery = match body.stream {
            Some(true) if body.stream_options["include_usage"] == true => Delivery::StreamWithUsage,
            Some(true) => Delivery::Stream,
            _ => Delivery::Whole,
        };
        let cache_salt = body.cache_salt.unwrap_or_default();
        Ok(Self {
            api,
            prompt,
            answered_bytes,
            tool,
            choices,
            max_tokens,
            exact_tokens,
            delivery,
            cache_salt,
        })
    }
}

impl Body {
    fn exact_tokens(&self, max_tokens: usize) -> Result<Option<usize>, ApiError> {
        let min_tokens = self.min_tokens.filter(|&tokens| tokens > 0);
        if min_tokens > Some(max_tokens.min(MAX_EXACT_TOKENS)) {
            return Err(invalid("min_tokens", "at most 65536, and at most max_tokens"));
        }
        match self.ignore_eos {
            Some(true) if max_tokens > MAX_EXACT_TOKENS => {
                Err(invalid("max_tokens", "from 1 to 65536 with ignore_eos"))
            }
            Some(true) => Ok(Some(max_tokens)),
            _ => Ok(min_tokens),
        }
    }

    fn chat_prompt(&self) -> Result<Vec<u8>, ApiError> {
        if self.messages.is_empty() {
            return Err(invalid("messages", "a list of at least one message"));
        }
        Ok(template::render(self.tools.as_deref().unwrap_or_default(), &self.messages).into_bytes())
    }

    fn tool(&self) -> Result<Option<Tool>, ApiError> {
        let Some(first) = self.tools.iter().flatten().next() else { return Ok(None) };
        let name = first["function"]["name"].as_str();
        let name = name.ok_or(invalid("tools", "a list of named functions"))?.to_owned();
        let has_result = self.messages.last().is_some_and(|message| message.role == "tool");
        let calls = self.tool_choice != "none" && !has_result;
        Ok(calls.then_some(Tool { name, is_forced: self.tool_choice.is_object() }))
    }

    fn completion_prompt(&self) -> Result<Vec<u8>, ApiError> {
        let prompt = match self.prompt.as_array().map(Vec::as_slice) {
            Some([only]) if !only.is_number() => only,
            _ => &self.prompt,
        };
        if let Some(text) = prompt.as_str() {
            return Ok(text.into());
        }
        let token_ids = Vec::<u32>::deserialize(prompt)
            .map_err(|_| invalid("prompt", "one string or one list of token ids"))?;
        Ok(token_ids.into_iter().flat_map(u32::to_le_bytes).collect())
    }
}

fn invalid(parameter: &'static str, expected: &'static str) -> ApiError {
    ApiError::Invalid { parameter, expected }
}
