//! Joins the streams of several endpoints into the one that a client sees.

mod event;
mod request;
#[cfg(test)]
mod tests;

use std::mem;

use bytes::Bytes;
use serde_json::{Value, json};
use warmlane_types::{Api, DeltaKind, Failure, Headers, Rejection};

use self::event::{Joint, event_length};
use crate::error_body::error_body;
use crate::fields::Fields;
use crate::response::{Output, Progress, ResponseReader};

/// An event that is not whole at this size is passed on in pieces, and the stream can then not go on.
const MAX_EVENT_BYTES: usize = 1 << 20;

/// Passes a stream on in whole events, and keeps what another endpoint needs to continue it.
#[derive(Debug)]
pub struct Splice {
    api: Api,
    choices: usize,
    /// Reads the current endpoint's events.
    reader: ResponseReader,
    /// The start of an event whose end has not come.
    partial: Vec<u8>,
    /// The first event that had an id.
    first: Option<Value>,
    /// The text that the client has, and the number of events that it came in.
    text: String,
    text_events: u64,
    /// Why the stream cannot go on elsewhere.
    obstacle: Option<&'static str>,
    /// How to fit the current endpoint's events to the earlier ones, unless it is the first.
    joint: Option<Joint>,
    /// The current endpoint's failure, and the event that reported it.
    failure: Option<(Failure, Vec<u8>)>,
    ending: Ending,
}

/// How much of the stream's end the client has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    None,
    FinishReason,
    DoneEvent,
}

impl Splice {
    /// For the response with `status` and `headers` to a request for so many `choices`, if that is a
    /// stream of a known API. Without the request's `body`, the stream cannot be continued.
    pub fn new(
        api: Api,
        choices: usize,
        body: Option<&[u8]>,
        status: u16,
        headers: &Headers,
    ) -> Option<Self> {
        let reader = ResponseReader::new(api, choices, status, headers);
        (api != Api::Other && reader.is_streaming() && reader.is_reading()).then(|| Self {
            api,
            choices,
            reader,
            partial: Vec::new(),
            first: None,
            text: String::new(),
            text_events: 0,
            obstacle: body
                .map_or(Some("the request was not kept"), |it| request::obstacle(api, it)),
            joint: None,
            failure: None,
            ending: Ending::None,
        })
    }

    /// Takes a chunk from the endpoint, and returns the events to send to the client. An event that
    /// reports a failure is held back, with all that follows it.
    pub fn push(&mut self, chunk: &[u8]) -> Bytes {
        let mut input = mem::take(&mut self.partial);
        // The blank line that ends an event may have begun in the last chunk.
        let mut searched = input.len().saturating_sub(3);
        input.extend_from_slice(chunk);
        let (mut output, mut start) = (Vec::with_capacity(input.len()), 0);
        while let Some(length) = event_length(&input[searched..]) {
            searched += length;
            self.pass(&input[start..searched], &mut output);
            start = searched;
        }
        if input.len() - start > MAX_EVENT_BYTES {
            self.give_up("an event was too large");
            self.pass(&input[start..], &mut output);
            start = input.len();
        }
        input.drain(..start);
        input.shrink_to(4096);
        self.partial = input;
        output.into()
    }

    fn pass(&mut self, event: &[u8], output: &mut Vec<u8>) {
        if self.failure.is_some() {
            return;
        }
        self.reader.read(event, false);
        if let Some(failure) = self.reader.failure() {
            let report = if failure == Failure::Broken { &[] } else { event };
            self.failure = Some((failure, report.to_vec()));
            return;
        }
        let deltas = || self.reader.deltas().iter();
        let mut text: String =
            deltas().filter(|it| it.kind == DeltaKind::Text).map(|it| it.text).collect();
        let has_reasoning = deltas().any(|it| it.kind == DeltaKind::Reasoning);
        let is_text = deltas().all(|it| matches!(it.kind, DeltaKind::Text | DeltaKind::Finish))
            && (self.reader.output() != Output::Tokens || !text.is_empty());
        if has_reasoning && self.joint.is_some() && !self.text.is_empty() {
            self.give_up("the next endpoint began a new answer");
            self.failure = Some((Failure::Broken, Vec::new()));
            return;
        } else if !is_text {
            self.give_up("the answer has reasoning, a tool call or media");
        }
        let is_done_event = event.trim_ascii_end().ends_with(b"[DONE]");
        if self.reader.progress() == Progress::Finished {
            let ending = if is_done_event { Ending::DoneEvent } else { Ending::FinishReason };
            self.ending = self.ending.max(ending);
        } else if is_done_event {
            // A client would take it for the end of a whole answer.
            self.failure = Some((Failure::Broken, Vec::new()));
            return;
        }
        if self.first.is_none() && self.obstacle.is_none() {
            self.first = event::identity(event);
        }
        match &mut self.joint {
            Some(joint) => joint.fit(event, self.first.as_ref(), &self.text, &mut text, output),
            None => output.extend_from_slice(event),
        }
        if self.obstacle.is_none() {
            self.text_events += u64::from(!text.is_empty());
            self.text.push_str(&text);
        }
    }

