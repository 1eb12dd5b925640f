//! Columns of text that is safe to show in a terminal.

use comfy_table::CellAlignment::{Left, Right};
use comfy_table::Table;
use comfy_table::presets::NOTHING;

/// Aligns `rows`. The columns for which `is_figure` holds go to the right.
pub(super) fn align(rows: &[Vec<String>], is_figure: impl Fn(usize) -> bool) -> String {
    let mut table = Table::new();
    table
        .load_style(NOTHING)
        .add_rows(rows.iter().map(|row| row.iter().map(|cell| printable(cell))));
    for column in table.column_iter_mut() {
        let alignment = if is_figure(column.index) { Right } else { Left };
        column.set_padding((0, 2)).set_cell_alignment(alignment);
    }
    table.lines().map(|line| line.trim_end().to_owned() + "\n").collect()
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
