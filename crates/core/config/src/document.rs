//! The shape of an `EndpointPickerConfig`, before any name in it is looked up.

use warmlane_plugin::runtime::Policies;
use warmlane_yaml::{Node, unknown_name};

use crate::fields::{Name, drop_repeats, list, map, optional_name, plugin_ref, required_name};
use crate::flow_section::FlowSection;
use crate::gates::FeatureGate;
use crate::migration::OLD_API_VERSION;
use crate::problem::Report;
use crate::{gates, policies, unsupported};

pub(crate) const KIND: &str = "EndpointPickerConfig";
const API_VERSION: &str = "llm-d.ai/v1";
/// All are read alike, and each may have the fields of any.
pub(crate) const API_VERSIONS: [&str; 3] = [API_VERSION, "llm-d.ai/v1alpha1", OLD_API_VERSION];

/// The parts of a profile that could be read.
#[derive(Debug)]
pub(crate) struct Document<'a> {
    pub(crate) root: &'a Node,
    pub(crate) plugins: Vec<PluginEntry<'a>>,
    pub(crate) profiles: Vec<ProfileEntry<'a>>,
    pub(crate) data_layer: DataLayerSection<'a>,
    pub(crate) flow_control: FlowSection<'a>,
    pub(crate) parsers: Vec<Name<'a>>,
    pub(crate) policies: Policies,
}

impl<'a> Document<'a> {
    /// Returns `None` for another kind of document, whose every key would be one more error.
    pub(crate) fn read(
        root: &'a Node,
        overrides: &[FeatureGate],
        report: &mut Report,
    ) -> Option<Self> {
        check_kind(root, report)?;
        check_api_version(root, report);
        let keys = [
            "apiVersion",
            "kind",
            "plugins",
            "schedulingProfiles",
            "dataLayer",
            "featureGates",
            "flowControl",
            "requestHandler",
            "objectives",
            "modelRewrites",
        ];
        let [
            _,
            _,
            plugins,
            profiles,
            data_layer,
            gates,
            flow_control,
            handler,
            objectives,
            rewrites,
        ] = map(Some(root), keys, report);

        let gate = gates::flow_control(root, gates, overrides, report);
        let mut plugins = list(plugins, report, PluginEntry::read);
        drop_repeats(&mut plugins, "plugin", |plugin| &plugin.name, report);
        let mut profiles = list(profiles, report, ProfileEntry::read);
        drop_repeats(&mut profiles, "scheduling profile", |profile| &profile.name, report);
        Some(Self {
            root,
            plugins,
            profiles,
            data_layer: DataLayerSection::read(data_layer, report),
            flow_control: FlowSection::read(gate, flow_control, report),
            parsers: parsers(handler, report),
            policies: policies::read(objectives, rewrites, report),
        })
    }
}

fn check_kind(root: &Node, report: &mut Report) -> Option<()> {
    let expected = format!("expected `apiVersion: {API_VERSION}` and `kind: {KIND}`");
    if root.is_null() {
        report.error(root, format!("the profile is empty; {expected}"));
        return None;
    }
    if root.get("kind").is_none() && root.get("plugins").is_none() {
        report.error(root, format!("this is not a profile; {expected}"));
        return None;
    }
    match required_name(root, "kind", report) {
        Some(kind) if kind.text != KIND => {
            report.error(kind.node, unknown_name("kind", &kind.text, &[KIND]));
            None
        }
        _ => Some(()),
    }
}

fn check_api_version(root: &Node, report: &mut Report) {
    let Some(Name { text, node }) = required_name(root, "apiVersion", report) else { return };
    if !API_VERSIONS.contains(&text.as_str()) {
        report.error(node, unknown_name("version", &text, &API_VERSIONS));
    }
}

fn parsers<'a>(request_handler: Option<&'a Node>, report: &mut Report) -> Vec<Name<'a>> {
    let [listed, propagation] = map(request_handler, ["parsers", "propagatePriority"], report);
    unsupported::priority_propagation(propagation, report);
    list(listed, report, plugin_ref)
}

