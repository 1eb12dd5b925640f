//! `InferenceObjective` and `InferenceModelRewrite`, in both their groups.

use futures_util::FutureExt;
use futures_util::future::select_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use kube::runtime::watcher::Config;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::sleep;
use warmlane_plugin::Labels;
use warmlane_plugin::runtime::{ModelRewrite, Objective, Policies, Rule};

use crate::api::{Custom, Namespace};
use crate::pool::{GROUP, OLD_GROUP, OLD_POOLS, POOLS};
use crate::watcher::{BURST, Need, Reading, View, Watcher, named};

/// The first wins a clash of names.
const GROUPS: [&str; 2] = ["llm-d.ai", OLD_GROUP];

pub(crate) async fn follow(namespace: Namespace, pool: PoolRef, on_change: impl Fn(Policies)) {
    let api = |group, plural| namespace.objects([group, "v1alpha2", plural]);
    let objectives = GROUPS.map(|group| {
        let read = |object| read_objective(object, &pool);
        Watcher::new(api(group, "inferenceobjectives"), Config::default(), Need::Optional, read)
    });
    let rewrites = GROUPS.map(|group| {
        let read = |object| read_rewrite(object, &pool);
        Watcher::new(api(group, "inferencemodelrewrites"), Config::default(), Need::Optional, read)
    });
    let pool_labels = Watcher::new(
        namespace.objects(if pool.group == OLD_GROUP { OLD_POOLS } else { POOLS }),
        named(&pool.name),
        Need::Optional,
        |pool: Custom| -> Reading<Labels> { Ok(Some(pool.labels().clone())) },
    );
    let mut label_view = pool_labels.view();
    let mut objective_views = objectives.each_ref().map(Watcher::view);
    let mut rewrite_views = rewrites.each_ref().map(Watcher::view);
    let report = async {
        loop {
            let objectives = objective_views.iter_mut().map(|view| view.changed().boxed());
            let rewrites = rewrite_views.iter_mut().map(|view| view.changed().boxed());
            let _ =
                select_all(objectives.chain(rewrites).chain([label_view.changed().boxed()])).await;
            sleep(BURST).await;
            let objectives = objective_views.each_mut().map(|view| view.borrow_and_update());
            let rewrites = rewrite_views.each_mut().map(|view| view.borrow_and_update());
            let labels = label_view.borrow_and_update();
            let merged =
                merge([&objectives[0], &objectives[1]], [&rewrites[0], &rewrites[1]], &labels);
            if let Some(policies) = merged {
                on_change(policies);
            }
        }
    };
    tokio::select! {
        (never, ..) = select_all(objectives.iter().map(|it| Box::pin(it.run()))) => match never {},
        (never, ..) = select_all(rewrites.iter().map(|it| Box::pin(it.run()))) => match never {},
        never = pool_labels.run() => match never {},
        () = report => {}
    }
}

/// The policies of both groups, unless one of the views is pending.
fn merge(
    objectives: [&View<PoolObjective>; 2],
    rewrites: [&View<DatedRewrite>; 2],
    pool_labels: &View<Labels>,
) -> Option<Policies> {
    if objectives.iter().any(|it| it.is_pending())
        || rewrites.iter().any(|it| it.is_pending())
        || pool_labels.is_pending()
    {
        return None;
    }
    let pool_labels = pool_labels.objects();
    let is_selected = |selector: &Selector| pool_labels.iter().any(|it| selector.matches(it));
    let objectives = objectives.into_iter().flat_map(View::objects);
    let objectives = objectives.filter(|it| it.pool_selector.as_ref().is_none_or(is_selected));
    let [mut rewrites, mut old] = rewrites.map(View::objects);
    old.retain(|old| rewrites.iter().all(|new| new.rewrite.name != old.rewrite.name));
    rewrites.append(&mut old);
    rewrites.sort_by(|a, b| (&a.created, &a.rewrite.name).cmp(&(&b.created, &b.rewrite.name)));
    Some(Policies::new(
        objectives.map(|it| it.objective).collect(),
        rewrites.into_iter().map(|it| it.rewrite).collect(),
    ))
}

pub(crate) struct PoolRef {
    pub(crate) name: String,
    pub(crate) group: String,
}

impl PoolRef {
    fn is_named_by(&self, spec: &Value) -> bool {
        let listed = spec["poolRefs"].as_array().into_iter().flatten();
        listed.chain([&spec["poolRef"]]).any(|reference| {
            reference["name"] == self.name
                && reference["group"].as_str().unwrap_or(GROUP) == self.group
        })
    }
}

#[derive(Clone, PartialEq)]
struct PoolObjective {
    objective: Objective,
    /// What the pool's labels must match, unless the objective names the pool.
    pool_selector: Option<Selector>,
}

#[derive(Clone, PartialEq)]
struct DatedRewrite {
    created: Option<Time>,
    rewrite: ModelRewrite,
}

