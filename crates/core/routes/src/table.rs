//! From each route's endpoints to the director's table.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use warmlane_director::{Route, RouteTable, Target};
use warmlane_plugin::EndpointKey;

use crate::card::Card;
use crate::catalog::Entry;
use crate::serving::{Reason, Serving};

/// One route and its endpoints.
pub(crate) struct Group<'a> {
    pub(crate) route: &'a Arc<Route>,
    pub(crate) entries: Vec<&'a Entry>,
    /// The names that it has served last.
    pub(crate) names: Vec<&'a String>,
    pub(crate) last_served: Option<Instant>,
    /// Whether it is where an endpoint would come that has yet to say what it serves.
    pub(crate) expects_news: bool,
}

/// The table for a fleet of one model. Any name goes to any endpoint that has answered, and whether that is up
/// is left to its health.
pub(crate) fn of_one_model(groups: &[Group<'_>]) -> RouteTable {
    // An endpoint that has yet to answer is better than none.
    let target = |group: &Group<'_>, keys: Vec<EndpointKey>| match keys.len() {
        count if count == 0 || count == group.entries.len() => Target::all(group.route),
        _ => Target::only(group.route, keys),
    };
    let any = |suit: fn(&Serving) -> bool| groups.iter().any(|it| !it.keys(suit).is_empty());
    let (has_list, has_model) = (any(Serving::has_list), any(|it| !it.cards().is_empty()));
    // Where the others give their lists, one that does not may well be there for another model. If it wants a
    // key that they do not, it surely is.
    let silence = |it: &Serving| it.silence().filter(|_| has_list);
    let is_alike = |it: &Serving| silence(it) != Some(Reason::NeedsKey);
    let table = of_names(groups, |it| !(has_model && it.is_pending()), is_alike, target);
    let mut other_names = targets(groups, |it| silence(it).is_some(), target);
    if other_names.is_empty() {
        other_names.clone_from(&table.no_name);
    }
    RouteTable { other_names, has_list, ..table }
}

/// The table for a mixed fleet. An endpoint that is down gets nothing, since it may come back with another model.
pub(crate) fn of_several_models(groups: &[Group<'_>]) -> RouteTable {
    let target = |group: &Group<'_>, keys| Target::only(group.route, keys);
    let is_up = |it: &Serving| !it.is_pending() && !it.is_down;
    let mut other_names = targets(groups, |it| is_up(it) && !it.has_list(), target);
    if other_names.is_empty() {
        let expecting = groups.iter().filter(|it| it.expects_news);
        other_names.extend(expecting.map(|group| target(group, Vec::new())));
    }
    let table = of_names(groups, is_up, |it| !it.cards().is_empty(), target);
    RouteTable { other_names, is_mixed: true, has_list: true, ..table }
}

/// The part of a table that is about the known names, and about requests without one. An endpoint without a
/// list is taken to serve every name of its route if it `is_alike`.
fn of_names(
    groups: &[Group<'_>],
    is_up: impl Fn(&Serving) -> bool,
    is_alike: impl Fn(&Serving) -> bool,
    target: impl Fn(&Group<'_>, Vec<EndpointKey>) -> Target,
) -> RouteTable {
    let routes = groups.iter().map(|it| it.route.clone()).collect();
    let mut table = RouteTable { routes, ..RouteTable::default() };
    for group in groups {
        let unlisted = group.keys(|it| is_up(it) && !it.has_list() && is_alike(it));
        for (name, (card, mut keys)) in group.by_name(&is_up) {
            keys.extend(&unlisted);
            let served = table.names.entry(name.to_owned()).or_default();
            served.card = served.card.take().or(card.map(|it| it.fields.clone()));
            served.targets.push(target(group, keys));
        }
        let named = group.keys(|it| !it.cards().is_empty()).into_iter();
        table.base_models.extend(named.filter_map(|key| Some((key, group.route.model()?))));
    }

    let mut latest_first: Vec<&Group<'_>> = groups.iter().collect();
    latest_first.sort_by_key(|it| std::cmp::Reverse(it.last_served));
    for (group, &name) in
        latest_first.iter().flat_map(|&it| it.names.iter().map(move |name| (it, name)))
    {
        let served = table.names.entry(name.clone()).or_default();
        if served.targets.is_empty() {
            served.targets.push(target(group, Vec::new()));
        }
    }
    table.no_name = targets(groups, is_up, &target);
    if table.no_name.is_empty() {
        let group = latest_first.iter().find(|it| !it.entries.is_empty()).or(latest_first.first());
        table.no_name.extend(group.map(|it| target(it, Vec::new())));
    }
    table
}

/// One for each group that has endpoints which `suit`.
fn targets(
    groups: &[Group<'_>],
    suit: impl Fn(&Serving) -> bool,
    target: impl Fn(&Group<'_>, Vec<EndpointKey>) -> Target,
) -> Vec<Target> {
    let found = groups.iter().map(|group| (group, group.keys(&suit)));
    found.filter(|it| !it.1.is_empty()).map(|(group, keys)| target(group, keys)).collect()
}

impl<'a> Group<'a> {
    /// Each name that its endpoints have given. With it come its card and the endpoints that list it, if any `is_up`.
    fn by_name(
        &self,
        is_up: impl Fn(&Serving) -> bool,
    ) -> BTreeMap<&'a str, (Option<&'a Card>, Vec<EndpointKey>)> {
        let mut names: BTreeMap<_, (Option<&Card>, Vec<_>)> = BTreeMap::new();
        for Entry { endpoint, serving, .. } in &self.entries {
            for card in serving.cards() {
                let (best, keys) = names.entry(card.name.as_str()).or_default();
                if is_up(serving) && serving.has_list() {
                    keys.extend(Some(endpoint.key()).filter(|it| keys.last() != Some(it)));
                    *best = Some(card);
                } else if is_up(serving) {
                    best.get_or_insert(card);
                }
            }
        }
        names
    }

    fn keys(&self, suit: impl Fn(&Serving) -> bool) -> Vec<EndpointKey> {
        self.entries.iter().filter(|it| suit(&it.serving)).map(|it| it.endpoint.key()).collect()
    }
}
