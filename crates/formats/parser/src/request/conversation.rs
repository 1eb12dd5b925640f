//! Finds what an engine would render in a chat, messages or responses request.
//!
//! It only notes where each thing lies, because keys come in any order; `render` decodes them.

use super::pieces::Pieces;
use crate::json::{Kind, Reader, Result, Text};

/// The top-level fields, besides messages, that a template renders. Each one's index is hashed, so
/// add new ones at the end.
const SETTINGS: [&[u8]; 10] = [
    b"previous_response_id",
    b"chat_template",
    b"chat_template_kwargs",
    b"reasoning_effort",
    b"reasoning",
    b"documents",
    b"tools",
    b"functions",
    b"previous_input_messages",
    b"task",
];
const REASONING_EFFORT: usize = 3;

/// The top-level fields that change the tokens of images, sound and video.
const MEDIA_SETTINGS: [&[u8]; 4] =
    [b"mm_processor_kwargs", b"media_io_kwargs", b"images_config", b"video_config"];

#[derive(Debug, Default)]
pub(super) struct Conversation<'a> {
    /// The JSON of each of [`SETTINGS`].
    settings: [Option<&'a [u8]>; SETTINGS.len()],
    /// The JSON of each of [`MEDIA_SETTINGS`].
    pub(super) media_settings: [Option<&'a [u8]>; MEDIA_SETTINGS.len()],
    /// Anthropic's two ways to give a reasoning effort.
    output_effort: Option<&'a [u8]>,
    is_thinking_off: bool,
    pub(super) system: Pieces<'a>,
    pub(super) messages: Pieces<'a>,
}

impl<'a> Conversation<'a> {
    /// Consumes the value of the top-level field `key`.
    pub(super) fn read_field(&mut self, reader: &mut Reader<'a>, key: &[u8]) -> Result<()> {
        match key {
            b"messages" | b"input" => {
                let speaker = (reader.kind()? == Kind::String).then_some(Text::plain("user"));
                self.messages = Pieces::read(reader, speaker)?;
            }
            b"system" | b"instructions" => {
                let has_blocks = reader.kind()? == Kind::Array;
                self.system = Pieces::read(reader, Some(Text::plain("system")))?;
                if has_blocks {
                    self.system.drop_billing_block();
                }
            }
            b"output_config" => reader.object(|reader, key| match key {
                b"effort" => reader.filled().map(|json| self.output_effort = json),
                _ => reader.skip(),
            })?,
            b"thinking" => reader.object(|reader, key| match key {
                b"type" => reader.word().map(|kind| self.is_thinking_off = *kind == *b"disabled"),
                _ => reader.skip(),
            })?,
            _ => {
                let place = |names: &[&[u8]]| names.iter().position(|&name| name == key);
                if let Some(index) = place(&SETTINGS) {
                    self.settings[index] = reader.filled()?;
                } else if let Some(index) = place(&MEDIA_SETTINGS) {
                    self.media_settings[index] = reader.filled()?;
                } else {
                    reader.skip()?;
                }
            }
        }
        Ok(())
    }

    /// The JSON of each of [`SETTINGS`], with Anthropic's reasoning effort mapped to OpenAI's.
    pub(super) fn settings(&self) -> [Option<&'a [u8]>; SETTINGS.len()] {
        let mut settings = self.settings;
        let effort = self.is_thinking_off.then_some(&br#""none""#[..]).or(self.output_effort);
        settings[REASONING_EFFORT] = settings[REASONING_EFFORT].or(effort);
        settings
    }

    /// Whether it has more pieces than the limit.
    pub(super) fn is_too_long(&self) -> bool {
        self.system.is_truncated() || self.messages.is_truncated()
    }
}