/// An item of `plugins`.
#[derive(Debug)]
pub(crate) struct PluginEntry<'a> {
    pub(crate) node: &'a Node,
    pub(crate) name: Name<'a>,
    /// `None` if it is faulty. The name still counts, or each reference to it would be an error too.
    pub(crate) type_name: Option<Name<'a>>,
    pub(crate) parameters: Option<&'a Node>,
}

impl<'a> PluginEntry<'a> {
    fn read(node: &'a Node, report: &mut Report) -> Option<Self> {
        let [_, name, parameters] = map(Some(node), ["type", "name", "parameters"], report);
        let type_name = required_name(node, "type", report);
        let name = optional_name(name, report).or_else(|| type_name.clone())?;
        Some(Self { node, name, type_name, parameters })
    }
}

/// An item of `schedulingProfiles`.
#[derive(Debug)]
pub(crate) struct ProfileEntry<'a> {
    pub(crate) node: &'a Node,
    pub(crate) name: Name<'a>,
    pub(crate) members: Vec<MemberEntry<'a>>,
}

impl<'a> ProfileEntry<'a> {
    fn read(node: &'a Node, report: &mut Report) -> Option<Self> {
        let [_, members] = map(Some(node), ["name", "plugins"], report);
        let members = list(members, report, MemberEntry::read);
        Some(Self { node, name: required_name(node, "name", report)?, members })
    }
}

/// An item of a scheduling profile's `plugins`.
#[derive(Debug)]
pub(crate) struct MemberEntry<'a> {
    pub(crate) plugin: Name<'a>,
    pub(crate) weight: Option<(f64, &'a Node)>,
}

impl<'a> MemberEntry<'a> {
    fn read(node: &'a Node, report: &mut Report) -> Option<Self> {
        let [_, weight] = map(Some(node), ["pluginRef", "weight"], report);
        let weight = weight.and_then(|node| {
            let weight: f64 = report.ok(node.deserialize())?;
            if !weight.is_finite() {
                report.error(node, "a weight must be a finite number");
            }
            Some((weight, node))
        });
        Some(Self { plugin: required_name(node, "pluginRef", report)?, weight })
    }
}

/// The `dataLayer` section.
#[derive(Debug)]
pub(crate) struct DataLayerSection<'a> {
    pub(crate) inject_defaults: bool,
    pub(crate) sources: Vec<SourceEntry<'a>>,
    pub(crate) discovery: Option<Name<'a>>,
}

impl<'a> DataLayerSection<'a> {
    fn read(node: Option<&'a Node>, report: &mut Report) -> Self {
        let keys = ["injectDefaults", "sources", "discovery", "crossReplica"];
        let [inject_defaults, sources, discovery, syncing] = map(node, keys, report);
        let [endpoints, peers] = map(discovery, ["endpoints", "peers"], report);
        let syncing = map(syncing, ["syncerPluginRef", "syncInterval", "publishTimeout"], report);
        unsupported::replica_syncing(peers, syncing, report);
        Self {
            inject_defaults: inject_defaults
                .and_then(|node| report.ok(node.deserialize()))
                .unwrap_or(true),
            sources: list(sources, report, SourceEntry::read),
            discovery: endpoints.and_then(|node| plugin_ref(node, report)),
        }
    }
}

/// An item of `dataLayer.sources`.
#[derive(Debug)]
pub(crate) struct SourceEntry<'a> {
    pub(crate) source: Name<'a>,
    pub(crate) extractors: Vec<Name<'a>>,
}

impl<'a> SourceEntry<'a> {
    fn read(node: &'a Node, report: &mut Report) -> Option<Self> {
        let [_, extractors] = map(Some(node), ["pluginRef", "extractors"], report);
        let extractors = list(extractors, report, plugin_ref);
        Some(Self { source: required_name(node, "pluginRef", report)?, extractors })
    }
}
