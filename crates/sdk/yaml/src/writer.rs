//! Changes values, and turns them back into text.

use std::iter;

use crate::error::Error;
use crate::node::{Entry, Meaning, Node, Value, best_match};

const INDENT: &str = "  ";
/// YAML looks no further than 1,024 characters for the colon of a key that has no `?` before it.
const MAX_IMPLICIT_KEY_BYTES: usize = 1000;

impl Node {
    /// The value of `key`, found as by [`Node::get`], or added as null if the map lacks it. Null becomes
    /// a map, and any other value has no keys.
    ///
    /// Positions and paths stay those of the parsed text, and an added value gets the map's.
    pub fn entry(&mut self, key: &str) -> Option<&mut Self> {
        if self.is_null() {
            self.value = Value::Map(Vec::new());
        }
        let null = self.with_value(Value::Null);
        let Value::Map(entries) = &mut self.value else { return None };
        let name = best_match(key, entries, Entry::name).map_or(key, Entry::name);
        let index = entries.iter().position(|entry| entry.name() == name).unwrap_or_else(|| {
            let key = null.with_value(Value::Scalar(key.into(), Meaning::Text));
            entries.push(Entry { key, value: null });
            entries.len() - 1
        });
        Some(&mut entries[index].value)
    }

    /// Removes the value of `key`, found as by [`Node::get`].
    pub fn remove(&mut self, key: &str) -> Option<Self> {
        let Value::Map(entries) = &mut self.value else { return None };
        let name = best_match(key, entries, Entry::name)?.name();
        let index = entries.iter().position(|entry| entry.name() == name)?;
        Some(entries.remove(index).value)
    }

    fn with_value(&self, value: Value) -> Self {
        Self { value, position: self.position, path: self.path.clone() }
    }

    /// Makes this the scalar `text`, which reads as a quoted one does. It keeps its position.
    pub fn set_text(&mut self, text: &str) {
        self.value = Value::Scalar(text.into(), Meaning::Text);
    }

    /// Moves the entries whose keys are `wanted` to a new map, which has this one's position.
    #[must_use]
    pub fn split_off(&mut self, wanted: impl Fn(&str) -> bool) -> Self {
        let taken = match &mut self.value {
            Value::Map(entries) => entries.extract_if(.., |entry| wanted(entry.name())).collect(),
            _ => Vec::new(),
        };
        self.with_value(Value::Map(taken))
    }

    /// Adds `more` to the end of a list. Null becomes a list, and any other value stays as it is.
    pub fn append(&mut self, more: Vec<Self>) {
        match &mut self.value {
            Value::Null => self.value = Value::List(more),
            Value::List(items) => items.extend(more),
            _ => {}
        }
    }

    /// Removes the value inside this one that `error` is about, and returns whether there was one.
    pub fn remove_faulty(&mut self, error: &Error) -> bool {
        let leads_there = |node: &Self| {
            let path = node.path.to_string();
            let rest = error.path().strip_prefix(&path)?;
            (rest.is_empty() || rest.starts_with(['.', '['])).then_some(rest.is_empty())
        };
        let children: Vec<&mut Self> = match &mut self.value {
            Value::List(items) => items.iter_mut().collect(),
            Value::Map(entries) => entries.iter_mut().map(|entry| &mut entry.value).collect(),
            _ => return false,
        };
        let Some(index) = children.iter().position(|child| leads_there(child) == Some(true)) else {
            let mut ancestors = children.into_iter().filter(|child| leads_there(child).is_some());
            return ancestors.any(|child| child.remove_faulty(error));
        };
        match &mut self.value {
            Value::List(items) => drop(items.remove(index)),
            Value::Map(entries) => drop(entries.remove(index)),
            _ => {}
        }
        true
    }

    /// The items of a list, to change. Any other value has none.
    pub fn items_mut(&mut self) -> &mut [Self] {
        match &mut self.value {
            Value::List(items) => items,
            _ => &mut [],
        }
    }

    /// The value as YAML in block style. Keys keep their order and numbers their spelling; comments are
    /// gone and aliases are written out.
    ///
    /// ```
    /// let mut document = warmlane_yaml::parse(b"{pods: [{version: 1.10}]}")?;
    /// *document.entry("port").unwrap() = warmlane_yaml::parse(b"8000")?;
    /// assert_eq!(document.to_yaml(), "pods:\n  - version: 1.10\nport: 8000\n");
    /// # Ok::<(), warmlane_yaml::Error>(())
    /// ```
    pub fn to_yaml(&self) -> String {
        lines(self).join("\n") + "\n"
    }
}

