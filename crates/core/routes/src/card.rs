//! The entries of an endpoint's `/v1/models`.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

/// vLLM makes these anew for each answer.
const CHANGING_FIELDS: [&str; 2] = ["created", "permission"];

/// One name that an endpoint serves.
#[derive(Clone, Debug)]
pub(crate) struct Card {
    pub(crate) name: String,
    pub(crate) is_adapter: bool,
    /// All that the endpoint says of it.
    pub(crate) fields: Arc<Map<String, Value>>,
}

#[derive(Deserialize)]
struct List {
    data: Vec<Map<String, Value>>,
}

impl Card {
    /// A name that only the endpoint's metrics give.
    pub(crate) fn bare(name: &str, is_adapter: bool) -> Self {
        Self { name: name.to_owned(), is_adapter, fields: Arc::default() }
    }

    /// The cards on a `page`, if that is a list with any.
    pub(crate) fn read_all(page: &[u8]) -> Option<Vec<Self>> {
        let mut cards = Vec::new();
        for fields in serde_json::from_slice::<List>(page).ok()?.data.into_iter().map(Arc::new) {
            // llama.cpp lists a model's other names in its entry.
            let aliases = fields.get("aliases").and_then(Value::as_array).into_iter().flatten();
            let id = fields.get("id");
            let names = id.into_iter().chain(aliases.filter(|&it| Some(it) != id));
            let is_adapter = fields.get("parent").is_some_and(Value::is_string);
            let card =
                |name: &str| Self { name: name.to_owned(), is_adapter, fields: fields.clone() };
            cards.extend(names.filter_map(Value::as_str).filter(|it| !it.is_empty()).map(card));
        }
        (!cards.is_empty()).then_some(cards)
    }

    fn lasting_fields(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.fields.iter().filter(|(name, _)| !CHANGING_FIELDS.contains(&name.as_str()))
    }
}

impl PartialEq for Card {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.lasting_fields().eq(other.lasting_fields())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(entries: &str) -> Option<Vec<Card>> {
        Card::read_all(format!(r#"{{"object":"list","data":[{entries}]}}"#).as_bytes())
    }

    #[test]
    fn names_aliases_and_adapters_are_read() {
        let cards = read(
            r#"{"id":"a","parent":null,"aliases":["a","b"]},{"id":"sql","parent":"a"},{"id":7}"#,
        );
        let names: Vec<_> = cards.unwrap().into_iter().map(|it| (it.name, it.is_adapter)).collect();
        assert_eq!(names, [("a".into(), false), ("b".into(), false), ("sql".into(), true)]);
        assert_eq!((read(""), Card::read_all(b"<html>")), (None, None));
    }

    #[test]
    fn a_new_date_is_no_change_and_a_new_length_is() {
        let card = |created, length| {
            read(&format!(r#"{{"id":"a","created":{created},"max_model_len":{length}}}"#))
        };
        assert_eq!(card(1, 8), card(2, 8));
        assert_ne!(card(1, 8), card(1, 9));
    }
}
