/// How deeply arrays and objects may nest.
pub(super) const MAX_DEPTH: u32 = 256;

pub(crate) type Result<T> = std::result::Result<T, JsonError>;

/// Why a body is not JSON. It never quotes the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem} at byte {offset}")]
pub struct JsonError {
    pub(super) problem: Problem,
    pub(super) offset: usize,
}

impl JsonError {
    /// Whether parsing stopped at the nesting limit, so that the JSON may be valid.
    pub(crate) fn is_too_deep(self) -> bool {
        self.problem == Problem::Depth
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Problem {
    #[error("unexpected end")]
    End,
    #[error("expected a value")]
    Value,
    #[error("expected a quoted key")]
    Key,
    #[error("expected a colon")]
    Colon,
    #[error("expected a comma or a closing bracket")]
    Comma,
    #[error("unescaped control character in a string")]
    Control,
    #[error("invalid escape in a string")]
    Escape,
    #[error("text after the value")]
    Trailing,
    #[error("nesting deeper than the limit of {MAX_DEPTH}")]
    Depth,
}
