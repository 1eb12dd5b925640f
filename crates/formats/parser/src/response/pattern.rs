use std::ops::Range;

use warmlane_types::DeltaKind;

use crate::json::Text;

/// Longer events carry log-probabilities or the like, and do not repeat.
const MAX_EVENT_BYTES: usize = 1024;

/// An event that said one thing, with a hole where it said it.
///
/// Nearly every event of a stream is the one before with another token. If all the bytes around the
/// token are the same, so is its meaning, and two comparisons replace the parse.
#[derive(Debug, Default)]
pub(super) struct Pattern {
    event: Vec<u8>,
    hole: Option<Hole>,
}

/// Where a delta was spelt, and what it was.
#[derive(Clone, Debug)]
pub(super) struct Hole {
    /// Addresses in memory at first, and places in the event once it is a pattern.
    span: Range<usize>,
    choice: u32,
    kind: DeltaKind,
}

impl Hole {
    pub(super) fn new(text: Text<'_>, choice: u32, kind: DeltaKind) -> Self {
        let Range { start, end } = text.spelling().as_ptr_range();
        Self { span: start.addr()..end.addr(), choice, kind }
    }
}

impl Pattern {
    /// Becomes `event`, whose only delta was at `hole`. Without one it matches nothing.
    pub(super) fn learn(&mut self, event: &[u8], hole: Option<Hole>) {
        let is_repeatable = |hole: &Hole| {
            matches!(
                hole.kind,
                DeltaKind::Text | DeltaKind::Reasoning | DeltaKind::ToolArguments(_)
            )
        };
        self.hole = hole
            .filter(|hole| is_repeatable(hole) && event.len() <= MAX_EVENT_BYTES)
            .and_then(|hole| {
                let start = hole.span.start.checked_sub(event.as_ptr().addr())?;
                let span =
                    Some(start..start + hole.span.len()).filter(|span| span.end < event.len())?;
                self.event.clear();
                self.event.extend_from_slice(event);
                Some(Hole { span, ..hole })
            });
    }

    /// The choice, kind and text of `event`'s delta, if it fits the pattern.
    #[inline]
    pub(super) fn read<'a>(&self, event: &'a [u8]) -> Option<(u32, DeltaKind, Text<'a>)> {
        let Hole { span, choice, kind } = self.hole.as_ref()?;
        if !event.starts_with(&self.event[..span.start]) {
            return None;
        }
        let text = Text::scan(event, span.start).ok().filter(|text| !text.is_empty())?;
        (event[span.start + text.spelling().len()..] == self.event[span.end..])
            .then_some((*choice, *kind, text))
    }
}
