//! Columns of text that is safe to show in a terminal.

use unicode_width::UnicodeWidthStr;

/// Aligns `rows`. The columns for which `is_figure` holds go to the right.
pub(super) fn align(rows: &[Vec<String>], is_figure: impl Fn(usize) -> bool) -> String {
    let rows: Vec<Vec<String>> =
        rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let width =
        |column| rows.iter().filter_map(|row| row.get(column)).map(|it: &String| it.width()).max();
    let widths: Vec<usize> = (0..columns).filter_map(width).collect();
    let pad = |(column, cell): (usize, &String)| {
        let padding = " ".repeat(widths[column] - cell.width());
        if is_figure(column) { format!("{padding}{cell}  ") } else { format!("{cell}{padding}  ") }
    };
    let line = |row: &Vec<String>| row.iter().enumerate().map(pad).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}

/// `text` with an escape for each character that a terminal would obey or hide.
pub(super) fn printable(text: &str) -> String {
    let mut printable = String::new();
    for character in text.chars() {
        match character {
            ' '..='~' => printable.push(character),
            _ => printable.extend(character.escape_debug()),
        }
    }
    printable
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_and_control_characters_keep_the_columns() {
        let rows = [["模型", "1"], ["\u{1b}[m\n", "10"], ["\u{202e}\"é", "100"]];
        assert_eq!(
            align(&rows.map(|row| row.map(str::to_owned).to_vec()), |column| column == 1),
            "模型          1\n\\u{1b}[m\\n   10\n\\u{202e}\"é  100\n"
        );
    }
}
