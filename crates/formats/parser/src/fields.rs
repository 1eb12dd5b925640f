//! The top-level fields of a request body, for building a modified copy.

use bytes::Bytes;

use crate::json::Reader;

/// Far more than any API has.
const MAX_FIELDS: usize = 256;

/// The fields of a JSON object in their order, each value as the text that it came in.
///
/// As in the engines, a field that is null is not set, and the last of two with one name counts.
#[derive(Clone)]
pub struct Fields<'a>(Vec<(String, &'a [u8])>);

impl<'a> Fields<'a> {
    /// Parses `body`. It is `None` if that is not JSON or has over 256 fields.
    pub fn read(body: &'a [u8]) -> Option<Self> {
        let (mut fields, mut count) = (Self(Vec::new()), 0);
        let field = |reader: &mut Reader<'a>, name: &[u8]| {
            let value = reader.raw()?;
            count += 1;
            if count <= MAX_FIELDS {
                let name = String::from_utf8_lossy(name);
                fields.remove(&name);
                fields.0.push((name.into_owned(), value));
            }
            Ok(())
        };
        Reader::document(body, |reader| reader.object(field)).ok()?;
        (count <= MAX_FIELDS).then_some(fields)
    }

    /// The name and the JSON of each that is set.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &'a [u8])> {
        let set = self.0.iter().filter(|(_, value)| *value != b"null");
        set.map(|(name, value)| (name.as_str(), *value))
    }

    /// The JSON of the field `name`, if it is set.
    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        self.iter().find_map(|(it, value)| (it == name).then_some(value))
    }

    /// Gives the field `name` this `json`. A new one comes first.
    pub fn set(&mut self, name: &str, json: &'a [u8]) {
        match self.0.iter_mut().find(|(it, _)| it == name) {
            Some((_, value)) => *value = json,
            None => self.0.insert(0, (name.to_owned(), json)),
        }
    }

    /// Takes out the field `name`.
    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(it, _)| it != name);
    }

    /// The object that has these fields.
    pub fn to_json(&self) -> Bytes {
        let length: usize = self.0.iter().map(|(name, value)| name.len() + value.len() + 4).sum();
        let mut json = Vec::with_capacity(length + 2);
        json.push(b'{');
        for (position, (name, value)) in self.0.iter().enumerate() {
            json.extend((position > 0).then_some(b','));
            json.extend(serde_json::Value::from(name.as_str()).to_string().bytes());
            json.push(b':');
            json.extend_from_slice(value);
        }
        json.push(b'}');
        json.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_fields_that_are_named_change() {
        let body = br#"{"a": 1, "\u0062": null, "c": {"z": NaN, "a": "\ud800"}, "a": 2, "d": 3}"#;
        let mut fields = Fields::read(body).unwrap();
        assert_eq!([fields.get("a"), fields.get("b")], [Some(&b"2"[..]), None]);
        fields.remove("a");
        fields.set("d", b"4");
        fields.set("e", b"5");
        assert_eq!(fields.to_json(), r#"{"e":5,"b":null,"c":{"z": NaN, "a": "\ud800"},"d":4}"#);
    }

    #[test]
    fn broken_json_and_too_many_fields_give_none() {
        let many = format!(r#"{{{}"a":1}}"#, r#""a":1,"#.repeat(MAX_FIELDS));
        assert!(Fields::read(b"{").is_none() && Fields::read(many.as_bytes()).is_none());
    }
}
