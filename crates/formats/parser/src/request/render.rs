//! Writes a conversation in the canonical form.

use warmlane_types::{BYTES_PER_TOKEN, MediaItem, Modality, Prompt, PromptKind};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::conversation::Conversation;
use super::media::{MAX_MEDIA, MEDIA_TOKENS};
use super::pieces::{ASSISTANT, Arguments, BILLING_HEADER, Field, Opening, Piece};
use crate::canonical::{self, Mark, Section};
use crate::json::{Reader, Result, Text};

const MEDIA_BYTES: usize = MEDIA_TOKENS as usize * BYTES_PER_TOKEN;

/// The prompt of `conversation`, or `None` if it has no messages.
pub(super) fn render(
    conversation: &Conversation<'_>,
    body_bytes: usize,
    continuable: bool,
) -> Result<Option<Prompt>> {
    let (system, messages) = (conversation.system.list(), conversation.messages.list());
    if messages.is_empty() {
        return Ok(None);
    }
    let mut writer = Writer { out: Vec::with_capacity(body_bytes + 64), ..Writer::default() };
    write_settings(&conversation.settings(), &mut writer.out)?;
    write_settings(&conversation.media_settings, &mut writer.scratch)?;
    if !writer.scratch.is_empty() {
        writer.media_seed = xxh3_64(&writer.scratch);
    }
    for &piece in system.iter().chain(messages) {
        writer.write(piece)?;
    }
    // The engine's prompt ends by opening the turn that it is to generate.
    writer.open_turn(ASSISTANT, None)?;
    writer.write_tool_calls();
    let ends = vec![writer.out.len()];
    let kind = if writer.media.is_empty() { PromptKind::Text } else { PromptKind::Media };
    let prompt = Prompt::new(writer.out.into(), ends, continuable);
    Ok(Some(prompt.with_kind(kind).with_media(writer.media)))
}

fn write_settings(settings: &[Option<&[u8]>], out: &mut Vec<u8>) -> Result<()> {
    for (index, setting) in (0_u8..).zip(settings) {
        if let Some(json) = setting {
            out.extend([Mark::Setting as u8, index]);
            canonical::write_json(&mut Reader::new(json), out)?;
        }
    }
    Ok(())
}

#[derive(Default)]
struct Writer {
    out: Vec<u8>,
    section: Section,
    is_assistant: bool,
    is_system: bool,
    /// The turn's tool calls, which go after its text wherever they stood.
    tool_calls: Vec<u8>,
    media: Vec<MediaItem>,
    /// A hash of the settings that change the tokens of media.
    media_seed: u64,
    scratch: Vec<u8>,
}

impl Writer {
    fn write(&mut self, piece: Piece<'_>) -> Result<()> {
        match piece {
            Piece::Opening(opening) => self.open(opening),
            Piece::Text(text) if self.is_system && text.starts_with(BILLING_HEADER) => {
                self.write_after_first_line(text)
            }
            Piece::Text(text) => self.write_text(Mark::Text, text),
            Piece::Reasoning(text) => self.write_text(Mark::Reasoning, text),
            Piece::Media(source, modality) => {
                let source = source.decoded_in(&mut self.scratch)?;
                let identity = xxh3_128_with_seed(source, self.media_seed);
                self.write_media(identity, modality);
                Ok(())
            }
            Piece::Field(field) => self.write_field(field),
            Piece::ToolCall { name, arguments } => {
                let name = name.map(Text::decoded).transpose()?.unwrap_or_default();
                let arguments = match arguments {
                    Arguments::Quoted(text) => text.decoded_in(&mut self.scratch)?,
                    Arguments::Json(json) => json,
                };
                canonical::write_tool_call(&name, arguments, &mut self.tool_calls);
                Ok(())
            }
        }
    }

    fn open(&mut self, opening: Opening<'_>) -> Result<()> {
        if let Some(role) = opening.role {
            self.open_turn(role, opening.speaker)?;
        }
        if opening.is_tool_result {
            self.out.push(Mark::ToolResult as u8);
        }
        opening.reasoning.map_or(Ok(()), |reasoning| self.write_text(Mark::Reasoning, reasoning))
    }

    fn open_turn(&mut self, role: Text<'_>, speaker: Option<Text<'_>>) -> Result<()> {
        let role = role.decoded()?;
        let is_assistant = *role == *ASSISTANT.raw();
        // One generated answer comes back as several items in the responses API.
        if is_assistant && self.is_assistant {
            return Ok(());
        }
        self.write_tool_calls();
        (self.is_assistant, self.is_system) = (is_assistant, *role == *b"system");
        self.out.push(Mark::Turn as u8);
        self.out.extend_from_slice(&role);
        // The answer was generated without the name that a client may give it afterwards.
        if let Some(speaker) = speaker.filter(|_| !is_assistant) {
            self.out.push(Mark::Name as u8);
            speaker.decode_into(&mut self.out)?;
        }
        self.out.push(Mark::Text as u8);
        self.section = Section::default();
        Ok(())
    }

    fn write_text(&mut self, mark: Mark, text: Text<'_>) -> Result<()> {
        if !text.is_empty() {
            self.out.extend(self.section.enter(mark));
        }
        text.decode_into(&mut self.out)
    }

    /// vLLM drops the billing line from any system text.
    fn write_after_first_line(&mut self, text: Text<'_>) -> Result<()> {
        let text = text.decoded_in(&mut self.scratch)?;
        if let Some(rest @ [_, ..]) = memchr::memchr(b'\n', text).map(|end| &text[end + 1..]) {
            self.out.extend(self.section.enter(Mark::Text));
            self.out.extend_from_slice(rest);
        }
        Ok(())
    }

    fn write_field(&mut self, Field { name, json }: Field<'_>) -> Result<()> {
        self.section.enter(Mark::Field);
        self.out.push(Mark::Field as u8);
        name.decode_into(&mut self.out)?;
        self.out.push(Mark::Quote as u8);
        let start = self.out.len();
        canonical::write_json(&mut Reader::new(json), &mut self.out)?;
        if is_encoded_data(&self.out[start..]) {
            let identity = xxh3_128_with_seed(&self.out[start..], self.media_seed);
            self.out.truncate(start);
            self.write_media(identity, Modality::Other);
        }
        Ok(())
    }

    fn write_media(&mut self, hash: u128, modality: Modality) {
        let identity = hash.to_le_bytes();
        // Later media count only for the size of their hash, so a small body cannot make a huge prompt.
        let size = if self.media.len() < MAX_MEDIA {
            self.media.push(MediaItem::new(hash, MEDIA_TOKENS, modality));
            MEDIA_BYTES
        } else {
            identity.len()
        };
        self.out.push(Mark::Media as u8);
        self.out.extend(identity.iter().cycle().take(size));
    }

    fn write_tool_calls(&mut self) {
        self.out.append(&mut self.tool_calls);
    }
}

/// Whether canonical `json` holds Base64 or the like, whose length says nothing of its tokens.
fn is_encoded_data(json: &[u8]) -> bool {
    let is_in_code = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=-_".contains(byte);
    json.split(|byte| !is_in_code(byte)).any(|run| run.len() > MEDIA_BYTES)
}
