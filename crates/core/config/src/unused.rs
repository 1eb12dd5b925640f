//! Finds plugins that are declared but do nothing, which is seldom what their author meant.

use warmlane_plugin::runtime::{Datum, Named, Pipeline, Registration, Role};
use warmlane_plugin::{DataProducer, SaturationDetector};

use crate::instance::Instance;
use crate::instances::Instances;
use crate::problem::Report;

pub(crate) fn warn(instances: &Instances<'_>, pipeline: &Pipeline, report: &mut Report) {
    for instance in instances.all().iter().filter(|instance| instance.origin.is_declared()) {
        let mut references = instances.all().iter().flat_map(|it| &it.declarations.references);
        let is_called = references.any(|name| **name == *instance.name);
        let unlisted = unlisted(instance, pipeline).filter(|_| !is_called);
        for reason in [unlisted, unread(instance, instances)].into_iter().flatten() {
            report.warn(instance.origin.node(), format!("`{}` {reason}", instance.name));
        }
    }
}

/// Checks the roles that run only where the profile refers to the plugin.
fn unlisted(instance: &Instance<'_>, pipeline: &Pipeline) -> Option<String> {
    let Pipeline { profiles, data_layer, flow_control, .. } = pipeline;
    let sources = &data_layer.sources;
    let scorers = profiles.iter().flat_map(|profile| &profile.scorers).map(|(scorer, _)| scorer);
    let filters = || profiles.iter().flat_map(|profile| &profile.filters);
    let queueing = flow_control.queueing.as_ref();
    let bands = || {
        let queueing = queueing.into_iter();
        queueing
            .flat_map(|it| it.bands.values().chain([&it.default_band, &it.default_negative_band]))
    };
    let held_fairness = flow_control.holding.iter().flat_map(|it| &it.fairness);
    let (role, place) = if instance.has_role::<dyn SaturationDetector>() {
        // One that is a filter or a scorer too is of use in either role.
        let mut listed = filters().map(|it| &it.name).chain(scorers.map(|it| &it.name));
        (!listed.any(|name| *name == instance.name)
            && is_left_out(instance, &flow_control.detector))
        .then_some(("detector", "`flowControl.saturationDetector` does not name it"))?
    } else if is_left_out(instance, queueing.map(|it| &it.usage_limit))
        || is_left_out(instance, bands().map(|band| &band.fairness).chain(held_fairness))
        || is_left_out(instance, bands().map(|band| &band.ordering))
    {
        let is_off = queueing.is_none();
        (
            "policy",
            if is_off { "the gate `flowControl` is off" } else { "`flowControl` does not name it" },
        )
    } else if is_left_out(instance, filters()) {
        ("filter", "no scheduling profile lists it")
    } else if is_left_out(instance, scorers) {
        ("scorer", "no scheduling profile lists it")
    } else if is_left_out(instance, profiles.iter().map(|profile| &profile.picker)) {
        ("picker", "no scheduling profile lists it")
    } else if is_left_out(instance, &data_layer.discovery) {
        ("discovery", "`dataLayer.discovery` does not name it")
    } else if is_left_out(instance, sources.iter().map(|source| &source.source)) {
        ("source", "`dataLayer.sources` does not list it")
    } else if is_left_out(instance, sources.iter().flat_map(|source| &source.extractors)) {
        ("extractor", "no source lists it under `extractors`")
    } else if is_left_out(instance, &pipeline.parsers) {
        ("parser", "`requestHandler.parsers` does not list it")
    } else {
        return None;
    };
    Some(format!("is an unused {role}: {place}"))
}

/// Whether `instance` has the role `R` but is not among those that run in it.
fn is_left_out<'a, R: Role + ?Sized>(
    instance: &Instance<'_>,
    running: impl IntoIterator<Item = &'a Named<R>>,
) -> bool {
    instance.has_role::<R>() && running.into_iter().all(|plugin| plugin.name != instance.name)
}

/// Checks producers.
fn unread(producer: &Instance<'_>, instances: &Instances<'_>) -> Option<String> {
    let is_read = |datum: &Datum| {
        let mut needs = instances.all().iter().flat_map(|reader| &reader.declarations.needs);
        needs.any(|need| need.datum == *datum)
    };
    let data = &producer.declarations.produces;
    let shadowed = data.iter().filter(|datum| !is_read(datum)).find_map(|datum| {
        let default = instances.get(Registration::default_of(datum.kind)?.type_name())?;
        (!default.origin.is_declared()).then_some((datum.kind, &default.name))
    });
    if let Some((kind, default)) = shadowed {
        return Some(format!(
            "produces {kind} that no plugin reads, and `{default}` was added in its place; \
             name it in its readers' parameters, or rename it `{default}`"
        ));
    }
    let only_produces =
        producer.has_role::<dyn DataProducer>() && producer.registration.roles().len() == 1;
    (only_produces && !data.is_empty() && !data.iter().any(is_read))
        .then(|| "is an unused producer: no plugin reads its data".to_owned())
}
