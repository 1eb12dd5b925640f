//! Has a stream report its usage, and keeps that from a client that did not ask for it.

use std::mem;
use std::ops::Range;

use bytes::Bytes;
use memchr::memmem;
use warmlane_types::Headers;

use crate::json::{Reader, Result};

const OPTIONS: &str = r#"{"include_usage":true}"#;

/// A longer line is no event of usage alone, and is not held back.
const MAX_LINE_BYTES: usize = 4096;

/// What a request's body says of a stream's usage.
#[derive(Debug, Default)]
pub(crate) struct UsagePlace {
    /// Where the value of `stream` ends.
    pub(crate) after_stream: Option<usize>,
    /// The value of `stream_options`.
    options: Option<Range<usize>>,
    is_asked_for: bool,
}

impl UsagePlace {
    /// Reads the value of `stream_options`.
    pub(crate) fn read_options(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        reader.kind()?;
        let start = reader.offset();
        self.is_asked_for = false;
        reader.object(|reader, key| match key {
            b"include_usage" => reader.is_true().map(|it| self.is_asked_for = it),
            _ => reader.skip(),
        })?;
        self.options = Some(start..reader.offset());
        Ok(())
    }

    /// What to replace, and with what, for the body to ask for usage, unless it does.
    pub(crate) fn edit(&self) -> Option<(Range<usize>, String)> {
        let end = self.after_stream.filter(|_| !self.is_asked_for)?;
        Some(match &self.options {
            Some(options) => (options.clone(), OPTIONS.to_owned()),
            None => (end..end, format!(r#","stream_options":{OPTIONS}"#)),
        })
    }
}

/// Takes the event that has only usage out of a stream. Clients that did not ask for it fail on its empty `choices`.
#[derive(Debug, Default)]
pub struct UsageHider {
    /// The start of a line whose end has not come.
    held: Vec<u8>,
    was_line_hidden: bool,
}

impl UsageHider {
    /// A hider for the response with `headers`, if that is a stream which can be read.
    pub fn new(headers: &Headers) -> Option<Self> {
        let is_stream = crate::has_content_type(headers, "text/event-stream");
        (is_stream && !crate::is_encoded(headers)).then(Self::default)
    }

    /// The bytes to forward in place of `chunk`.
    pub fn hide(&mut self, chunk: &[u8], end_of_stream: bool) -> Bytes {
        let text = [&mem::take(&mut self.held), chunk].concat();
        let mut shown = Vec::with_capacity(text.len());
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            if !line.ends_with(b"\n") && !end_of_stream && line.len() < MAX_LINE_BYTES {
                self.held = line.to_vec();
                break;
            }
            let ends_hidden_event = self.was_line_hidden && line.trim_ascii().is_empty();
            self.was_line_hidden = has_only_usage(line);
            if !self.was_line_hidden && !ends_hidden_event {
                shown.extend_from_slice(line);
            }
        }
        shown.into()
    }
}

fn has_only_usage(line: &[u8]) -> bool {
    let may_have_usage = |json: &&[u8]| memmem::find(json, b"\"prompt_tokens\"").is_some();
    let Some(json) = line.strip_prefix(b"data:").filter(may_have_usage) else { return false };
    let mut has_no_choice = false;
    let read = Reader::document(json, |reader| {
        reader.object(|reader, key| match key {
            b"choices" => {
                has_no_choice = true;
                reader.array(|reader| {
                    has_no_choice = false;
                    reader.skip()
                })
            }
            _ => reader.skip(),
        })
    });
    read.is_ok() && has_no_choice
}

#[cfg(test)]
mod tests {
    use warmlane_types::{Api, InferenceRequest};

    use super::*;

    fn asking(api: Api, body: &'static str) -> Option<String> {
        let mut request = InferenceRequest::default();
        (request.api, request.body) = (api, body.into());
        let mut scan = crate::scan_request(&mut request, api).unwrap();
        let asks = scan.ask_for_usage(&request);
        let edited = scan.edit(None).map(|it| String::from_utf8(it.into()).unwrap());
        assert_eq!(asks, edited.is_some());
        edited
    }

    #[test]
    fn only_a_stream_that_would_not_report_its_usage_is_asked_to() {
        let asked = r#"{"stream":true,"stream_options":{"include_usage":true}}"#;
        for body in [
            r#"{"stream":true}"#,
            r#"{"stream":true,"priority":1}"#,
            r#"{"stream":true,"stream_options":null}"#,
            r#"{"stream":true,"stream_options":{"include_usage":false}}"#,
        ] {
            assert_eq!(asking(Api::Chat, body).as_deref(), Some(asked), "{body}");
        }
        assert_eq!(asking(Api::Completions, asked), None);
        assert_eq!(asking(Api::Chat, r#"{"stream":false}"#), None);
        assert_eq!(asking(Api::Messages, r#"{"stream":true}"#), None);
    }

    #[test]
    fn the_event_of_usage_is_hidden_wherever_the_chunks_are_cut() {
        let usage = r#""usage": {"prompt_tokens": 1}"#;
        for end in ["\n\n", "\r\n\r\n"] {
            let token = format!(r#"data: {{"choices":[{{"text":"[]"}}],{usage}}}{end}"#);
            let stream = format!(r#"{token}data: {{"choices": [ ], {usage}}}{end}data: [DONE]"#);
            for size in 1..stream.len() {
                let mut hider = UsageHider::default();
                let chunks = stream.as_bytes().chunks(size);
                let mut shown: Vec<u8> = chunks.flat_map(|it| hider.hide(it, false)).collect();
                shown.extend(hider.hide(&[], true));
                assert_eq!(String::from_utf8(shown).unwrap(), format!("{token}data: [DONE]"));
            }
        }
    }
}
