//! Anthropic messages, which have one choice made of blocks.

use warmlane_types::DeltaKind;

use super::state::{ResponseState, read_index};
use crate::json::{Reader, Result, Text};

pub(super) fn read(reader: &mut Reader<'_>, state: &mut ResponseState) -> Result<()> {
    let mut index = 0;
    let mut block = Block::default();
    reader.object(|reader, key| {
        match key {
            b"type" => {
                if *reader.word()? == *b"content_block_delta" {
                    state.note_token();
                }
            }
            b"index" => index = read_index(reader, 0)?,
            b"delta" | b"content_block" => block.read(reader)?,
            b"stop_reason" => block.stop_reason = reader.string()?,
            b"content" => read_whole_blocks(reader, state)?,
            b"message" => {
                state.open(0);
                reader.object(|reader, key| match key {
                    b"usage" => state.read_opening_usage(reader),
                    _ => reader.skip(),
                })?;
            }
            b"usage" => state.read_usage(reader)?,
            b"error" => state.read_error(reader)?,
            _ => reader.skip()?,
        }
        Ok(())
    })?;
    // A streamed tool call opens with an empty `input`; its arguments follow as deltas.
    block.input = None;
    block.emit(index, state)
}

fn read_whole_blocks(reader: &mut Reader<'_>, state: &mut ResponseState) -> Result<()> {
    let mut index = 0_u32;
    reader.array(|reader| {
        let mut block = Block::default();
        block.read(reader)?;
        block.emit(index, state)?;
        index = index.saturating_add(1);
        Ok(())
    })
}

/// A content block, or a delta to one or to the message.
#[derive(Default)]
struct Block<'a> {
    text: Option<Text<'a>>,
    thinking: Option<Text<'a>>,
    name: Option<Text<'a>>,
    partial_json: Option<Text<'a>>,
    input: Option<&'a [u8]>,
    stop_reason: Option<Text<'a>>,
}

impl<'a> Block<'a> {
    fn read(&mut self, reader: &mut Reader<'a>) -> Result<()> {
        reader.object(|reader, key| {
            match key {
                b"text" => self.text = reader.string()?,
                b"thinking" => self.thinking = reader.string()?,
                b"name" => self.name = reader.string()?,
                b"partial_json" => self.partial_json = reader.string()?,
                b"input" => self.input = reader.present()?,
                b"stop_reason" => self.stop_reason = reader.string()?,
                _ => reader.skip()?,
            }
            Ok(())
        })
    }

    fn emit(self, index: u32, state: &mut ResponseState) -> Result<()> {
        state.emit(0, DeltaKind::Reasoning, self.thinking)?;
        state.emit(0, DeltaKind::Text, self.text)?;
        state.emit(0, DeltaKind::ToolName(index), self.name)?;
        state.emit(0, DeltaKind::ToolArguments(index), self.partial_json)?;
        if let Some(input) = self.input {
            state.emit_decoded(0, DeltaKind::ToolArguments(index), input);
        }
        state.emit(0, DeltaKind::Finish, self.stop_reason)
    }
}
