//! SGLang's own API. Its text is not read: each event may repeat all that came before.

use warmlane_types::DeltaKind;

use super::state::{ResponseState, read_index};
use crate::json::{Reader, Result};

pub(super) fn read(reader: &mut Reader<'_>, state: &mut ResponseState) -> Result<()> {
    let (mut index, mut meta_info) = (0, None);
    reader.object(|reader, key| {
        match key {
            b"index" => index = read_index(reader, index)?,
            b"meta_info" => meta_info = reader.present()?,
            b"error" => state.read_error(reader)?,
            _ => reader.skip()?,
        }
        Ok(())
    })?;
    let Some(meta_info) = meta_info else { return Ok(()) };
    state.open(index);
    state.note_token();
    state.read_usage(&mut Reader::new(meta_info))?;
    Reader::new(meta_info).object(|reader, key| match key {
        b"finish_reason" => reader.object(|reader, key| match key {
            b"type" => state.emit(index, DeltaKind::Finish, reader.string()?),
            _ => reader.skip(),
        }),
        _ => reader.skip(),
    })
}
