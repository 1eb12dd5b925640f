//! From each route's endpoints to the director's table.

use std::collections::BTreeMap;
use std::sync::Arc;

use warmlane_director::{Route, RouteTable, Target};
use warmlane_plugin::EndpointKey;

use crate::card::Card;
use crate::catalog::Entry;
use crate::serving::Serving;

/// One route and its endpoints.
pub(crate) struct Group<'a> {
    pub(crate) route: &'a Arc<Route>,
    pub(crate) entries: Vec<&'a Entry>,
    /// The names that it has served last.
    pub(crate) names: &'a [String],
    /// Whether its model has endpoints, or has just had some.
    pub(crate) is_live: bool,
    /// Whether it is where an endpoint would come that has yet to say what it serves.
    pub(crate) expects_news: bool,
}

/// The table for these `groups`, of which the first is the main route's.
pub(crate) fn build(groups: &[Group<'_>], is_mixed: bool) -> RouteTable {
    let has_list = groups.iter().flat_map(|it| &it.entries).any(|it| it.serving.has_list());
    let mut table = RouteTable {
        routes: groups.iter().map(|it| it.route.clone()).collect(),
        has_list: has_list || is_mixed,
        is_mixed,
        ..RouteTable::default()
    };
    // With one model, whether an endpoint is up is left to its health. With several, one that is down may come
    // back with another model.
    let is_up = |it: &Serving| !(it.is_pending() || (is_mixed && it.is_down));
    for group in groups {
        for (name, (card, keys)) in group.by_name(is_up) {
            let served = table.names.entry(name.to_owned()).or_default();
            served.card = served.card.take().or(card.map(|it| it.fields.clone()));
            served.targets.push(group.target(keys, is_mixed));
        }
    }
    for group in groups {
        let named = group.entries.iter().filter(|it| !it.serving.cards().is_empty());
        table
            .base_models
            .extend(named.filter_map(|it| Some((it.endpoint.key(), group.route.model()?))));
        for name in group.names {
            let served = table.names.entry(name.clone()).or_default();
            if served.targets.is_empty() {
                served.targets.push(group.target(Vec::new(), is_mixed));
            }
        }
    }

    let having = |suits: &dyn Fn(&Serving) -> bool| -> Vec<Target> {
        let found = groups.iter().map(|group| (group, group.keys(suits)));
        found
            .filter(|it| !it.1.is_empty())
            .map(|(group, keys)| group.target(keys, is_mixed))
            .collect()
    };
    let none_of = |group: &Group<'_>| group.target(Vec::new(), is_mixed);
    table.no_name = having(&is_up);
    if table.no_name.is_empty() {
        let with_any = groups.iter().find(|it| !it.entries.is_empty());
        let group = with_any.or(groups.iter().find(|it| it.is_live)).or(groups.first());
        table.no_name.extend(group.map(none_of));
    }
    table.other_names = having(&|it| is_up(it) && !it.has_list());
    if table.other_names.is_empty() && is_mixed {
        table.other_names = groups.iter().filter(|it| it.expects_news).map(none_of).collect();
    } else if table.other_names.is_empty() {
        table.other_names.clone_from(&table.no_name);
    }
    table
}

impl<'a> Group<'a> {
    /// Each name that its endpoints have given. With it come its card and its endpoints, if any `is_up`.
    fn by_name(
        &self,
        is_up: impl Fn(&Serving) -> bool,
    ) -> BTreeMap<&'a str, (Option<&'a Card>, Vec<EndpointKey>)> {
        let mut names: BTreeMap<_, (Option<&Card>, Vec<_>)> = BTreeMap::new();
        for Entry { endpoint, serving, .. } in &self.entries {
            for card in serving.cards() {
                let (best, keys) = names.entry(card.name.as_str()).or_default();
                if is_up(serving) && serving.has_list() {
                    keys.push(endpoint.key());
                    *best = Some(card);
                } else if is_up(serving) {
                    best.get_or_insert(card);
                }
            }
        }
        // An endpoint that only its metrics show to have this base model may have any of its adapters.
        let unlisted = self.keys(&|it| is_up(it) && !it.has_list() && !it.cards().is_empty());
        for (_, keys) in names.values_mut() {
            keys.dedup();
            keys.extend(&unlisted);
        }
        names
    }

    fn keys(&self, suits: &dyn Fn(&Serving) -> bool) -> Vec<EndpointKey> {
        self.entries.iter().filter(|it| suits(&it.serving)).map(|it| it.endpoint.key()).collect()
    }

    /// In a fleet of one model, an endpoint that has yet to answer is better than none.
    fn target(&self, keys: Vec<EndpointKey>, is_mixed: bool) -> Target {
        if keys.len() == self.entries.len() || (keys.is_empty() && !is_mixed) {
            Target::all(self.route)
        } else {
            Target::only(self.route, keys)
        }
    }
}
