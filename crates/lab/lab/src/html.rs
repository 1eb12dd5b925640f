//! What the reports share. Each is one page that needs no script and no other file.

use crate::plot::color;
use crate::table::Table;

const STYLE: &str = include_str!("html.css");

/// A page with this `title`, which is text, and this `body`, which is markup.
pub(crate) fn page(title: &str, body: &str) -> String {
    let title = escape(title);
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{STYLE}</style>
<h1>{title}</h1>
{body}</html>
"#
    )
}

pub(crate) fn table(Table { rows }: &Table) -> String {
    let body: Vec<_> =
        rows[1..].iter().map(|row| format!("<tr>{}</tr>", cells("td", row))).collect();
    format!(
        r#"<div class="scrolls"><table><thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>"#,
        cells("th", &rows[0]),
        body.concat()
    )
}

pub(crate) fn cells(tag: &str, cells: &[String]) -> String {
    cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", escape(cell))).collect::<Vec<_>>().concat()
}

pub(crate) fn paragraphs(texts: impl IntoIterator<Item = String>) -> String {
    texts.into_iter().map(|text| format!("<p>{}</p>", escape(&text))).collect::<Vec<_>>().concat()
}

/// The `name` of a series, after a piece of its line.
pub(crate) fn label(series: usize, name: &str) -> String {
    let line = format!(r#"<path class="line" stroke="{}" d="M0 5h32"/>"#, color(series));
    format!(
        r#"<svg class="key" viewBox="0 0 32 10" aria-hidden="true">{line}</svg>{}"#,
        escape(name)
    )
}

pub(crate) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
