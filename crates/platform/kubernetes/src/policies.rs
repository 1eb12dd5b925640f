//! `InferenceObjective` and `InferenceModelRewrite`, in both their groups.

use futures_util::FutureExt;
use futures_util::future::select_all;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::sleep;
use warmlane_plugin::Labels;
use warmlane_plugin::runtime::{ModelRewrite, Objective, Policies, Rule};

use crate::Cluster;
use crate::api::Resource;
use crate::label_selector::LabelSelector;
use crate::mirror::{BURST, Mirror, Need, Reading, Scope, View};
use crate::object::Custom;
use crate::pool::{GROUP, OLD_GROUP, OLD_POOLS, POOLS};

/// The first wins a clash of names.
const GROUPS: [&str; 2] = ["llm-d.ai", OLD_GROUP];

pub(crate) async fn follow(cluster: Cluster, pool: PoolRef, on_change: impl Fn(Policies)) {
    let api = |group, plural| cluster.api(Resource { group, version: "v1alpha2", plural });
    let objectives = GROUPS.map(|group| {
        let read = |object| read_objective(object, &pool);
        Mirror::new(api(group, "inferenceobjectives"), Scope::default(), Need::Optional, read)
    });
    let rewrites = GROUPS.map(|group| {
        let read = |object| read_rewrite(object, &pool);
        Mirror::new(api(group, "inferencemodelrewrites"), Scope::default(), Need::Optional, read)
    });
    let pool_labels = Mirror::new(
        cluster.api(if pool.group == OLD_GROUP { OLD_POOLS } else { POOLS }),
        Scope { fields: Some(format!("metadata.name={}", pool.name)), labels: None },
        Need::Optional,
        |pool: Custom| -> Reading<Labels> { Ok(Some(pool.metadata.labels)) },
    );
    let mut label_view = pool_labels.view();
    let mut objective_views = objectives.each_ref().map(Mirror::view);
    let mut rewrite_views = rewrites.each_ref().map(Mirror::view);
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
    objectives: [&View<Targeted>; 2],
    rewrites: [&View<Dated>; 2],
    pool_labels: &View<Labels>,
) -> Option<Policies> {
    if objectives.iter().any(|it| it.is_pending())
        || rewrites.iter().any(|it| it.is_pending())
        || pool_labels.is_pending()
    {
        return None;
    }
    let is_selected =
        |selector: &LabelSelector| pool_labels.objects().any(|it| selector.matches(it));
    let objectives = objectives.into_iter().flat_map(View::objects);
    let objectives = objectives.filter(|it| it.condition.as_ref().is_none_or(is_selected));
    let [new, old] = rewrites;
    let is_hidden = |it: &Dated| new.listed().is_some_and(|new| new.contains_key(&it.rewrite.name));
    let mut rewrites: Vec<_> =
        new.objects().chain(old.objects().filter(|it| !is_hidden(it))).collect();
    rewrites.sort_by_key(|&it| (&it.created, &it.rewrite.name));
    Some(Policies::new(
        objectives.map(|it| it.objective.clone()).collect(),
        rewrites.into_iter().map(|it| it.rewrite.clone()).collect(),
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

#[derive(PartialEq)]
struct Targeted {
    objective: Objective,
    /// What the pool's labels must match, unless the objective names the pool.
    condition: Option<LabelSelector>,
}

#[derive(PartialEq)]
struct Dated {
    created: Option<String>,
    rewrite: ModelRewrite,
}

fn read_objective(Custom { metadata, spec, .. }: Custom, pool: &PoolRef) -> Reading<Targeted> {
    let condition = match &spec["poolSelector"] {
        _ if pool.is_named_by(&spec) => None,
        Value::Null => return Ok(None),
        selector => Some(LabelSelector::deserialize(selector)?),
    };
    let priority = Option::<i32>::deserialize(&spec["priority"])?.unwrap_or(0);
    Ok(Some(Targeted { objective: Objective { name: metadata.name, priority }, condition }))
}

fn read_rewrite(Custom { metadata, spec, .. }: Custom, pool: &PoolRef) -> Reading<Dated> {
    if !pool.is_named_by(&spec) {
        return Ok(None);
    }
    let rules = Option::<Vec<Rule>>::deserialize(&spec["rules"])?.unwrap_or_default();
    let rewrite = ModelRewrite { name: metadata.name, rules };
    Ok(Some(Dated { created: metadata.creation_timestamp, rewrite }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Rewrites by name, year, pool and model. Each has its year as its target.
    fn view(rewrites: &[(&str, &str, &str, &str)]) -> View<Dated> {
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
        View::Listed(rewrites.iter().filter_map(read).collect())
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
        let specs = [
            ("a-named", json!({"poolRef": {"name": "ours"}})),
            ("b-listed", json!({"poolRefs": [{"name": "theirs"}, {"name": "ours"}]})),
            ("c-selected", json!({"poolSelector": {"matchLabels": {"tier": "gold"}}})),
            ("d-unlisted", json!({"poolRefs": [{"name": "theirs"}]})),
            ("e-unselected", json!({"poolSelector": {"matchLabels": {"tier": "lead"}}})),
        ];
        let read = |(name, spec): (&str, Value)| {
            let object = serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec}));
            Some((name.to_owned(), read_objective(object.unwrap(), &ours).unwrap()?))
        };
        let objectives = View::Listed(specs.into_iter().filter_map(read).collect());
        let labels = Labels::from([("tier".into(), "gold".into())]);
        let pool = View::Listed([("ours".to_owned(), labels)].into());
        let policies = merge([&objectives, &View::Refused], [&View::Refused; 2], &pool).unwrap();
        let names: Vec<_> = policies.objectives().map(|(name, _)| name).collect();
        assert_eq!(names, ["a-named", "b-listed", "c-selected"]);
    }
}
