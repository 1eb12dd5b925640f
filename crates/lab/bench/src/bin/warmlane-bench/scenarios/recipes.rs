//! What the filters in `docs/recipes.md` cost.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use warmlane_bench::Rig;
use warmlane_plugin::{Headers, InferenceRequest, RequestState};
use {warmlane_expressions as _, warmlane_sessions as _};

use crate::options::Options;
use crate::table;

const PAGE: &str = include_str!("../../../../recipes.md");
const PODS: u16 = 1000;

pub(crate) fn run(options: &Options) -> Result<()> {
    table::start(
        &format!("A recipe's filter on {PODS} pods"),
        &["Filter", "Tenant", "Kept", "ns for each pod, p50"],
    );
    let recipes = PAGE.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    for (recipe, tenant) in recipes.take(2).flat_map(|it| [(it, "bank"), (it, "other")]) {
        let rig = Rig::new(recipe, PODS)?;
        let (plugins, members) = (rig.director().main_route().plugins(), rig.director().members());
        let filter =
            plugins.profiles.iter().find_map(|it| it.filters.first()).context("no filter")?;
        let mut request = InferenceRequest::default();
        request.headers = Headers::from_iter([("x-zone", "a")]);
        tenant.clone_into(&mut request.fairness_id);

        let (mut nanoseconds, mut kept, end) = (Vec::new(), 0, Instant::now() + options.turn());
        while Instant::now() < end {
            let mut pods = members.iter().zip(0..).map(|(it, index)| it.candidate(index)).collect();
            let start = Instant::now();
            let result = filter.plugin.try_filter(&request, &RequestState::default(), &mut pods);
            nanoseconds.push(start.elapsed().as_secs_f64() * 1e9 / f64::from(PODS));
            ensure!(result.is_ok(), "{} failed", filter.name);
            kept = pods.len();
        }
        table::row(&[&filter.name, &tenant, &kept, &format!("{:.0}", table::median(nanoseconds))]);
    }
    Ok(())
}
