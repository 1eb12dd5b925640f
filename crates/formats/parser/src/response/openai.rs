//! Chat completions, legacy completions and embeddings.

use warmlane_types::DeltaKind;

use super::state::{ResponseState, read_index};
use crate::json::{Reader, Result, Text};

pub(super) fn read(reader: &mut Reader<'_>, state: &mut ResponseState) -> Result<()> {
    reader.object(|reader, key| match key {
        b"choices" => {
            read_numbered(reader, |reader, position| read_choice(reader, position, state))
        }
        b"usage" => state.read_usage(reader),
        b"error" => state.read_error(reader),
        _ => reader.skip(),
    })
}

/// The fields of a choice, held until its index is known.
#[derive(Default)]
struct Choice<'a> {
    text: Option<Text<'a>>,
    refusal: Option<Text<'a>>,
    reasoning: Option<Text<'a>>,
    tool_calls: Option<&'a [u8]>,
    function_call: Option<&'a [u8]>,
    finish_reason: Option<Text<'a>>,
}

fn read_choice(reader: &mut Reader<'_>, mut index: u32, state: &mut ResponseState) -> Result<()> {
    let mut choice = Choice::default();
    reader.object(|reader, key| {
        match key {
            b"index" => index = read_index(reader, index)?,
            b"delta" | b"message" => read_message(reader, &mut choice, state)?,
            b"token_ids" => state.read_other_output(reader)?,
            b"text" => choice.text = reader.string()?.or(choice.text),
            b"finish_reason" => choice.finish_reason = reader.string()?,
            _ => reader.skip()?,
        }
        Ok(())
    })?;

    state.open(index);
    state.emit(index, DeltaKind::Reasoning, choice.reasoning)?;
    state.emit(index, DeltaKind::Text, choice.text)?;
    state.emit(index, DeltaKind::Text, choice.refusal)?;
    if let Some(calls) = choice.tool_calls {
        read_numbered(&mut Reader::new(calls), |reader, position| {
            read_tool_call(reader, index, position, state)
        })?;
    }
    if let Some(function) = choice.function_call {
        read_function(function, index, 0, state)?;
    }
    state.emit(index, DeltaKind::Finish, choice.finish_reason)
}

fn read_message<'a>(
    reader: &mut Reader<'a>,
    choice: &mut Choice<'a>,
    state: &mut ResponseState,
) -> Result<()> {
    reader.object(|reader, key| {
        match key {
            b"content" => choice.text = reader.string()?,
            b"refusal" => choice.refusal = reader.string()?,
            b"reasoning" | b"reasoning_content" => {
                choice.reasoning =
                    reader.string()?.filter(|text| !text.is_empty()).or(choice.reasoning);
            }
            b"tool_calls" => choice.tool_calls = reader.present()?,
            b"function_call" => choice.function_call = reader.present()?,
            b"role" => reader.skip()?,
            _ => state.read_other_output(reader)?,
        }
        Ok(())
    })
}

fn read_tool_call(
    reader: &mut Reader<'_>,
    choice: u32,
    mut call: u32,
    state: &mut ResponseState,
) -> Result<()> {
    let mut function = None;
    reader.object(|reader, key| {
        match key {
            b"index" => call = read_index(reader, call)?,
            b"function" => function = reader.present()?,
            _ => reader.skip()?,
        }
        Ok(())
    })?;
    function.map_or(Ok(()), |function| read_function(function, choice, call, state))
}

fn read_function(function: &[u8], choice: u32, call: u32, state: &mut ResponseState) -> Result<()> {
    Reader::new(function).object(|reader, key| match key {
        b"name" => state.emit(choice, DeltaKind::ToolName(call), reader.string()?),
        b"arguments" => state.emit(choice, DeltaKind::ToolArguments(call), reader.string()?),
        _ => reader.skip(),
    })
}

/// Reads an array, giving `element` each position.
fn read_numbered<'a>(
    reader: &mut Reader<'a>,
    mut element: impl FnMut(&mut Reader<'a>, u32) -> Result<()>,
) -> Result<()> {
    let mut next = 0_u32;
    reader.array(|reader| {
        let position = next;
        next = next.saturating_add(1);
        element(reader, position)
    })
}
