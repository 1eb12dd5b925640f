//! The plugins of one pipeline, and the ways to find one.

use std::collections::{BTreeMap, VecDeque};

use warmlane_plugin::runtime::{Assembly, Kind, Named, Registration, Role};
use warmlane_yaml::{Node, unknown_name};

use crate::catalogue::{LINKING_HINT, explain_missing};
use crate::document::PluginEntry;
use crate::fields::Name;
use crate::instance::{Factory, Instance, Origin};
use crate::problem::Report;

/// A lookup that finds nothing has reported why, now or when the plugin failed to build.
#[derive(Debug)]
pub(crate) struct Instances<'a> {
    factory: Factory,
    built: Vec<Instance<'a>>,
    /// The names of those that could not be built.
    broken: Vec<String>,
}

impl<'a> Instances<'a> {
    /// Builds the items of `plugins`. One that names a later one is put off until that is built.
    pub(crate) fn declare(
        entries: &[PluginEntry<'a>],
        factory: Factory,
        report: &mut Report,
    ) -> Self {
        let mut instances = Self { factory, built: Vec::new(), broken: Vec::new() };
        let (mut waiting, mut put_off) = (entries.iter().collect::<VecDeque<_>>(), 0);
        while let Some(entry) = waiting.pop_front() {
            let PluginEntry { node, name, type_name, parameters } = entry;
            let origin = Origin::Declared { entry: node, parameters: *parameters };
            let mut faults = Report::default();
            let instance = type_name.as_ref().and_then(|type_name| {
                instances.factory.build(&type_name.text, &name.text, origin, &mut faults)
            });
            let missing = instances.factory.assembly.missing.take().filter(|_| instance.is_none());
            let is_to_come = |missing: &String| waiting.iter().any(|it| it.name.text == *missing);
            // Once all that are left have been put off in a row, they wait for each other.
            if missing.as_ref().is_some_and(is_to_come) && put_off <= waiting.len() {
                waiting.push_back(entry);
                put_off += 1;
                continue;
            }
            put_off = 0;
            if !missing.is_some_and(|missing| instances.is_broken(&missing)) {
                report.errors.append(&mut faults.errors);
            }
            if let Some(instance) = &instance {
                instances.factory.assembly.offer(&name.text, instance.roles.clone());
            }
            instances.keep(&name.text, instance, report);
        }
        let order: BTreeMap<&str, usize> =
            entries.iter().map(|entry| entry.name.text.as_str()).zip(0..).collect();
        instances.built.sort_by_key(|instance| order.get(&*instance.name).copied());
        instances
    }

    /// In the order declared, implied plugins last.
    pub(crate) fn all(&self) -> &[Instance<'a>] {
        &self.built
    }

    /// Those of [`Instances::all`] that have the role `R`.
    pub(crate) fn in_role<R: Role + ?Sized>(&self) -> Vec<Named<R>> {
        self.built.iter().filter_map(Instance::in_role).collect()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Instance<'a>> {
        self.built.iter().find(|instance| &*instance.name == name)
    }

    /// Whether the binary has a plugin of this type.
    pub(crate) fn has_type(&self, type_name: &str) -> bool {
        self.factory.has_type(type_name)
    }

    pub(crate) fn is_broken(&self, name: &str) -> bool {
        self.broken.iter().any(|broken| broken == name)
    }

    pub(crate) fn is_taken(&self, name: &str) -> bool {
        self.get(name).is_some() || self.is_broken(name)
    }

    pub(crate) fn has_broken(&self) -> bool {
        !self.broken.is_empty()
    }

    /// The declared plugin that a `pluginRef` names.
    pub(crate) fn resolve(&self, name: &Name<'_>, report: &mut Report) -> Option<&Instance<'a>> {
        let instance = self.get(&name.text).filter(|instance| instance.origin.is_declared());
        if instance.is_none() && !self.is_broken(&name.text) {
            report.error(name.node, self.explain_undeclared(name));
        }
        instance
    }

    /// As [`Instances::resolve`], where the plugin must have the role `R`.
    pub(crate) fn resolve_in_role<R: Role + ?Sized>(
        &self,
        name: &Name<'_>,
        report: &mut Report,
    ) -> Option<Named<R>> {
        require_role(self.resolve(name, report)?, name.node, report)
    }

    /// As [`Instances::resolve_in_role`], but the name of a type adds a plugin of that type.
    pub(crate) fn resolve_or_imply<R: Role + ?Sized>(
        &mut self,
        name: &Name<'a>,
        report: &mut Report,
    ) -> Option<Named<R>> {
        if !self.factory.has_type(&name.text) && explain_missing(&name.text).is_none() {
            return self.resolve_in_role(name, report);
        }
        self.imply(&name.text, name.node, report);
        require_role(self.get(&name.text)?, name.node, report)
    }

    /// The default plugin in the role `R`, which `cause` calls for.
    pub(crate) fn default_in_role<R: Role + ?Sized>(
        &mut self,
        cause: &'a Node,
        report: &mut Report,
    ) -> Option<Named<R>> {
        let role = Kind::of::<R>();
        let Some(registration) = Registration::default_of(role) else {
            report.error(
                cause,
                format!("no {role} is declared, and there is no default ({LINKING_HINT})"),
            );
            return None;
        };
        self.imply(registration.type_name(), cause, report);
        let instance = self.get(registration.type_name())?;
        require_role(instance, instance.origin.node(), report)
    }

    /// The one plugin that has the role `R`, or else the default if the binary has one.
    pub(crate) fn sole_in_role<R: Role + ?Sized>(
        &mut self,
        root: &'a Node,
        report: &mut Report,
    ) -> Option<Named<R>> {
        let role = Kind::of::<R>();
        let mut declared = self.built.iter().filter(|instance| instance.has_role::<R>());
        let Some(first) = declared.next() else {
            return Registration::default_of(role).and_then(|_| self.default_in_role(root, report));
        };
        for other in declared {
            let message = format!("a profile takes one {role}, and `{}` is one", first.name);
            report.error(other.origin.node(), message);
        }
        first.in_role()
    }

    /// Adds a plugin under the name of its type, unless that name is taken.
    pub(crate) fn imply(&mut self, name: &str, cause: &'a Node, report: &mut Report) {
        if !self.is_taken(name) {
            self.add(name, name, Origin::Implied(cause), report);
        }
    }

    pub(crate) fn into_assembly(self) -> Assembly {
        self.factory.assembly
    }

    pub(crate) fn add(
        &mut self,
        type_name: &str,
        name: &str,
        origin: Origin<'a>,
        report: &mut Report,
    ) {
        let instance = self.factory.build(type_name, name, origin, report);
        self.keep(name, instance, report);
    }

    fn keep(&mut self, name: &str, instance: Option<Instance<'a>>, report: &mut Report) {
        let Some(instance) = instance else {
            self.broken.push(name.to_owned());
            return;
        };
        for warning in &instance.declarations.warnings {
            report.warn(instance.origin.node(), format!("`{name}`: {warning}"));
        }
        self.built.push(instance);
    }

    fn explain_undeclared(&self, name: &Name<'_>) -> String {
        let declared = || self.built.iter().filter(|instance| instance.origin.is_declared());
        if let Some(renamed) =
            declared().find(|instance| instance.registration.type_name() == name.text)
        {
            return format!("{name} is a type, and its instance is named `{}`", renamed.name);
        }
        if self.factory.has_type(&name.text) {
            return format!("{name} is not declared; add `- type: {}` to `plugins`", name.text);
        }
        let built = declared().map(|instance| &*instance.name);
        let known: Vec<_> = built.chain(self.broken.iter().map(String::as_str)).collect();
        unknown_name("plugin", &name.text, &known)
    }
}

fn require_role<R: Role + ?Sized>(
    instance: &Instance<'_>,
    node: &Node,
    report: &mut Report,
) -> Option<Named<R>> {
    let plugin = instance.in_role();
    if plugin.is_none() {
        let (name, role, roles) =
            (&instance.name, Kind::of::<R>(), instance.registration.roles().join(", "));
        report.error(node, format!("`{name}` must have the role {role}, but has only {roles}"));
    }
    plugin
}

#[cfg(test)]
mod tests {
    use warmlane_plugin::runtime::LastingState;
    use warmlane_plugin::{Error, Plugin, Setup, UsageLimitPolicy, config, register};
    use warmlane_testkit::TestWorld;

    use super::*;
    use crate::document::Document;

    register!("link", Link: UsageLimitPolicy);

    #[config]
    struct Link {
        to: Option<String>,
    }

    impl Plugin for Link {
        type Config = Self;

        fn build(config: Self, setup: &mut Setup<'_>) -> Result<Self, Error> {
            if let Some(name) = &config.to {
                setup.plugin::<dyn UsageLimitPolicy>("to", name)?;
            }
            Ok(config)
        }
    }

    impl UsageLimitPolicy for Link {
        fn ceiling(&self, _: i32) -> f64 {
            1.0
        }
    }

    /// Declares `a`, `b` and so on with these `targets`. Returns those that are built, then where errors are.
    fn declare(targets: &[&str]) -> Vec<String> {
        let entry = |(name, to)| format!("{{name: {name}, type: link, parameters: {{to: {to}}}}}");
        let entries = ('a'..).zip(targets).map(entry).collect::<Vec<_>>().join(", ");
        let text =
            format!("apiVersion: llm-d.ai/v1\nkind: EndpointPickerConfig\nplugins: [{entries}]");
        let (root, mut report) =
            (warmlane_yaml::parse(text.as_bytes()).unwrap(), Report::default());
        let document = Document::read(&root, &[], &mut report).unwrap();
        let assembly = Assembly::new(&TestWorld::new().host(), Vec::new(), LastingState::default());
        let instances = Instances::declare(&document.plugins, Factory::new(assembly), &mut report);
        let names = instances.all().iter().map(|instance| &*instance.name);
        names
            .chain(report.errors.iter().map(warmlane_yaml::Error::path))
            .map(str::to_owned)
            .collect()
    }

    #[test]
    fn plugins_keep_their_order_whichever_they_name() {
        assert_eq!(declare(&["b", "c", "null", "a"]), ["a", "b", "c", "d"]);
    }

    #[test]
    fn a_missing_plugin_a_circle_or_a_broken_plugin_is_one_error() {
        assert_eq!(declare(&["z"]), ["plugins[0].parameters.to"]);
        assert_eq!(declare(&["a"]), ["plugins[0].parameters.to"]);
        assert_eq!(declare(&["b", "a", "null"]), ["c", "plugins[0].parameters.to"]);
        assert_eq!(declare(&["b", "[]"]), ["plugins[1].parameters.to"]);
    }
}
