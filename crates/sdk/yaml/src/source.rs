//! The text of a file, and positions in it.

/// A place in a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The line, from 1.
    pub line: usize,
    /// The column in characters, from 1.
    pub column: usize,
}

impl Default for Position {
    fn default() -> Self {
        Self { line: 1, column: 1 }
    }
}

impl Position {
    /// The position of what follows `text`.
    pub(crate) fn after(text: &str) -> Self {
        let last_line = text.rsplit('\n').next().unwrap_or_default();
        Self { line: text.matches('\n').count() + 1, column: last_line.chars().count() + 1 }
    }
}

/// A text in which each character has an index.
pub(crate) struct Source {
    pub(crate) characters: Vec<char>,
    line_starts: Vec<usize>,
    /// `serde_yaml` ends a line at three more characters than editors do.
    parser_line_starts: Vec<usize>,
}

impl Source {
    pub(crate) fn new(text: &str) -> Self {
        let starts = |breaks: &str| {
            let ends = (1..).zip(text.chars()).filter(|&(_, it)| breaks.contains(it));
            [0].into_iter().chain(ends.map(|(next, _)| next)).collect()
        };
        Self {
            characters: text.chars().collect(),
            line_starts: starts("\n"),
            parser_line_starts: starts("\n\u{85}\u{2028}\u{2029}"),
        }
    }

    /// The index of a position that `serde_yaml` gave.
    pub(crate) fn index(&self, Position { line, column }: Position) -> usize {
        let start = self.parser_line_starts.get(line - 1);
        start.map_or(self.characters.len(), |start| start + column - 1)
    }

    pub(crate) fn position(&self, index: usize) -> Position {
        let line = self.line_starts.partition_point(|&start| start <= index);
        Position { line, column: index - self.line_starts[line - 1] + 1 }
    }

    /// The character at `index`, or a line break outside the text.
    pub(crate) fn at(&self, index: usize) -> char {
        self.characters.get(index).copied().unwrap_or('\n')
    }

    /// The first index from `start` on whose character is not to be skipped, or else the end.
    pub(crate) fn skip(&self, start: usize, is_skipped: impl Fn(char) -> bool) -> usize {
        let end = self.characters.len().max(start);
        (start..end).find(|&index| !is_skipped(self.at(index))).unwrap_or(end)
    }
}
