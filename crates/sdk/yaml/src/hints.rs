//! Common mistakes of pasting that a parser's own message does not point to.

use crate::source::Position;

/// Names a mistake that would explain a syntax error at `position`.
pub(crate) fn hint_near(text: &str, position: Position) -> Option<String> {
    // A parser often takes the mistake for text, and fails only on the next line.
    let suspects =
        (1..).zip(text.lines()).take(position.line).skip(position.line.saturating_sub(2));
    suspects
        .filter_map(|(number, line)| Some(format!("line {number} has {}", mistake_in(line)?)))
        .last()
}

fn mistake_in(line: &str) -> Option<&'static str> {
    let content = line.trim_start();
    if content.starts_with("```") {
        Some("a Markdown fence")
    } else if content.starts_with("//") {
        Some("`//`, but a comment starts with `#`")
    } else if line.contains('\u{A0}') {
        Some("a no-break space")
    } else {
        None
    }
}
