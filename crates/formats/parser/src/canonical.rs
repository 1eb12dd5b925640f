//! The canonical form of a conversation: the prompt as an engine would render it, free of JSON
//! spelling and of any one model's template.
//!
//! Requests and generated answers are both written through this module, which is what makes an
//! answer a prefix of the next turn. Changing the form changes every block hash.

use std::collections::BTreeMap;

use warmlane_types::{Delta, DeltaKind, ToolCall};

use crate::json::{self, Kind, Reader};

/// The separators of the canonical form: bytes that UTF-8 never uses, so no text can imitate them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Mark {
    /// Opens a turn; its role follows.
    Turn = 0xff,
    /// Opens visible text, which is what a turn starts with.
    #[default]
    Text = 0xfe,
    Reasoning = 0xfd,
    ToolCall = 0xfc,
    ToolResult = 0xfb,
    Media = 0xfa,
    /// Opens the name of a speaker.
    Name = 0xf9,
    /// Opens tools or a template setting.
    Setting = 0xf8,
    /// Stands for each quote of canonical JSON, whose strings are not escaped.
    Quote = 0xf7,
    /// Opens an unknown field.
    Field = 0xf6,
}

/// The kind of text being written, so that consecutive pieces of one kind get only one mark.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Section(Mark);

impl Section {
    /// Moves to `next`, and returns the mark to write if that is a change.
    pub(crate) fn enter(&mut self, next: Mark) -> Option<u8> {
        (std::mem::replace(&mut self.0, next) != next).then_some(next as u8)
    }
}

/// Writes a tool call. Its id is left out, as most templates leave it out.
///
/// Engines and clients both re-serialise `arguments`, so those are written as canonical JSON.
pub(crate) fn write_tool_call(name: &[u8], arguments: &[u8], out: &mut Vec<u8>) {
    out.push(Mark::ToolCall as u8);
    out.extend_from_slice(name);
    out.push(Mark::Text as u8);
    let arguments = if arguments.is_empty() { b"{}" } else { arguments };
    let start = out.len();
    if Reader::document(arguments, |reader| write_json(reader, out)).is_err() {
        out.truncate(start);
        out.extend_from_slice(arguments);
    }
}

/// Writes a JSON value without white space or escapes. Keys keep their order, as they do in the prompt.
pub(crate) fn write_json(reader: &mut Reader<'_>, out: &mut Vec<u8>) -> json::Result<()> {
    match reader.kind()? {
        Kind::Object => {
            out.push(b'{');
            reader.object(|reader, key| {
                // Anthropic clients move this hint from request to request, and no engine renders it.
                if key == b"cache_control" {
                    return reader.skip();
                }
                out.extend_from_slice(key);
                out.push(Mark::Quote as u8);
                write_json(reader, out)
            })?;
            out.push(b'}');
        }
        Kind::Array => {
            out.push(b'[');
            reader.array(|reader| write_json(reader, out))?;
            out.push(b']');
        }
        Kind::String => {
            out.push(Mark::Quote as u8);
            reader.string()?.map_or(Ok(()), |text| text.decode_into(out))?;
            out.push(Mark::Quote as u8);
        }
        Kind::Scalar => out.extend_from_slice(reader.raw()?),
    }
    out.push(b',');
    Ok(())
}

/// Turns the deltas of one choice into the bytes that continue its prompt.
///
/// Text and reasoning pass straight through. Tool calls wait for the finish, since they may
/// interleave and only whole arguments can be made canonical.
#[derive(Clone, Debug, Default)]
pub struct AnswerRenderer {
    section: Section,
    calls: BTreeMap<u32, ToolCall>,
    call_bytes: usize,
}

impl AnswerRenderer {
    /// The most that a choice's tool calls may hold. Larger ones are left out of the rendering.
    const MAX_CALL_BYTES: usize = 4 << 20;

    /// Gives `sink` whatever `delta` adds.
    #[inline]
    pub fn push(&mut self, delta: Delta<'_>, mut sink: impl FnMut(&[u8])) {
        let mark = match delta.kind {
            DeltaKind::Text => Mark::Text,
            DeltaKind::Reasoning => Mark::Reasoning,
            DeltaKind::Finish => return sink(&self.render_calls()),
            _ => return self.hold(delta),
        };
        if !delta.text.is_empty() {
            if let Some(mark) = self.section.enter(mark) {
                sink(&[mark]);
            }
            sink(delta.text.as_bytes());
        }
    }

    fn hold(&mut self, delta: Delta<'_>) {
        self.call_bytes = self.call_bytes.saturating_add(delta.text.len());
        match delta.kind {
            _ if self.call_bytes > Self::MAX_CALL_BYTES => self.calls.clear(),
            DeltaKind::ToolName(call) => {
                self.calls.entry(call).or_default().name.push_str(delta.text);
            }
            DeltaKind::ToolArguments(call) => {
                self.calls.entry(call).or_default().arguments.push_str(delta.text);
            }
            _ => {}
        }
    }

    fn render_calls(&mut self) -> Vec<u8> {
        let mut out = Vec::new();
        for call in std::mem::take(&mut self.calls).values() {
            write_tool_call(call.name.as_bytes(), call.arguments.as_bytes(), &mut out);
        }
        out
    }
}