fn lines(node: &Node) -> Vec<String> {
    match &node.value {
        Value::Null => vec!["null".to_owned()],
        Value::Scalar(text, Meaning::Text) if !is_plain(text) => vec![quoted(text)],
        Value::Scalar(text, _) => vec![text.to_string()],
        Value::List(items) if items.is_empty() => vec!["[]".to_owned()],
        Value::Map(entries) if entries.is_empty() => vec!["{}".to_owned()],
        Value::List(items) => items.iter().flat_map(|item| indented("- ", item)).collect(),
        Value::Map(entries) => entries.iter().flat_map(entry_lines).collect(),
    }
}

fn entry_lines(Entry { key, value }: &Entry) -> Vec<String> {
    let key = lines(key).concat();
    if key.len() > MAX_IMPLICIT_KEY_BYTES {
        return iter::once(format!("? {key}")).chain(indented(": ", value)).collect();
    }
    if value.items().is_empty() && value.values().next().is_none() {
        return vec![format!("{key}: {}", lines(value).concat())];
    }
    iter::once(format!("{key}:")).chain(indented(INDENT, value)).collect()
}

fn indented(first: &'static str, node: &Node) -> impl Iterator<Item = String> {
    let margins = iter::once(first).chain(iter::repeat(INDENT));
    margins.zip(lines(node)).map(|(margin, line)| format!("{margin}{line}"))
}

/// Whether `text` is text without quotes too, in YAML 1.1 as well as 1.2.
fn is_plain(text: &str) -> bool {
    const OTHER_MEANINGS: [&str; 9] = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"];
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|next| next.is_ascii_alphanumeric() || "-_./".contains(next))
        && !OTHER_MEANINGS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

fn quoted(text: &str) -> String {
    let escape = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        '\n' => "\\n".to_owned(),
        ' '..='~' => character.to_string(),
        _ if character.is_alphanumeric() => character.to_string(),
        _ => format!("\\U{:08X}", u32::from(character)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::parse;

    #[test]
    fn writes_every_shape() {
        let text =
            b"{a: &x {b: [1e3, '2', 'no', [c, d]], e: {}}, f: [], g: ~, h: {<<: *x, b: true}}";
        let expected = "a:\n  b:\n    - 1e3\n    - \"2\"\n    - \"no\"\n    - - c\n      - d\n  e: {}\n\
                        f: []\ng: null\nh:\n  b: true\n  e: {}\n";
        assert_eq!(parse(text).unwrap().to_yaml(), expected);
    }

    #[test]
    fn a_long_key_reads_back() {
        // Each tab is written as ten characters.
        for key in ["k".repeat(2000), format!("\"{}\"", "\\t".repeat(200))] {
            let document = parse(format!("- ? {key}\n  : {{a: [1], b: 2}}\n  c: 3").as_bytes());
            let written = document.unwrap().to_yaml();
            assert!(written.ends_with("\n  : a:\n      - 1\n    b: 2\n  c: 3\n"), "{written}");
            assert_eq!(parse(written.as_bytes()).unwrap().to_yaml(), written);
        }
    }

    #[test]
    fn an_entry_is_found_in_any_case_or_added() {
        let mut document = parse(b"[{Weight: 1, parameters: }]").unwrap();
        let item = &mut document.items_mut()[0];
        assert!(item.entry("weight").unwrap().entry("of a number").is_none());
        *item.entry("weight").unwrap() = parse(b"2").unwrap();
        *item.entry("parameters").unwrap().entry("size").unwrap() = parse(b"3").unwrap();
        assert_eq!(document.to_yaml(), "- Weight: 2\n  parameters:\n    size: 3\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_reads_back(text in "(?s).{0,12}|[a-z0-9._-]{1,4}") {
            let node = Node { value: Value::Scalar(text.as_str().into(), Meaning::Text), ..Node::default() };
            let read = parse(node.to_yaml().as_bytes()).unwrap();
            prop_assert!(matches!(&read.value, Value::Scalar(same, Meaning::Text) if **same == text));
        }
    }
}
