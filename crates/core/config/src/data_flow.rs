//! Matches the data that plugins read with those who produce it.

use warmlane_plugin::runtime::{Datum, Kind, Named, Registration};
use warmlane_plugin::{
    DataProducer, Filter, PostResponse, PreRequest, PrefixMatch, ProfileHandler, Scorer,
};
use warmlane_yaml::{Node, unknown_name};

use crate::instance::Instance;
use crate::instances::Instances;
use crate::problem::Report;

/// Adds the missing default producers, checks every need, and returns the producers in running order.
pub(crate) fn producers(
    instances: &mut Instances<'_>,
    report: &mut Report,
) -> Vec<Named<dyn DataProducer>> {
    add_defaults(instances, report);
    for reader in instances.all() {
        for need in reader.declarations.needs.iter().filter(|need| need.required) {
            if let Some(cause) = unmet(reader, &need.datum, instances) {
                report.error(place_of_need(reader, &need.datum), cause);
            }
        }
    }
    in_running_order(instances, report)
}

/// The producer of the prefix match that the first plugin to act on one reads, or else the first.
pub(crate) fn prefix_producer(instances: &Instances<'_>) -> Option<String> {
    let declarations = || instances.all().iter().map(|instance| &instance.declarations);
    let is_match = |datum: &&Datum| datum.kind == Kind::of::<PrefixMatch>();
    // A producer may read another's match to make its own, and a decider to advise on a later stage.
    let actors = declarations().filter(|declared| declared.produces.is_empty());
    let needs = actors.chain(declarations()).flat_map(|it| &it.needs).filter(|need| need.required);
    let produced = declarations().flat_map(|declared| &declared.produces);
    needs.map(|need| &need.datum).chain(produced).find(is_match).map(|it| it.producer.clone())
}

/// A producer that is added joins the end of the list, so its own needs are checked too.
fn add_defaults(instances: &mut Instances<'_>, report: &mut Report) {
    let mut next = 0;
    while let Some(reader) = instances.all().get(next) {
        next += 1;
        let cause = reader.origin.node();
        let required = reader.declarations.needs.iter().filter(|need| need.required);
        let defaults: Vec<_> = required.filter_map(|need| default_producer(&need.datum)).collect();
        for default in defaults {
            instances.imply(default.type_name(), cause, report);
        }
    }
}

/// The default producer of the datum's kind, if the datum is that producer's.
fn default_producer(datum: &Datum) -> Option<&'static Registration> {
    Registration::default_of(datum.kind).filter(|default| default.type_name() == datum.producer)
}

/// Why `reader` would never see `datum`, unless it will or the reason has been reported.
fn unmet(reader: &Instance<'_>, datum: &Datum, instances: &Instances<'_>) -> Option<String> {
    let Datum { kind, producer: name } = datum;
    let fault = match instances.get(name) {
        Some(producer) if !producer.declarations.produces.contains(datum) => {
            format!("`{name}` does not produce it")
        }
        Some(producer) if Phase::first_write(producer) > Phase::last_read(reader) => {
            format!("`{name}` produces it later in the request")
        }
        Some(_) => return None,
        None if instances.is_broken(name) => return None,
        None if name.is_empty() => "it has no default producer, so one must be named".to_owned(),
        None => {
            let produced = instances.all().iter().flat_map(|other| &other.declarations.produces);
            let known: Vec<_> = produced
                .filter(|other| other.kind == *kind)
                .map(|other| &*other.producer)
                .collect();
            if known.is_empty() {
                format!("`plugins` has no `{}`", name.escape_debug())
            } else {
                unknown_name("producer", name, &known)
            }
        }
    };
    Some(format!("`{}` needs {kind}: {fault}", reader.name))
}

/// The parameter that names the producer, or else the plugin.
fn place_of_need<'a>(reader: &Instance<'a>, datum: &Datum) -> &'a Node {
    let mut parameters = reader.origin.parameters().into_iter().flat_map(Node::values);
    parameters
        .find(|value| value.deserialize::<String>().is_ok_and(|text| text == datum.producer))
        .unwrap_or(reader.origin.node())
}

/// The stages of a request at which a plugin can reach its state.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Producing,
    Scheduling,
    Dispatching,
    Responding,
}

impl Phase {
    /// Scheduling can only read.
    fn first_write(instance: &Instance<'_>) -> Self {
        if instance.has_role::<dyn DataProducer>() {
            Self::Producing
        } else if instance.has_role::<dyn PreRequest>() {
            Self::Dispatching
        } else {
            Self::Responding
        }
    }

    fn last_read(instance: &Instance<'_>) -> Self {
        if instance.has_role::<dyn PostResponse>() {
            Self::Responding
        } else if instance.has_role::<dyn PreRequest>() {
            Self::Dispatching
        } else if instance.has_role::<dyn Filter>()
            || instance.has_role::<dyn Scorer>()
            || instance.has_role::<dyn ProfileHandler>()
        {
            Self::Scheduling
        } else {
            Self::Producing
        }
    }
}

/// Repeatedly takes the first producer that waits for no other.
fn in_running_order(
    instances: &Instances<'_>,
    report: &mut Report,
) -> Vec<Named<dyn DataProducer>> {
    let mut waiting: Vec<_> =
        instances.all().iter().filter(|instance| instance.has_role::<dyn DataProducer>()).collect();
    let mut ordered = Vec::new();
    while let Some(ready) = waiting.iter().position(|reader| awaited(reader, &waiting).is_none()) {
        ordered.extend(waiting.remove(ready).in_role());
    }
    report_cycle(&waiting, report);
    ordered
}

/// One of `waiting` whose data `reader` reads.
fn awaited<'a, 'b>(
    reader: &Instance<'_>,
    waiting: &[&'a Instance<'b>],
) -> Option<&'a Instance<'b>> {
    reader.declarations.needs.iter().find_map(|need| {
        waiting.iter().copied().find(|other| other.declarations.produces.contains(&need.datum))
    })
}

/// Each of `stuck` waits for another, so a walk from any of them comes to a cycle.
fn report_cycle(stuck: &[&Instance<'_>], report: &mut Report) {
    let mut walked = Vec::new();
    let mut next = stuck.first().copied();
    while let Some(reader) = next {
        let name = &*reader.name;
        if walked.contains(&name) {
            let cycle: Vec<_> = walked.into_iter().skip_while(|other| *other != name).collect();
            let cycle = cycle.join("` needs `");
            report.error(
                reader.origin.node(),
                format!("producers form a cycle: `{cycle}` needs `{name}`"),
            );
            return;
        }
        walked.push(name);
        next = awaited(reader, stuck);
    }
}
