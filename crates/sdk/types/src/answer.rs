use std::collections::BTreeMap;

use crate::{Delta, DeltaKind};

/// A generated answer, assembled from its deltas.
///
/// ```
/// # use warmlane_types::*;
/// let mut answer = Answer::default();
/// # let mut deltas = Deltas::default();
/// # deltas.push(0, DeltaKind::Text, "Hel");
/// # deltas.push(0, DeltaKind::Text, "lo");
/// // The deltas of a chunk that said "Hel" and "lo".
/// deltas.iter().for_each(|delta| answer.push(delta));
///
/// assert_eq!(answer.text(), "Hello");
/// assert_eq!(answer.choices().len(), 1);
/// assert!(!answer.is_truncated());
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    choices: BTreeMap<u32, Choice>,
    bytes: usize,
}

/// One of the answers to a request.
///
/// ```
/// # use warmlane_types::*;
/// fn ran_out_of_tokens(choice: &Choice) -> bool {
///     choice.finish_reason.as_deref() == Some("length")
/// }
///
/// let mut choice = Choice::default();
/// assert!(!ran_out_of_tokens(&choice));
/// choice.finish_reason = Some("length".into());
/// assert!(ran_out_of_tokens(&choice));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Choice {
    /// The visible answer.
    pub text: String,
    /// The model's reasoning.
    pub reasoning: String,
    /// The tools that it calls, by their number in the stream.
    pub tool_calls: BTreeMap<u32, ToolCall>,
    /// Why it ended, or `None` if it was cut off.
    pub finish_reason: Option<String>,
}

/// A call of a tool by the model.
///
/// ```
/// # use warmlane_types::*;
/// # let (mut answer, mut deltas) = (Answer::default(), Deltas::default());
/// # deltas.push(0, DeltaKind::ToolName(0), "weather");
/// # deltas.push(0, DeltaKind::ToolArguments(0), r#"{"city":"Oslo"}"#);
/// # deltas.iter().for_each(|delta| answer.push(delta));
/// let calls: Vec<&ToolCall> = answer.choices().flat_map(|it| it.tool_calls.values()).collect();
/// assert_eq!(calls[0].name, "weather");
/// assert_eq!(calls[0].arguments, r#"{"city":"Oslo"}"#);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// The tool's name.
    pub name: String,
    /// Its arguments, as the JSON text that the model wrote.
    pub arguments: String,
}

impl Answer {
    /// The most text that an answer keeps. Deltas beyond it are dropped.
    pub const MAX_BYTES: usize = 16 << 20;

    /// Adds the next delta.
    #[doc(hidden)]
    pub fn push(&mut self, delta: Delta<'_>) {
        self.bytes = self.bytes.saturating_add(delta.text.len());
        if self.is_truncated() {
            return;
        }
        let choice = self.choices.entry(delta.choice).or_default();
        let text = match delta.kind {
            DeltaKind::Text => &mut choice.text,
            DeltaKind::Reasoning => &mut choice.reasoning,
            DeltaKind::ToolName(call) => &mut choice.tool_calls.entry(call).or_default().name,
            DeltaKind::ToolArguments(call) => {
                &mut choice.tool_calls.entry(call).or_default().arguments
            }
            DeltaKind::Finish => choice.finish_reason.insert(String::new()),
        };
        text.push_str(delta.text);
    }

    /// The choices, in the order of their index.
    pub fn choices(&self) -> impl ExactSizeIterator<Item = &Choice> {
        self.choices.values()
    }

    /// The visible text of the first choice.
    pub fn text(&self) -> &str {
        self.choices().next().map_or("", |choice| &choice.text)
    }

    /// The bytes of text that it holds in memory.
    #[doc(hidden)]
    pub fn held_bytes(&self) -> usize {
        if self.choices.is_empty() { 0 } else { self.bytes.min(Self::MAX_BYTES) }
    }

    /// Frees the text and ignores later deltas. The answer then counts as truncated.
    #[doc(hidden)]
    pub fn give_up(&mut self) {
        *self = Self { choices: BTreeMap::new(), bytes: usize::MAX };
    }

    /// Whether text is missing: the answer outgrew [`Answer::MAX_BYTES`], or memory ran short.
    pub fn is_truncated(&self) -> bool {
        self.bytes > Self::MAX_BYTES
    }
}
