//! One line of a Prometheus page, in either of its text formats.

use std::borrow::Cow;
use std::iter;

use memchr::{memchr, memchr2};

/// The labels and the value of one series.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample<'a> {
    /// The text between the braces.
    labels: &'a [u8],
    pub(crate) value: f64,
}

impl<'a> Sample<'a> {
    /// Reads what follows a metric's name on its line. A timestamp or an exemplar is ignored.
    ///
    /// It is `None` if the line is malformed, or belongs to a metric with a longer name.
    pub(crate) fn parse(after_name: &'a [u8]) -> Option<Self> {
        let (labels, rest) = match after_name.trim_ascii_start().strip_prefix(b"{") {
            Some(inside) => {
                let mut rest = inside;
                while take_label(&mut rest).is_some() {}
                (&inside[..inside.len() - rest.len()], rest.trim_ascii_start().strip_prefix(b"}")?)
            }
            None if after_name.first()?.is_ascii_whitespace() => (&[][..], after_name),
            None => return None,
        };
        let value = rest.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
        Some(Self { labels, value: str::from_utf8(value).ok()?.parse().ok()? })
    }

    /// The value of a label. It is borrowed unless it has an escape or is not UTF-8.
    pub(crate) fn label(self, name: &str) -> Option<Cow<'a, str>> {
        let mut rest = self.labels;
        iter::from_fn(|| take_label(&mut rest))
            .find(|(found, _)| *found == name.as_bytes())
            .map(|(_, value)| unescape(value))
    }
}

/// Takes `name="value",` from the start of `text`. The value keeps its escapes.
fn take_label<'a>(text: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let start = text.trim_ascii_start();
    if start.starts_with(b"}") {
        return None;
    }
    let equals = memchr(b'=', start)?;
    let (value, rest) = split_quoted(start[equals + 1..].trim_ascii_start())?;
    let rest = rest.trim_ascii_start();
    *text = rest.strip_prefix(b",").unwrap_or(rest);
    Some((start[..equals].trim_ascii_end(), value))
}

/// Splits `"value"rest` into the value, with its escapes, and the rest.
pub(crate) fn split_quoted(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = text.strip_prefix(b"\"")?;
    let mut end = 0;
    loop {
        end += memchr2(b'"', b'\\', text.get(end..)?)?;
        if text[end] == b'"' {
            return Some((&text[..end], &text[end + 1..]));
        }
        end += 2;
    }
}

/// The text that a quoted value stands for.
pub(crate) fn unescape(value: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(value);
    if !text.contains('\\') {
        return text;
    }
    let mut characters = text.chars();
    let unescaped = iter::from_fn(|| match characters.next()? {
        '\\' => characters.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped }),
        plain => Some(plain),
    });
    Cow::Owned(unescaped.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(after_name: &str) -> Option<f64> {
        Sample::parse(after_name.as_bytes()).map(|sample| sample.value)
    }

    #[test]
    fn finds_the_value_among_what_may_surround_it() {
        for text in [
            " 1.5",
            "\t15e-1\r",
            " +1.5 1700000000000",
            "{} 1.5",
            r#"{a="b"}1.5"#,
            r#" { a = "b" , c="d", } 1.5"#,
            r#"{a="} 2"} 1.5"#,
            r#"{a="b"} 1.5 1700000000.1 # {trace_id="7"} 2"#,
        ] {
            assert_eq!(value(text), Some(1.5), "{text}");
        }
        assert_eq!(value(" +Inf"), Some(f64::INFINITY));
        assert!(value(" NaN").unwrap().is_nan());
    }

    #[test]
    fn skips_what_is_not_a_sample_of_this_name() {
        for text in ["", " ", "2", "2 1", "_total 1", " 1x", "{a=b} 1", r#"{a="b" 1"#, r#"{a="\"#] {
            assert_eq!(value(text), None, "{text}");
        }
    }

    #[test]
    fn reads_labels_through_escapes() {
        let sample =
            Sample::parse(br#"{a="x,size=\"1\"}\n\\",block_size="2",size="3"} 1"#).unwrap();
        assert_eq!(sample.label("a").unwrap(), "x,size=\"1\"}\n\\");
        assert!(matches!(sample.label("size"), Some(Cow::Borrowed("3"))));
        assert_eq!(sample.label("block"), None);
    }
}
