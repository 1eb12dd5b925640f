use std::ops::Range;

use warmlane_types::DeltaKind;

use crate::json::Text;

/// Longer events carry log-probabilities or the like, and do not repeat.
const MAX_EVENT_BYTES: usize = 1024;

/// The previous event, as a template with a gap where its one delta was.
///
/// Nearly every event of a stream is the one before with another token. If all the bytes around the
/// token are the same, so is its meaning, and two comparisons replace the parse.
#[derive(Debug, Default)]
pub(super) struct Pattern {
    event: Vec<u8>,
    delta: Option<DeltaSpan>,
}

/// Where a delta's text is, and its choice and kind.
#[derive(Clone, Debug)]
pub(super) struct DeltaSpan {
    /// Memory addresses when created, and offsets into the event once stored in a [`Pattern`].
    span: Range<usize>,
    choice: u32,
    kind: DeltaKind,
}

impl DeltaSpan {
    pub(super) fn new(text: Text<'_>, choice: u32, kind: DeltaKind) -> Self {
        let Range { start, end } = text.raw().as_ptr_range();
        Self { span: start.addr()..end.addr(), choice, kind }
    }
}

impl Pattern {
    /// Makes `event` the template, with its only delta at `delta`. Without one it matches nothing.
    pub(super) fn learn(&mut self, event: &[u8], delta: Option<DeltaSpan>) {
        let is_repeatable = |delta: &DeltaSpan| {
            matches!(
                delta.kind,
                DeltaKind::Text | DeltaKind::Reasoning | DeltaKind::ToolArguments(_)
            )
        };
        self.delta = delta
            .filter(|delta| is_repeatable(delta) && event.len() <= MAX_EVENT_BYTES)
            .and_then(|delta| {
                let start = delta.span.start.checked_sub(event.as_ptr().addr())?;
                let span =
                    Some(start..start + delta.span.len()).filter(|span| span.end < event.len())?;
                self.event.clear();
                self.event.extend_from_slice(event);
                Some(DeltaSpan { span, ..delta })
            });
    }

    /// The choice, kind and text of `event`'s delta, if it fits the pattern.
    #[inline]
    pub(super) fn read<'a>(&self, event: &'a [u8]) -> Option<(u32, DeltaKind, Text<'a>)> {
        let DeltaSpan { span, choice, kind } = self.delta.as_ref()?;
        if !event.starts_with(&self.event[..span.start]) {
            return None;
        }
        let text = Text::scan(event, span.start).ok().filter(|text| !text.is_empty())?;
        (event[span.start + text.raw().len()..] == self.event[span.end..])
            .then_some((*choice, *kind, text))
    }
}
