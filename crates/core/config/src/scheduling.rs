//! The scheduling profiles and their handler.

use warmlane_plugin::runtime::{Named, Profile};
use warmlane_plugin::{Filter, Picker, ProfileHandler, Scorer};
use warmlane_yaml::Node;

use crate::document::{Document, ProfileEntry};
use crate::instance::Instance;
use crate::instances::Instances;
use crate::problem::Report;

const IMPLIED_PROFILE: &str = "default";
const DEFAULT_WEIGHT: f64 = 1.0;

/// The names that [`profiles`] will give, which plugins want before any profile can be made.
pub(crate) fn profile_names(document: &Document<'_>) -> Vec<String> {
    if document.profiles.is_empty() {
        return vec![IMPLIED_PROFILE.to_owned()];
    }
    document.profiles.iter().map(|profile| profile.name.text.clone()).collect()
}

/// The one declared handler, or the default if there is just one profile to handle.
pub(crate) fn handler<'a>(
    document: &Document<'a>,
    instances: &mut Instances<'a>,
    report: &mut Report,
) -> Option<Named<dyn ProfileHandler>> {
    let mut declared =
        instances.all().iter().filter(|instance| instance.has_role::<dyn ProfileHandler>());
    if let Some(first) = declared.next() {
        for other in declared {
            let cause = format!("only one profile handler is allowed, and `{}` is one", first.name);
            report.error(other.origin.node(), cause);
        }
        return first.in_role();
    }
    let Some(second) = document.profiles.get(1) else {
        return instances.default_in_role(document.root, report);
    };
    // A plugin that failed to build may be the handler.
    if !instances.has_broken() {
        let cause = "with several scheduling profiles, `plugins` must have a profile handler to choose among them";
        report.error(second.node, cause);
    }
    None
}

/// The listed profiles, or else one made of every declared plugin.
pub(crate) fn profiles<'a>(
    document: &Document<'a>,
    instances: &mut Instances<'a>,
    report: &mut Report,
) -> Vec<Profile> {
    if document.profiles.is_empty() {
        let mut members = Members::default();
        for instance in instances.all() {
            members.add(instance, DEFAULT_WEIGHT, instance.origin.node(), report);
        }
        return Vec::from_iter(members.finish(IMPLIED_PROFILE, document.root, instances, report));
    }
    let listed = document.profiles.iter().filter_map(|entry| {
        Members::of(entry, instances, report).finish(
            &entry.name.text,
            entry.node,
            instances,
            report,
        )
    });
    listed.collect()
}

/// A scheduling profile that is being built.
#[derive(Default)]
struct Members {
    filters: Vec<Named<dyn Filter>>,
    scorers: Vec<(Named<dyn Scorer>, f64)>,
    picker: Option<Named<dyn Picker>>,
}

impl Members {
    fn of(entry: &ProfileEntry<'_>, instances: &Instances<'_>, report: &mut Report) -> Self {
        let mut members = Self::default();
        for member in &entry.members {
            let Some(instance) = instances.resolve(&member.plugin, report) else { continue };
            if let Some((_, node)) = member.weight
                && !instance.has_role::<dyn Scorer>()
            {
                report.warn(
                    node,
                    format!("this has no effect, since {} is not a scorer", member.plugin),
                );
            }
            let weight = member.weight.map_or(DEFAULT_WEIGHT, |(weight, _)| weight);
            members.add(instance, weight, member.plugin.node, report);
        }
        members
    }

    /// A plugin with none of the three roles adds nothing. Upstream's Helm chart lists such plugins.
    fn add(&mut self, instance: &Instance<'_>, weight: f64, node: &Node, report: &mut Report) {
        self.filters.extend(instance.in_role());
        self.scorers.extend(instance.in_role().map(|scorer| (scorer, weight)));
        match (&self.picker, instance.in_role()) {
            (None, picker) => self.picker = picker,
            (Some(first), Some(_)) => report.error(
                node,
                format!("a scheduling profile takes one picker, and this one has `{}`", first.name),
            ),
            (Some(_), None) => {}
        }
    }

    fn finish<'a>(
        self,
        name: &str,
        node: &'a Node,
        instances: &mut Instances<'a>,
        report: &mut Report,
    ) -> Option<Profile> {
        let picker = self
            .picker
            .or_else(|| instances.all().iter().find_map(Instance::in_role))
            .or_else(|| instances.default_in_role(node, report))?;
        Some(Profile { name: name.into(), filters: self.filters, scorers: self.scorers, picker })
    }
}
