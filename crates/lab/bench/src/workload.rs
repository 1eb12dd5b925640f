use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

/// Just the lines that Warmlane reads from vLLM, for an idle engine with a cache of 467,280 tokens.
pub const SHORT_METRICS_PAGE: &str = "\
# TYPE vllm:num_requests_running gauge
vllm:num_requests_running{model_name=\"bench\"} 0.0
# TYPE vllm:num_requests_waiting gauge
vllm:num_requests_waiting{model_name=\"bench\"} 0.0
# TYPE vllm:kv_cache_usage_perc gauge
vllm:kv_cache_usage_perc{model_name=\"bench\"} 0.0
# TYPE vllm:cache_config_info gauge
vllm:cache_config_info{block_size=\"16\",num_gpu_blocks=\"29205\"} 1.0
";

/// An engine with a queue of its own gets one request at a time, so each end releases exactly one.
pub const FULL_METRICS_PAGE: &str = "\
vllm:num_requests_running 64
vllm:num_requests_waiting 8
vllm:kv_cache_usage_perc 0.5
";

const SYSTEM_PROMPTS: usize = 10;

const NEXT_USER_MESSAGE: &str = r#""},{"role":"user","content":""#;

/// The size of requests and answers, and how many are open at once.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Its name in tables.
    pub name: &'static str,
    /// The size of a prompt as JSON.
    pub prompt_bytes: usize,
    /// The events of an answer.
    pub events: usize,
    /// The requests in flight.
    pub streams: usize,
    /// The models that are asked for in turn.
    pub models: u16,
    /// Over how many turns each stream's conversation grows to `prompt_bytes`, if it is one.
    pub turns: Option<usize>,
}

impl Shape {
    /// A coding agent: a long context and a long answer.
    pub const AGENTIC: Self =
        Self { name: "agentic", prompt_bytes: 400_000, events: 1000, ..Self::CHAT };
    /// A short chat.
    pub const CHAT: Self =
        Self { name: "chat", prompt_bytes: 800, events: 100, streams: 64, models: 1, turns: None };
    /// A long prompt alone.
    pub const PROMPT: Self =
        Self { name: "prompt", prompt_bytes: 400_000, events: 1, streams: 1, ..Self::CHAT };
    /// All three.
    pub const ALL: [Self; 3] = [Self::AGENTIC, Self::CHAT, Self::PROMPT];
}

/// Streamed chat requests and their answers.
///
/// 95% of a prompt is one of ten system prompts, and the rest is unique. It has an escape about every
/// 30 bytes, as source code does.
#[derive(Debug)]
pub struct Workload {
    shape: Shape,
    system_prompts: Vec<String>,
    question: String,
    /// What each turn adds to a conversation.
    turns: Vec<String>,
    events: Vec<Bytes>,
    requests: AtomicU64,
}

impl Workload {
    /// The traffic of `shape`. It is the same on every run.
    pub fn new(shape: Shape) -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        let shared_bytes = shape.prompt_bytes * 95 / 100;
        Self {
            shape,
            system_prompts: (0..SYSTEM_PROMPTS)
                .map(|_| escaped_text(&mut rng, shared_bytes))
                .collect(),
            question: escaped_text(&mut rng, (shape.prompt_bytes - shared_bytes).saturating_sub(8)),
            events: (1..=shape.events).map(|number| event(&mut rng, shape, number)).collect(),
            turns: shape.turns.map_or_else(Vec::new, |turns| {
                let mut turn = || {
                    let [answer, result] = [1, 7].map(|eighths| {
                        escaped_text(&mut rng, shape.prompt_bytes / turns * eighths / 8)
                    });
                    format!(
                        r#""}},{{"role":"assistant","content":"{answer}{NEXT_USER_MESSAGE}{result}"#
                    )
                };
                (0..turns).map(|_| turn()).collect()
            }),
            requests: AtomicU64::new(0),
        }
    }

    /// Its shape.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// A request body that has not been given before.
    pub fn next_request(&self) -> Bytes {
        let number = self.requests.fetch_add(1, Relaxed);
        self.request(number, (number % u64::from(self.shape.models)).try_into().unwrap_or(0))
    }

    /// The same for another of a [`Rig`](crate::Rig)'s models.
    pub fn next_request_for(&self, model: u16) -> Bytes {
        self.request(self.requests.fetch_add(1, Relaxed), model)
    }

    fn request(&self, number: u64, model: u16) -> Bytes {
        let id;
        let messages = if let Some(turns) = self.shape.turns {
            let (streams, turns) = (self.shape.streams as u64, turns as u64);
            let (stream, round) = (number % streams, number / streams);
            // The conversations are at different turns, and each starts anew when it is whole.
            let (age, turn) = ((round + stream) / turns, (round + stream) % turns);
            id = format!("{:08x}", age * streams + stream);
            let history = self.turns[..=usize::try_from(turn).unwrap_or(0)].iter();
            [r#"{"role":"user","content":""#, &id]
                .into_iter()
                .chain(history.map(String::as_str))
                .collect()
        } else {
            let system =
                &self.system_prompts[fastrand::Rng::with_seed(number).usize(..SYSTEM_PROMPTS)];
            id = format!("{number:08x}");
            vec![r#"{"role":"system","content":""#, system, NEXT_USER_MESSAGE, &id, &self.question]
        };
        let rest = [
            r#""}],"model":""#,
            &model_name(model),
            r#"","stream":true,"stream_options":{"include_usage":true}}"#,
        ];
        [&[r#"{"messages":["#], &messages[..], &rest].concat().concat().into()
    }

    /// The chunks of an answer, as vLLM spells them. The last has the finish reason, the usage and `[DONE]`.
    pub fn events(&self) -> &[Bytes] {
        &self.events
    }
}

/// The name of a model, by its number.
pub fn model_name(number: u16) -> String {
    if number == 0 { "bench".to_owned() } else { format!("bench-{number}") }
}

/// The inside of a JSON string, of about `bytes`.
fn escaped_text(rng: &mut fastrand::Rng, bytes: usize) -> String {
    let mut text = String::with_capacity(bytes + 16);
    while text.len() < bytes {
        push_word(rng, &mut text, 5);
    }
    text
}

/// Adds a word, and an escape after one in `escape_odds`.
fn push_word(rng: &mut fastrand::Rng, text: &mut String, escape_odds: u8) {
    let letters = rng.usize(1..9);
    text.extend(std::iter::repeat_with(|| rng.lowercase()).take(letters));
    let escape = ["\\n", "\\n", "\\\"", "\\t", "\\\\"][rng.usize(..5)];
    text.push_str(if rng.u8(..escape_odds) == 0 { escape } else { " " });
}

fn event(rng: &mut fastrand::Rng, shape: Shape, number: usize) -> Bytes {
    const START: &str = r#"data: {"id":"chatcmpl-b5d3b17798bf8097","object":"chat.completion.chunk","created":1798175805,"model":"bench""#;
    let mut token = String::new();
    push_word(rng, &mut token, 10);
    let is_last = number == shape.events;
    let finish_reason = if is_last { r#""stop""# } else { "null" };
    let choice = format!(
        r#"{{"index":0,"delta":{{"content":"{token}"}},"logprobs":null,"finish_reason":{finish_reason},"token_ids":null}}"#
    );
    let event = format!("{START},\"choices\":[{choice}]}}\n\n");
    if !is_last {
        return event.into();
    }
    let usage =
        format!(r#"{{"prompt_tokens":{},"completion_tokens":{number}}}"#, shape.prompt_bytes / 4);
    format!("{event}{START},\"choices\":[],\"usage\":{usage}}}\n\ndata: [DONE]\n\n").into()
}
