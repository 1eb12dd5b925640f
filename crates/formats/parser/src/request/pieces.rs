//! The messages of a conversation, as a flat list of what an engine would render.
//!
//! The three APIs nest the same few things in slightly different objects, so one reader serves them
//! all. Of an item or a part of an unknown type, the known fields come first and then the rest.

use std::borrow::Cow;

use warmlane_types::Modality;

use super::media;
use crate::json::{Kind, Reader, Result, Text};

/// How many messages, parts and texts are noted. A larger conversation is routed on load alone.
const MAX_PIECES: usize = 1 << 17;

/// Some Anthropic clients start the system text with this, and a value that changes on every call.
pub(super) const BILLING_HEADER: &str = "x-anthropic-billing-header";

pub(super) const ASSISTANT: Text<'static> = Text::plain("assistant");
const TOOL: Text<'static> = Text::plain("tool");

#[derive(Clone, Copy, Debug)]
pub(super) enum Piece<'a> {
    /// What must be rendered before an object's content, though its keys may come after it.
    Opening(Opening<'a>),
    Text(Text<'a>),
    Reasoning(Text<'a>),
    /// The URL or the data of an image, a sound or a file.
    Media(Text<'a>, Modality),
    ToolCall {
        name: Option<Text<'a>>,
        arguments: Arguments<'a>,
    },
    Field(Field<'a>),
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

/// An unknown field, which is hashed as canonical JSON.
#[derive(Clone, Copy, Debug)]
pub(super) struct Field<'a> {
    pub(super) name: Text<'a>,
    pub(super) json: &'a [u8],
}

#[derive(Debug, Default)]
pub(super) struct Pieces<'a> {
    list: Vec<Piece<'a>>,
    /// The unknown fields of the objects being read. Each object's type decides whether they are
    /// kept.
    unknown_fields: Vec<Field<'a>>,
    is_truncated: bool,
}

/// The fields of one object, collected until its end.
#[derive(Default)]
struct Object<'a> {
    opening: Opening<'a>,
    kind: Option<Text<'a>>,
    name: Option<Text<'a>>,
    text: Option<Text<'a>>,
    arguments: Option<Arguments<'a>>,
    summary: Option<&'a [u8]>,
    has_media: bool,
}

impl<'a> Pieces<'a> {
    /// Reads the content of one turn of `role`, or without a role a list of messages.
    pub(super) fn read(reader: &mut Reader<'a>, role: Option<Text<'a>>) -> Result<Self> {
        let mut pieces = Self { list: Vec::with_capacity(16), ..Self::default() };
        pieces.push(Piece::Opening(Opening { role, ..Opening::default() }));
        pieces.read_content(reader, role.is_none())?;
        if pieces.list.len() == 1 {
            pieces.list.clear();
        }
        Ok(pieces)
    }

    pub(super) fn list(&self) -> &[Piece<'a>] {
        &self.list
    }

    /// Whether pieces were dropped at the limit.
    pub(super) fn is_truncated(&self) -> bool {
        self.is_truncated
    }

    /// vLLM drops such a block of Anthropic's `system` whole.
    pub(super) fn drop_billing_block(&mut self) {
        self.list.retain(
            |piece| !matches!(piece, Piece::Text(text) if text.starts_with(BILLING_HEADER)),
        );
    }

    /// Reads a string, an object, or a list of them. An item is an object that is part of no other.
    fn read_content(&mut self, reader: &mut Reader<'a>, is_item: bool) -> Result<()> {
        match reader.kind()? {
            Kind::Array => reader.array(|reader| self.read_content(reader, is_item)),
            Kind::Object => self.read_object(reader, is_item),
            Kind::String | Kind::Scalar => self.read_string(reader, Piece::Text),
        }
    }

    /// Reads a message, a part of one, a tool call or an item of the responses API.
    fn read_object(&mut self, reader: &mut Reader<'a>, is_item: bool) -> Result<()> {
        let (start, first_unknown) = (self.list.len(), self.unknown_fields.len());
        self.push(Piece::Opening(Opening::default()));
        let mut object = Object::default();
        reader.members(|reader, key, raw_name| {
            self.read_member(reader, key, raw_name, &mut object)
        })?;

        let Object { mut opening, name, arguments, has_media, .. } = object;
        let kind = object.kind.map_or(Ok(Cow::default()), Text::decoded)?;
        match object.text {
            Some(text) if *kind == *b"reasoning_text" => self.push(Piece::Reasoning(text)),
            Some(text) => self.push(Piece::Text(text)),
            None => {}
        }
        opening.is_tool_result = *kind == *b"tool_result";
        if opening.role.is_some() {
            opening.speaker = name;
            // Of a message's other fields, templates are given only these.
            self.keep_fields(first_unknown, |name| matches!(name, b"tools" | b"task"))?;
        } else {
            let is_result = kind.ends_with(b"_call_output");
            let is_call = !is_result && (name.is_some() || arguments.is_some());
            if is_call {
                let arguments = arguments.unwrap_or(Arguments::Json(b""));
                self.push(Piece::ToolCall { name, arguments });
            }
            let is_empty = self.list.len() == start + 1 && opening.reasoning.is_none();
            if let (b"reasoning", Some(summary), true) = (&*kind, object.summary, is_empty) {
                self.read_summary(summary)?;
            }
            let is_unknown =
                if kind.is_empty() { is_empty } else { !has_media && !is_known(&kind) };
            if is_unknown {
                self.keep_unknown(first_unknown, object.kind, &kind)?;
            }
            // Calls and reasoning belong to the assistant's turn, and other items to a tool's.
            let is_unknown_item = is_item && is_unknown && !kind.is_empty();
            if kind.ends_with(b"_call") || *kind == *b"reasoning" || (is_unknown_item && is_call) {
                opening.role = Some(ASSISTANT);
            } else if is_result || is_unknown_item {
                opening.role = Some(TOOL);
            }
        }
        self.unknown_fields.truncate(first_unknown);
        if let Some(placeholder) = self.list.get_mut(start) {
            *placeholder = Piece::Opening(opening);
        }
        Ok(())
    }

    #[inline]
    fn read_member(
        &mut self,
        reader: &mut Reader<'a>,
        key: &[u8],
        raw_name: Text<'a>,
        object: &mut Object<'a>,
    ) -> Result<()> {
        match key {
            b"role" => object.opening.role = reader.string()?,
            b"type" => object.kind = reader.string()?,
            b"name" => object.name = reader.string()?,
            b"text" | b"refusal" => object.text = reader.string()?.or(object.text),
            // Engines that send both names send the same text under each.
            b"reasoning" | b"reasoning_content" | b"thinking" => {
                let text = reader.string()?.filter(|text| !text.is_empty());
                object.opening.reasoning = text.or(object.opening.reasoning);
            }
            b"summary" => object.summary = reader.filled()?,
            b"arguments" | b"input" if reader.kind()? == Kind::String => {
                object.arguments = reader.string()?.map(Arguments::Quoted);
            }
            b"arguments" | b"input" => object.arguments = reader.present()?.map(Arguments::Json),
            b"content" | b"output" | b"tool_calls" | b"function" | b"function_call" | b"custom" => {
                self.read_content(reader, false)?;
            }
            b"image_url" | b"audio_url" | b"video_url" | b"input_audio" | b"image_embeds"
            | b"audio_embeds" | b"video_embeds" | b"source" | b"file" | b"file_data"
            | b"file_id" | b"file_url" => {
                let before = self.list.len();
                // Anthropic's key is the same for all media.
                let name = object.kind.filter(|_| key == b"source").map_or(key, |kind| kind.raw());
                self.read_media(reader, media::modality(name))?;
                object.has_media |= self.list.len() > before;
            }
            _ => self.read_unknown_field(reader, raw_name)?,
        }
        Ok(())
    }

    fn read_media(&mut self, reader: &mut Reader<'a>, modality: Modality) -> Result<()> {
        let piece = |source| Piece::Media(source, modality);
        if reader.kind()? != Kind::Object {
            return self.read_string(reader, piece);
        }
        reader.members(|reader, key, raw_name| match key {
            b"url" | b"data" | b"file_data" | b"file_id" => self.read_string(reader, piece),
            b"content" => self.read_content(reader, false),
            _ => self.read_unknown_field(reader, raw_name),
        })
    }

    /// An engine falls back on the summary of a reasoning item that has no content.
    fn read_summary(&mut self, json: &'a [u8]) -> Result<()> {
        Reader::new(json).array(|reader| {
            reader.object(|reader, key| match key {
                b"text" => self.read_string(reader, Piece::Reasoning),
                _ => reader.skip(),
            })
        })
    }

    fn read_unknown_field(&mut self, reader: &mut Reader<'a>, name: Text<'a>) -> Result<()> {
        let Some(json) = reader.filled()? else { return Ok(()) };
        if self.unknown_fields.len() < MAX_PIECES {
            self.unknown_fields.push(Field { name, json });
        } else {
            self.is_truncated = true;
        }
        Ok(())
    }

    /// Adds the other fields of an unknown object, and then its type if there were any.
    fn keep_unknown(
        &mut self,
        first: usize,
        raw_name: Option<Text<'a>>,
        kind: &[u8],
    ) -> Result<()> {
        let before = self.list.len();
        // Clients drop or change these between turns. The id of a reference is its content, so it
        // stays.
        self.keep_fields(first, |name| match name {
            b"id" => kind.ends_with(b"_reference"),
            b"call_id" | b"tool_use_id" | b"status" | b"index" | b"cache_control" => false,
            _ => true,
        })?;
        if let Some(name) = raw_name.filter(|_| self.list.len() > before) {
            self.push(Piece::Field(Field { name, json: b"null" }));
        }
        Ok(())
    }

    /// Adds the unknown fields from index `first` on, if `counts` accepts their name.
    #[inline]
    fn keep_fields(&mut self, first: usize, counts: impl Fn(&[u8]) -> bool) -> Result<()> {
        for index in first..self.unknown_fields.len() {
            let field = self.unknown_fields[index];
            if counts(&field.name.decoded()?) {
                self.push(Piece::Field(field));
            }
        }
        Ok(())
    }

    fn read_string(
        &mut self,
        reader: &mut Reader<'a>,
        piece: impl FnOnce(Text<'a>) -> Piece<'a>,
    ) -> Result<()> {
        if let Some(text) = reader.string()? {
            self.push(piece(text));
        }
        Ok(())
    }

    fn push(&mut self, piece: Piece<'a>) {
        // `<=` because the first piece is our own opening, which does not count against the limit.
        if self.list.len() <= MAX_PIECES {
            self.list.push(piece);
        } else {
            self.is_truncated = true;
        }
    }
}

/// Whether engines render no more of an object of this type than the fields that we read.
fn is_known(kind: &[u8]) -> bool {
    matches!(
        kind,
        b"text"
            | b"input_text"
            | b"output_text"
            | b"refusal"
            | b"message"
            | b"reasoning"
            | b"reasoning_text"
            | b"thinking"
            | b"redacted_thinking"
            | b"function"
            | b"function_call"
            | b"function_call_output"
            | b"custom_tool_call"
            | b"custom_tool_call_output"
            | b"tool_use"
            | b"tool_result"
    )
}
