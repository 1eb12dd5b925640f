//! The OpenAI responses API, which has one choice made of output items.

use std::borrow::Cow;

use warmlane_types::DeltaKind;

use super::error::status_of_code;
use super::state::{ResponseState, read_index};
use crate::json::{Reader, Result, Text};

pub(super) fn read(reader: &mut Reader<'_>, state: &mut ResponseState) -> Result<()> {
    let (mut event, mut delta, mut status, mut output_index) = (Cow::default(), None, None, None);
    let mut item = None;
    let mut code: &[u8] = &[];
    reader.object(|reader, key| {
        match key {
            b"type" => event = reader.word()?,
            b"delta" => delta = reader.string()?,
            b"output_index" => output_index = Some(read_index(reader, 0)?),
            b"code" => code = reader.raw()?,
            b"item" => item = reader.present()?,
            b"output" => reader.array(|reader| read_item(reader, None, state))?,
            // The last event repeats all output here, which the deltas have given already.
            b"response" => {
                reader.object(|reader, key| read_summary(reader, key, &mut status, state))?;
            }
            _ => read_summary(reader, key, &mut status, state)?,
        }
        Ok(())
    })?;

    match (&*event, item) {
        (b"response.created", _) => _ = state.open(0),
        (b"response.output_text.delta" | b"response.refusal.delta", _) => {
            state.emit(0, DeltaKind::Text, delta)?;
        }
        (b"response.reasoning_text.delta", _) => state.emit(0, DeltaKind::Reasoning, delta)?,
        (event, _)
            if event.ends_with(b"_call_arguments.delta")
                || event.ends_with(b"_call_input.delta") =>
        {
            let call = output_index.unwrap_or(state.tool_calls);
            state.emit(0, DeltaKind::ToolArguments(call), delta)?;
        }
        (b"response.output_item.added", Some(item)) => {
            read_item(&mut Reader::new(item), output_index, state)?;
        }
        (b"error", _) => state.fail_with(status_of_code(code)),
        (event, _) if event.ends_with(b".delta") || event.ends_with(b".partial_image") => {
            state.note_token();
        }
        _ => {}
    }
    match status.map(Text::decoded).transpose()?.as_deref() {
        Some(b"completed" | b"incomplete") => state.emit(0, DeltaKind::Finish, status)?,
        Some(b"failed" | b"cancelled") => state.fail(),
        _ => {}
    }
    Ok(())
}

/// Consumes a field of a response object, be it the whole body or nested in an event.
fn read_summary<'a>(
    reader: &mut Reader<'a>,
    key: &[u8],
    status: &mut Option<Text<'a>>,
    state: &mut ResponseState,
) -> Result<()> {
    match key {
        b"status" => reader.string().map(|text| *status = text),
        b"id" => state.read_id(reader),
        b"usage" => state.read_usage(reader),
        b"error" => state.read_error(reader),
        _ => reader.skip(),
    }
}

/// Reads an output item, or a part of one.
fn read_item(
    reader: &mut Reader<'_>,
    output_index: Option<u32>,
    state: &mut ResponseState,
) -> Result<()> {
    let (mut kind, mut text, mut name, mut arguments) = (Cow::default(), None, None, None);
    reader.object(|reader, key| {
        match key {
            b"type" => kind = reader.word()?,
            b"text" | b"refusal" => text = reader.string()?.or(text),
            b"name" => name = reader.string()?,
            b"arguments" | b"input" => arguments = reader.string()?,
            b"content" => reader.array(|reader| read_item(reader, None, state))?,
            _ => reader.skip()?,
        }
        Ok(())
    })?;

    match &*kind {
        kind if kind.ends_with(b"_call") => {
            state.tool_calls = state.tool_calls.saturating_add(1);
            let call = output_index.unwrap_or(state.tool_calls);
            state.emit(0, DeltaKind::ToolName(call), name)?;
            state.emit(0, DeltaKind::ToolArguments(call), arguments)
        }
        b"reasoning_text" => state.emit(0, DeltaKind::Reasoning, text),
        _ => state.emit(0, DeltaKind::Text, text),
    }
}
