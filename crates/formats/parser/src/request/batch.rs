use bytes::Bytes;
use warmlane_types::{Prompt, PromptKind};

use crate::json::{Kind, Reader, Result};

/// How many sequences of a batch are matched. A larger batch is routed on load alone.
const MAX_SEQUENCES: usize = 4096;

/// The `prompt` of a completion or the `input` of an embedding: a string or a list of token ids, or
/// a list of either.
#[derive(Debug, Default)]
pub(super) struct Batch {
    text: Vec<u8>,
    ends: Vec<usize>,
    has_text: bool,
    has_token_ids: bool,
    is_unknown_shape: bool,
}

impl Batch {
    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self> {
        let mut batch = Self::default();
        if reader.kind()? == Kind::Array {
            reader.array(|reader| match reader.kind()? {
                Kind::Scalar => batch.read_token_id(reader),
                _ => batch.read_sequence(reader),
            })?;
        } else {
            batch.read_sequence(reader)?;
        }
        // A flat list of ids is one sequence that nothing has closed yet.
        if batch.text.len() > batch.ends.last().copied().unwrap_or(0) {
            batch.end_sequence();
        }
        Ok(batch)
    }

    pub(super) fn into_prompt(self, continuable: bool) -> Option<Prompt> {
        if self.ends.len() > MAX_SEQUENCES && !self.is_unknown_shape {
            return Some(unmatched(self.text.into()));
        }
        let is_known = !self.is_unknown_shape && !self.ends.is_empty();
        let kind = if self.has_text { PromptKind::Text } else { PromptKind::TokenIds };
        let continuable = continuable && !self.has_token_ids;
        is_known.then(|| Prompt::new(self.text.into(), self.ends, continuable).with_kind(kind))
    }

    fn read_sequence(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        if reader.kind()? == Kind::Array {
            reader.array(|reader| self.read_token_id(reader))?;
        } else if let Some(text) = reader.string()? {
            self.has_text = true;
            text.decode_into(&mut self.text)?;
        } else {
            self.is_unknown_shape = true;
        }
        self.end_sequence();
        Ok(())
    }

    fn end_sequence(&mut self) {
        // One entry past the limit is kept, to show that it was exceeded.
        if self.ends.len() <= MAX_SEQUENCES {
            self.ends.push(self.text.len());
        }
    }

    fn read_token_id(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        self.has_token_ids = true;
        match reader.count()?.and_then(|id| u32::try_from(id).ok()) {
            Some(id) => self.text.extend_from_slice(&id.to_le_bytes()),
            None => self.is_unknown_shape = true,
        }
        Ok(())
    }
}

/// A prompt with too many pieces to match. It counts as load by the size of `text`.
pub(super) fn unmatched(text: Bytes) -> Prompt {
    let mut prompt = Prompt::new(text, Vec::new(), false);
    prompt.release_text();
    prompt
}
