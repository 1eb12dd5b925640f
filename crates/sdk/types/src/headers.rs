use std::fmt;
use std::ops::Range;

/// The headers of a request or a response, in order, with lower-case names.
///
/// They are copied into one buffer, so that a request in flight pins none of the transport's.
///
/// ```
/// # use warmlane_types::*;
/// let mut headers = Headers::from_iter([("X-Tenant", "blue")]);
/// headers.append("x-tenant", "green");
///
/// assert_eq!(headers.get("X-TENANT"), Some("green"));
/// assert_eq!(headers.iter().next(), Some(("x-tenant", "blue")));
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers {
    text: String,
    fields: Vec<Field>,
}

#[derive(Clone, PartialEq, Eq)]
struct Field {
    name: Range<usize>,
    value: Range<usize>,
}

impl Headers {
    pub(crate) const EMPTY: Self = Self { text: String::new(), fields: Vec::new() };

    /// Copies `fields`. Invalid UTF-8 becomes U+FFFD in the copy; the original is what is
    /// forwarded.
    #[doc(hidden)]
    pub fn from_fields<'a>(fields: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone) -> Self {
        let (count, bytes) = fields.clone().fold((0, 0), |(count, bytes), (name, value)| {
            (count + 1, bytes + name.len() + value.len())
        });
        let mut headers =
            Self { text: String::with_capacity(bytes), fields: Vec::with_capacity(count) };
        for (name, value) in fields {
            headers.append(&String::from_utf8_lossy(name), &String::from_utf8_lossy(value));
        }
        headers
    }

    /// Adds a field after any others of that name.
    pub fn append(&mut self, name: &str, value: &str) {
        let name = self.store(name);
        self.text[name.clone()].make_ascii_lowercase();
        let value = self.store(value);
        self.fields.push(Field { name, value });
    }

    /// The last value of `name`, in any case.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter()
            .rev()
            .find(|(field, _)| field.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }

    /// Whether they ask to turn the connection into a WebSocket.
    pub fn asks_for_websocket(&self) -> bool {
        self.iter()
            .any(|(name, value)| name == "upgrade" && value.eq_ignore_ascii_case("websocket"))
    }

    /// Every name and value, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.fields
            .iter()
            .map(|field| (&self.text[field.name.clone()], &self.text[field.value.clone()]))
    }

    fn store(&mut self, text: &str) -> Range<usize> {
        let start = self.text.len();
        self.text.push_str(text);
        start..self.text.len()
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Headers {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(fields: I) -> Self {
        let mut headers = Self::default();
        for (name, value) in fields {
            headers.append(name, value);
        }
        headers
    }
}

/// Shows names only: values hold credentials.
impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(|(name, _)| name)).finish()
    }
}

/// Changes to make to headers on their way through. The last edit of a name wins.
///
/// ```
/// # use warmlane_types::*;
/// let mut edits = HeaderEdits::default();
/// edits.set("X-Zone", "west");
/// edits.remove("x-debug");
/// assert_eq!(Vec::from_iter(edits.iter()), [("x-zone", Some("west")), ("x-debug", None)]);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HeaderEdits {
    edits: Vec<(String, Option<String>)>,
}

impl HeaderEdits {
    /// Whether `name` is a valid header name. Edits of invalid ones are dropped, so check early.
    pub fn is_valid_name(name: &str) -> bool {
        let is_allowed =
            |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
        !name.is_empty() && name.bytes().all(is_allowed)
    }

    /// Replaces every value of `name` with `value`.
    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.edit(name, Some(value.into()));
    }

    /// Removes every value of `name`.
    pub fn remove(&mut self, name: &str) {
        self.edit(name, None);
    }

    /// Each edited name in lower case, with its new value or `None` if it is removed.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.edits.iter().map(|(name, value)| (name.as_str(), value.as_deref()))
    }

    fn edit(&mut self, name: &str, value: Option<String>) {
        self.edits.retain(|(edited, _)| !edited.eq_ignore_ascii_case(name));
        self.edits.push((name.to_ascii_lowercase(), value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_ignore_case_and_the_last_value_wins() {
        let headers = Headers::from_iter([("X-Tenant", "A"), ("x-tenant", "B")]);
        assert_eq!(headers.get("X-TENANT"), Some("B"));
        assert_eq!(headers.iter().collect::<Vec<_>>(), [("x-tenant", "A"), ("x-tenant", "B")]);
    }

    #[test]
    fn a_value_that_is_not_utf8_is_readable() {
        let headers = Headers::from_fields([(&b"name"[..], &b"caf\xe9"[..])].into_iter());
        assert_eq!(headers.get("name"), Some("caf\u{fffd}"));
    }

    #[test]
    fn a_name_is_one_token() {
        let are_valid = ["X-Served_by", "", "a b", "a:", "é"].map(HeaderEdits::is_valid_name);
        assert_eq!(are_valid, [true, false, false, false, false]);
    }

    #[test]
    fn debug_output_hides_values() {
        let headers = Headers::from_iter([("authorization", "Bearer secret")]);
        assert_eq!(format!("{headers:?}"), r#"["authorization"]"#);
    }

    #[test]
    fn the_last_edit_of_a_name_wins() {
        let mut edits = HeaderEdits::default();
        edits.remove("A");
        edits.set("b", "1");
        edits.set("a", "2");
        edits.remove("B");
        assert_eq!(edits.iter().collect::<Vec<_>>(), [("a", Some("2")), ("b", None)]);
    }
}