    /// The failure that the endpoint has reported in its stream, if it has.
    pub fn failure(&self) -> Option<Failure> {
        self.failure.as_ref().map(|(failure, _)| *failure)
    }

    /// Why the stream cannot go on elsewhere, if it cannot.
    pub fn obstacle(&self) -> Option<&'static str> {
        self.obstacle
    }

    /// Frees the text, since the stream cannot go on elsewhere for this `reason`.
    pub fn give_up(&mut self, reason: &'static str) {
        self.obstacle.get_or_insert(reason);
        self.text = String::new();
    }

    /// The bytes that it holds.
    pub fn held_bytes(&self) -> usize {
        self.text.capacity() + self.partial.len()
    }

    /// The body for an engine's `/tokenize` that counts the text so far, for the request's `body`.
    pub fn tokenize_body(&self, body: &[u8]) -> Bytes {
        let (text, fields) = (self.text.trim_end(), Fields::read(body));
        let model = fields.and_then(|it| serde_json::from_slice::<Value>(it.get("model")?).ok());
        // llama.cpp reads `content`, and the others `prompt`.
        let mut query = json!({"prompt": text, "content": text, "add_special_tokens": false});
        if let Some(model) = model {
            query["model"] = model;
        }
        query.to_string().into()
    }

    /// Turns to a new endpoint, and returns what to ask it in place of `body`.
    ///
    /// The text so far has so many `tokens`. If that is unknown, each event counts as one.
    pub fn resume(&mut self, body: &Bytes, tokens: Option<u64>) -> Bytes {
        // A token starts with its space, and chat templates trim a message. So white space is generated again.
        let text = self.text.trim_end();
        let tokens = if text.is_empty() { 0 } else { tokens.unwrap_or(self.text_events) };
        let (continued, has_room) = request::continuation(self.api, body, text, tokens);
        self.joint = Some(Joint::new(self.api, &self.text[text.len()..], tokens, has_room));
        (self.partial, self.failure) = (Vec::new(), None);
        continued
    }

    /// Starts on the new endpoint's response, unless that is no stream.
    pub fn on_headers(&mut self, status: u16, headers: &Headers) -> Result<(), Failure> {
        self.reader = ResponseReader::new(self.api, self.choices, status, headers);
        if let Some(joint) = &mut self.joint {
            joint.echoes = self.api == Api::Chat && headers.get("server") == Some("llama.cpp");
        }
        let is_stream = self.reader.is_streaming() && self.reader.is_reading();
        if is_stream { Ok(()) } else { Err(self.reader.failure().unwrap_or(Failure::Empty)) }
    }

    /// The last bytes for the client, if the answer is complete now that the endpoint's stream is over.
    pub fn finish(&mut self) -> Option<Bytes> {
        // The last event need not have its blank line, but half of one is dropped.
        let (mut output, sent) = (Vec::new(), (self.text.len(), self.text_events));
        if event::is_whole(&self.partial) {
            output.extend_from_slice(&self.push(b"\n\n"));
        }
        if self.ending == Ending::None {
            self.text.truncate(sent.0);
            self.text_events = sent.1;
            return None;
        }
        if matches!(self.api, Api::Chat | Api::Completions) && self.ending < Ending::DoneEvent {
            output.extend_from_slice(b"data: [DONE]\n\n");
        }
        Some(output.into())
    }

    /// The event that ends a stream which cannot go on: the endpoint's own error, or else `rejection`.
    pub fn error_event(&mut self, rejection: &Rejection) -> Bytes {
        if let Some((_, report)) = self.failure.take().filter(|(_, report)| !report.is_empty()) {
            return report.into();
        }
        let has_named_events = matches!(self.api, Api::Messages | Api::Responses);
        let start: &[u8] = if has_named_events { b"event: error\ndata: " } else { b"data: " };
        [start, &error_body(self.api, rejection), b"\n\n"].concat().into()
    }
}

/// The number of tokens in an `answer` from `/tokenize`.
pub fn token_count(answer: &[u8]) -> Option<u64> {
    let answer: Value = serde_json::from_slice(answer).ok()?;
    Some(answer.get("tokens")?.as_array()?.len() as u64)
}
