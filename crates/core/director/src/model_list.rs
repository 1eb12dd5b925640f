//! `GET /v1/models`, for the whole fleet.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use warmlane_metrics::clip;
use warmlane_plugin::runtime::Policies;
use warmlane_types::{ErrorCode, Outcome, Rejection};

use crate::local_reply::LocalReply;
use crate::request::Inner;

/// Anthropic's API gives the epoch where it knows no date.
const UNKNOWN_DATE: &str = "1970-01-01T00:00:00Z";

impl Inner {
    /// The answer to a request for the models, or for one of them. If no endpoint has given its list, one is left
    /// to answer, and to check the client's key.
    pub(crate) fn list_models(&mut self) -> Result<Option<LocalReply>, Rejection> {
        let is_get = self.request.headers.get(":method") == Some("GET");
        let path = warmlane_parser::bare_path(&self.request.path);
        let Some((_, rest)) = path.split_once("/v1/models").filter(|_| is_get) else {
            return Ok(None);
        };
        if !self.context.shared.table.load().has_list && self.grant.is_none() {
            return Ok(None);
        }
        let mut cards = self.cards();
        let body = match rest.strip_prefix('/') {
            Some(name) => {
                let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
                let message = format!("the model `{}` does not exist", clip(&name));
                cards.remove(&*name).ok_or_else(|| Rejection::new(ErrorCode::NotFound, message))?
            }
            None if rest.is_empty() => json!({
                "object": "list",
                "has_more": false,
                "first_id": cards.keys().next(),
                "last_id": cards.keys().next_back(),
                "data": cards.values().collect::<Vec<_>>(),
            }),
            None => return Ok(None),
        };
        let mut reply = LocalReply::new(200, body.to_string().into_bytes());
        self.announce_id(&mut reply.headers);
        self.outcome = Some(Outcome::Completed);
        Ok(Some(reply))
    }

    /// What the client may use: the names that are served, and those that are rewritten to one.
    fn cards(&self) -> BTreeMap<String, Value> {
        let (shared, profile) = (&self.context.shared, &self.context.pipeline.policies);
        let (table, cluster) = (shared.table.load(), shared.policies.load());
        let card_of = |name: &str| table.names.get(name)?.card.as_deref();
        let served =
            table.names.iter().filter_map(|(name, it)| Some((&**name, it.card.as_deref()?)));
        let rules = cluster.values().chain([profile]).flat_map(Policies::rewritings);
        let aliases = rules.filter_map(|(alias, it)| {
            Some((alias?, it.rule.targets().find_map(|(target, _)| card_of(target))?))
        });
        let usable = aliases.chain(served).filter(|(name, _)| self.may_use(name));
        usable.map(|(name, card)| (name.to_owned(), entry(name, card))).collect()
    }
}

/// An endpoint's `card` under this `name`, with the fields of both OpenAI's API and Anthropic's.
fn entry(name: &str, card: &Map<String, Value>) -> Value {
    let mut entry = card.clone();
    entry.insert("id".to_owned(), name.into());
    for (field, default) in [
        ("object", json!("model")),
        ("created", json!(0)),
        ("owned_by", json!("warmlane")),
        ("type", json!("model")),
        ("display_name", json!(name)),
        ("created_at", json!(UNKNOWN_DATE)),
    ] {
        entry.entry(field).or_insert(default);
    }
    entry.into()
}
