use std::ops::Range;

/// One piece of a generated answer.
///
/// ```
/// # use warmlane_types::*;
/// # let mut deltas = Deltas::default();
/// # deltas.push(0, DeltaKind::Text, "Yes");
/// # deltas.push(1, DeltaKind::Text, "No");
/// // With `n: 2`, the pieces of two answers come mixed.
/// let second: Vec<Delta<'_>> = deltas.iter().filter(|delta| delta.choice == 1).collect();
/// assert_eq!((second[0].kind, second[0].text), (DeltaKind::Text, "No"));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delta<'a> {
    /// Which of the request's answers it belongs to.
    pub choice: u32,
    /// What the text is.
    pub kind: DeltaKind,
    /// The decoded text.
    pub text: &'a str,
}

/// What the text of a [`Delta`] is.
///
/// ```
/// # use warmlane_types::*;
/// # let mut deltas = Deltas::default();
/// # deltas.push(0, DeltaKind::Text, "Hello");
/// # deltas.push(0, DeltaKind::Finish, "stop");
/// let finish = deltas.iter().find(|delta| delta.kind == DeltaKind::Finish);
/// assert_eq!(finish.map(|delta| delta.text), Some("stop"));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeltaKind {
    /// More of the visible answer.
    Text,
    /// More of the model's reasoning.
    Reasoning,
    /// More of the name of the tool call with this number.
    ToolName(u32),
    /// More of the JSON arguments of the tool call with this number.
    ToolArguments(u32),
    /// The engine's reason for ending the choice, such as `stop` or `length`. Nothing follows it.
    Finish,
}

/// The deltas that one chunk of a response completed.
///
/// Its buffers are reused from chunk to chunk, so that reading a stream does not allocate.
///
/// ```
/// # use warmlane_types::*;
/// fn visible_text(deltas: &Deltas) -> String {
///     deltas.iter().filter(|delta| delta.kind == DeltaKind::Text).map(|it| it.text).collect()
/// }
/// # let mut deltas = Deltas::default();
/// # assert!(deltas.is_empty());
/// # deltas.push(0, DeltaKind::Reasoning, "Hmm.");
/// # deltas.push(0, DeltaKind::Text, "Hello");
///
/// // A chunk in which the model thought "Hmm." and said "Hello".
/// assert_eq!(visible_text(&deltas), "Hello");
/// ```
#[derive(Clone, Debug, Default)]
pub struct Deltas {
    text: String,
    entries: Vec<(u32, DeltaKind, Range<usize>)>,
}

impl Deltas {
    pub(crate) const EMPTY: Self = Self { text: String::new(), entries: Vec::new() };

    /// Adds a delta.
    #[doc(hidden)]
    pub fn push(&mut self, choice: u32, kind: DeltaKind, text: &str) {
        let start = self.text.len();
        self.text.push_str(text);
        self.entries.push((choice, kind, start..self.text.len()));
    }

    /// The deltas, in the order that they were generated.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Delta<'_>> {
        self.entries.iter().map(|(choice, kind, range)| Delta {
            choice: *choice,
            kind: *kind,
            text: &self.text[range.clone()],
        })
    }

    /// Whether there are no deltas.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Forgets the deltas and keeps the buffers.
    #[doc(hidden)]
    pub fn clear(&mut self) {
        self.text.clear();
        self.entries.clear();
    }
}