fn read_objective(Custom { metadata, spec, .. }: Custom, pool: &PoolRef) -> Reading<PoolObjective> {
    let (name, spec) = (metadata.name.unwrap_or_default(), spec.unwrap_or_default());
    let pool_selector = match &spec["poolSelector"] {
        _ if pool.is_named_by(&spec) => None,
        Value::Null => return Ok(None),
        selector => Some(LabelSelector::deserialize(selector)?.try_into()?),
    };
    let priority = Option::<i32>::deserialize(&spec["priority"])?.unwrap_or(0);
    Ok(Some(PoolObjective { objective: Objective { name, priority }, pool_selector }))
}

fn read_rewrite(Custom { metadata, spec, .. }: Custom, pool: &PoolRef) -> Reading<DatedRewrite> {
    let (name, spec) = (metadata.name.unwrap_or_default(), spec.unwrap_or_default());
    if !pool.is_named_by(&spec) {
        return Ok(None);
    }
    let rules = Option::<Vec<Rule>>::deserialize(&spec["rules"])?.unwrap_or_default();
    let rewrite = ModelRewrite { name, rules };
    Ok(Some(DatedRewrite { created: metadata.creation_timestamp, rewrite }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Rewrites by name, year, pool and model. Each has its year as its target.
    fn view(rewrites: &[(&str, &str, &str, &str)]) -> View<DatedRewrite> {
        let ours = PoolRef { name: "ours".into(), group: GROUP.into() };
        let read = |&(name, year, pool, model): &(&str, &str, &str, &str)| {
            let rule = json!({"matches": [{"model": {"value": model}}], "targets": [{"modelRewrite": year}]});
            let object = json!({
                "metadata": {"name": name, "creationTimestamp": format!("{year}-01-01T00:00:00Z")},
                "spec": {"poolRef": {"name": pool}, "rules": [rule]},
            });
            let dated = read_rewrite(serde_json::from_value(object).unwrap(), &ours).unwrap()?;
            Some((name.to_owned(), dated))
        };
        View::listed(rewrites.iter().filter_map(read))
    }

    #[test]
    fn the_oldest_rewrite_wins_unless_the_new_group_has_its_name() {
        let new = view(&[("a", "2025", "ours", "x"), ("b", "2026", "ours", "y")]);
        let old = view(&[
            ("b", "2020", "ours", "y"),
            ("c", "2021", "ours", "x"),
            ("d", "2019", "theirs", "x"),
        ]);
        let policies = merge([&View::Refused; 2], [&new, &old], &View::Refused).unwrap();
        let targets = policies.rewritings().map(|(model, it)| (model.unwrap(), it.rule.draw(0)));
        assert_eq!(targets.collect::<Vec<_>>(), [("x", "2021"), ("y", "2026")]);
        assert_eq!(merge([&View::Refused, &View::Pending], [&new, &old], &View::Refused), None);
    }

    #[test]
    fn an_objective_finds_its_pool_by_a_name_a_list_or_a_selector() {
        let ours = PoolRef { name: "ours".into(), group: GROUP.into() };
        let tier_is = |operator| json!({"key": "tier", "operator": operator, "values": ["gold"]});
        let specs = [
            ("a-named", json!({"poolRef": {"name": "ours"}})),
            ("b-listed", json!({"poolRefs": [{"name": "theirs"}, {"name": "ours"}]})),
            ("c-selected", json!({"poolSelector": {"matchLabels": {"tier": "gold"}}})),
            ("d-unlisted", json!({"poolRefs": [{"name": "theirs"}]})),
            ("e-unselected", json!({"poolSelector": {"matchLabels": {"tier": "lead"}}})),
            ("f-in", json!({"poolSelector": {"matchExpressions": [tier_is("In")]}})),
            ("g-not-in", json!({"poolSelector": {"matchExpressions": [tier_is("NotIn")]}})),
            ("h-exists", json!({"poolSelector": {"matchExpressions": [tier_is("Exists")]}})),
            ("i-absent", json!({"poolSelector": {"matchExpressions": [tier_is("DoesNotExist")]}})),
        ];
        let read = |(name, spec): (&str, Value)| {
            let object = serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec}));
            Some((name.to_owned(), read_objective(object.unwrap(), &ours).unwrap()?))
        };
        let objectives = View::listed(specs.into_iter().filter_map(read));
        let labels = Labels::from([("tier".into(), "gold".into())]);
        let pool = View::listed([("ours".to_owned(), labels)]);
        let policies = merge([&objectives, &View::Refused], [&View::Refused; 2], &pool).unwrap();
        let names: Vec<_> = policies.objectives().map(|(name, _)| name).collect();
        assert_eq!(names, ["a-named", "b-listed", "c-selected", "f-in", "h-exists"]);
    }
}
