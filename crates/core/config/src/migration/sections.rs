//! Old spellings outside `plugins`.

use warmlane_plugin::SaturationDetector;
use warmlane_plugin::runtime::{Kind, Registration};
use warmlane_yaml::Node;

use super::edit::{get, name, put, rename, take, take_unless_replaced, text};
use crate::fields::{map, optional_name};
use crate::problem::Report;

pub(crate) const OLD_API_VERSION: &str = "inference.networking.x-k8s.io/v1alpha1";

/// Old and new paths in `dataLayer`. Moving them gives no warning: the first is still in the schema, and
/// the others are reported as unsupported.
const DATA_LAYER_KEYS: [(&str, &str); 5] = [
    ("discovery.pluginRef", "discovery.endpoints.pluginRef"),
    ("peerDiscovery", "discovery.peers"),
    ("crossReplicaSyncerPluginRef", "crossReplica.syncerPluginRef"),
    ("crossReplicaSyncInterval", "crossReplica.syncInterval"),
    ("crossReplicaPublishTimeout", "crossReplica.publishTimeout"),
];

/// Returns the parameters for the default saturation detector, if there are any.
pub(super) fn migrate(root: &mut Node, report: &mut Report) -> Option<Node> {
    api_version(root, report);
    rename(root, "data", "dataLayer", report);
    for (old, new) in DATA_LAYER_KEYS {
        let [old, new] = [old, new].map(|path| format!("dataLayer.{path}"));
        if let Some(value) = take_unless_replaced(root, &old, &new, report) {
            put(root, &new, value);
        }
    }
    single_parser(root, report);
    saturation_detector(root, report)
}

fn api_version(root: &Node, report: &mut Report) -> Option<()> {
    if text(root, "apiVersion")? == OLD_API_VERSION {
        report.warn(root.get("apiVersion")?, "this is the old name of `llm-d.ai/v1alpha1`");
    }
    Some(())
}

fn single_parser(root: &mut Node, report: &mut Report) -> Option<()> {
    let mut parser = take_unless_replaced(root, "parser", "requestHandler.parsers", report)?;
    report.warn(&parser, "this is the old spelling of `requestHandler.parsers`");
    let [name] = map(Some(&parser), ["pluginRef"], report);
    optional_name(name, report)?;
    let item = parser.split_off(|key| key.eq_ignore_ascii_case("pluginRef"));
    root.entry("requestHandler")?.entry("parsers")?.append(vec![item]);
    Some(())
}

/// The section first held the default detector's parameters, and later named a plugin.
fn saturation_detector(root: &mut Node, report: &mut Report) -> Option<Node> {
    let (old, new) = ("saturationDetector", "flowControl.saturationDetector");
    if root.get(old)?.get("pluginRef").is_some() || get(root, new).is_some() {
        rename(root, old, new, report);
        return None;
    }
    let parameters = take(root, old)?;
    let default = Registration::default_of(Kind::of::<dyn SaturationDetector>());
    let Some(default) = default.map(Registration::type_name) else {
        report.warn(&parameters, "this has no effect, since there is no default detector");
        return None;
    };
    let plugins = root.get("plugins").map(Node::items).unwrap_or_default();
    if plugins.iter().filter_map(name).any(|name| name == default) {
        report.warn(&parameters, format!("this has no effect, since `plugins` has `{default}`"));
        return None;
    }
    let spelling = format!("`- {{type: {default}, parameters: ...}}` under `plugins`");
    report.warn(&parameters, format!("this is the old spelling of {spelling}"));
    Some(parameters)
}
