//! Finds what an engine would render in a chat, messages or responses request.
//!
//! The three APIs nest the same few things in slightly different objects, so one reader serves them
//! all. It only notes where each piece lies, because keys come in any order; `render` decodes them.

use std::borrow::Cow;

use crate::json::{Kind, Reader, Result, Text};

/// How many messages and parts are noted. A larger conversation is routed on load alone.
const MAX_PIECES: usize = 1 << 17;

/// The top-level fields, besides messages, that a template renders, in the order that we do.
const SETTINGS: [&[u8]; 8] = [
    b"previous_response_id",
    b"chat_template",
    b"chat_template_kwargs",
    b"reasoning_effort",
    b"reasoning",
    b"documents",
    b"tools",
    b"functions",
];

pub(super) const ASSISTANT: Text<'static> = Text::plain("assistant");

#[derive(Debug, Default)]
pub(super) struct Conversation<'a> {
    /// The JSON of each of [`SETTINGS`].
    pub(super) settings: [Option<&'a [u8]>; SETTINGS.len()],
    pub(super) system: Pieces<'a>,
    pub(super) messages: Pieces<'a>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Piece<'a> {
    /// What must be rendered before an object's content, though its keys may come after it.
    Opening(Opening<'a>),
    Text(Text<'a>),
    Reasoning(Text<'a>),
    /// The URL or the data of an image, a sound or a file.
    Media(Text<'a>),
    ToolCall {
        name: Option<Text<'a>>,
        arguments: Arguments<'a>,
    },
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Opening<'a> {
    pub(super) role: Option<Text<'a>>,
    pub(super) speaker: Option<Text<'a>>,
    pub(super) reasoning: Option<Text<'a>>,
    pub(super) is_tool_result: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Arguments<'a> {
    /// JSON inside a string, as OpenAI has it.
    Quoted(Text<'a>),
    /// A JSON value, as Anthropic has it.
    Json(&'a [u8]),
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
            _ => match SETTINGS.iter().position(|&setting| setting == key) {
                Some(index) => {
                    self.settings[index] =
                        reader.present()?.filter(|&json| !is_empty_container(json));
                }
                None => reader.skip()?,
            },
        }
        Ok(())
    }
}

fn is_empty_container(json: &[u8]) -> bool {
    matches!(json, [b'[' | b'{', inside @ .., _] if inside.trim_ascii_start().is_empty())
}

#[derive(Debug, Default)]
pub(super) struct Pieces<'a>(Vec<Piece<'a>>);

impl<'a> Pieces<'a> {
    /// The pieces, or `None` if there were too many.
    pub(super) fn complete(&self) -> Option<&[Piece<'a>]> {
        (self.0.len() < MAX_PIECES).then_some(&self.0)
    }

    fn read(reader: &mut Reader<'a>, role: Option<Text<'a>>) -> Result<Self> {
        let mut pieces = Self(Vec::with_capacity(16));
        pieces.push(Piece::Opening(Opening { role, ..Opening::default() }));
        pieces.read_content(reader)?;
        if pieces.0.len() == 1 {
            pieces.0.clear();
        }
        Ok(pieces)
    }

    /// Some Anthropic clients put a block that changes on every call first. Engines drop it too.
    fn drop_billing_block(&mut self) {
        self.0.retain(
            |piece| !matches!(piece, Piece::Text(text) if text.starts_with("x-anthropic-billing-header")),
        );
    }

    /// Reads a string, an object, or a list of them.
    fn read_content(&mut self, reader: &mut Reader<'a>) -> Result<()> {
        match reader.kind()? {
            Kind::Array => reader.array(|reader| self.read_content(reader)),
            Kind::Object => self.read_object(reader),
            Kind::String | Kind::Scalar => self.read_string(reader, Piece::Text),
        }
    }

    /// Reads a message, a part of one, a tool call or an item of the responses API.
    fn read_object(&mut self, reader: &mut Reader<'a>) -> Result<()> {
        let opening_index = self.0.len();
        self.push(Piece::Opening(Opening::default()));
        let mut opening = Opening::default();
        let (mut kind, mut name, mut text, mut arguments) = (Cow::default(), None, None, None);
        reader.object(|reader, key| {
            match key {
                b"role" => opening.role = reader.string()?,
                b"type" => kind = reader.word()?,
                b"name" => name = reader.string()?,
                b"text" | b"refusal" => text = reader.string()?.or(text),
                // Engines that send both names send the same text under each.
                b"reasoning" | b"reasoning_content" | b"thinking" => {
                    opening.reasoning =
                        reader.string()?.filter(|text| !text.is_empty()).or(opening.reasoning);
                }
                b"arguments" | b"input" if reader.kind()? == Kind::String => {
                    arguments = reader.string()?.map(Arguments::Quoted);
                }
                b"arguments" | b"input" => arguments = reader.present()?.map(Arguments::Json),
                b"content" | b"output" | b"tool_calls" | b"function" | b"function_call" => {
                    self.read_content(reader)?;
                }
                b"image_url" | b"audio_url" | b"video_url" | b"input_audio" | b"image_embeds"
                | b"source" | b"file" | b"file_data" | b"file_id" | b"file_url" => {
                    self.read_media(reader)?;
                }
                _ => reader.skip()?,
            }
            Ok(())
        })?;

        let kind = &*kind;
        if let Some(text) = text {
            self.push(if kind == b"reasoning_text" {
                Piece::Reasoning(text)
            } else {
                Piece::Text(text)
            });
        }
        opening.is_tool_result = kind == b"tool_result";
        if opening.role.is_some() {
            opening.speaker = name;
        } else if kind == b"function_call_output" {
            opening.role = Some(Text::plain("tool"));
        } else if name.is_some() || arguments.is_some() {
            self.push(Piece::ToolCall {
                name,
                arguments: arguments.unwrap_or(Arguments::Json(b"")),
            });
        }
        if matches!(kind, b"function_call" | b"reasoning") {
            opening.role = Some(ASSISTANT);
        }
        if let Some(placeholder) = self.0.get_mut(opening_index) {
            *placeholder = Piece::Opening(opening);
        }
        Ok(())
    }

    fn read_media(&mut self, reader: &mut Reader<'a>) -> Result<()> {
        if reader.kind()? != Kind::Object {
            return self.read_string(reader, Piece::Media);
        }
        reader.object(|reader, key| match key {
            b"url" | b"data" | b"file_data" | b"file_id" => self.read_string(reader, Piece::Media),
            b"content" => self.read_content(reader),
            _ => reader.skip(),
        })
    }

    fn read_string(
        &mut self,
        reader: &mut Reader<'a>,
        piece: fn(Text<'a>) -> Piece<'a>,
    ) -> Result<()> {
        if let Some(text) = reader.string()? {
            self.push(piece(text));
        }
        Ok(())
    }

    fn push(&mut self, piece: Piece<'a>) {
        if self.0.len() < MAX_PIECES {
            self.0.push(piece);
        }
    }
}
