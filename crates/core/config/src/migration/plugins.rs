//! Old spellings of plugins' types and parameters.

use warmlane_plugin::BYTES_PER_TOKEN;
use warmlane_plugin::runtime::Registration;
use warmlane_yaml::Node;

use super::edit::{existing, get, of_type, put, rename, take, take_unless_replaced, text};
use super::split::Split;
use crate::fields::MAX_LIST_ITEMS;
use crate::problem::Report;

const DISAGG_HANDLER: &str = "disagg-profile-handler";
const PRECISE_SCORER: &str = "precise-prefix-cache-scorer";
const PREFIX_PRODUCER: &str = "approx-prefix-cache-producer";
const PREFIX_SCORER: &str = "prefix-cache-scorer";
const TOKEN_PRODUCER: &str = "token-producer";

/// Old and new names. A registered type that has an old name keeps it.
const RENAMED_TYPES: &[(&str, &str)] = &[
    ("by-label-selector", "label-selector-filter"),
    ("model-server-protocol-metrics", "core-metrics-extractor"),
    ("prefill-header-handler", "disagg-headers-handler"),
    ("tokenizer", TOKEN_PRODUCER),
    (PRECISE_SCORER, PREFIX_SCORER),
];

/// The old and new parameters of `disagg-profile-handler`. Of two for one setting, the first counts.
const FLAT_STAGES: &[(&str, &str)] = &[
    ("decodeProfile", "profiles.decode"),
    ("prefillProfile", "profiles.prefill"),
    ("encodeProfile", "profiles.encode"),
    ("prefillDeciderPluginName", "deciders.prefill"),
    ("deciderPluginName", "deciders.prefill"),
    ("encodeDeciderPluginName", "deciders.encode"),
];

/// A type, its old spelling of `blockSizeTokens`, and how many of that unit make a token.
const BLOCK_SIZES: &[(&str, &str, usize)] = &[
    (PREFIX_PRODUCER, "blockSize", 1),
    (PREFIX_SCORER, "blockSize", BYTES_PER_TOKEN),
    (PREFIX_SCORER, "hashBlockSize", BYTES_PER_TOKEN),
];

const SPLITS: &[Split] = &[
    Split {
        reader: PREFIX_SCORER,
        producer: PREFIX_PRODUCER,
        parameters: &[
            "autoTune",
            "blockSizeTokens",
            "lruCapacityPerServer",
            "maxPrefixBlocksToMatch",
            "maxPrefixTokensToMatch",
        ],
        // Any other value would override `maxPrefixBlocksToMatch`.
        defaults: &[("maxPrefixTokensToMatch", "0")],
        is_default: true,
    },
    Split {
        reader: PRECISE_SCORER,
        producer: "precise-prefix-cache-producer",
        parameters: &[
            "indexerConfig",
            "kvEventsConfig",
            "speculativeIndexing",
            "speculativeTTL",
            "tokenProcessorConfig",
        ],
        defaults: &[],
        is_default: false,
    },
];

/// A type, parameters that it no longer has, and why.
const REMOVED_PARAMETERS: &[(&str, &[&str], &str)] = &[
    (
        "no-hit-lru-scorer",
        &["prefixPluginType", "prefixPluginName"],
        "`prefixMatchInfoProducerName` names the producer",
    ),
    (
        "pd-profile-handler",
        &["prefixPluginType", "prefixPluginName"],
        "`prefixMatchInfoProducerName` names the producer",
    ),
    ("time-cost-scorer", &["evictionWeight", "roomWeight"], "a request now waits for room"),
    ("pd-profile-handler", &["hashBlockSize"], "the producer knows its block size"),
    (
        "precise-prefix-cache-producer",
        &["indexerConfig.tokenizersPoolConfig", "indexerConfig.prefixStoreConfig"],
        "`token-producer` asks an engine for tokens",
    ),
    (
        "precise-prefix-cache-producer",
        &["indexerConfig.tokenProcessorConfig"],
        "each engine's events give its block size",
    ),
];

/// Today's name for the type `old`, if it was renamed.
pub(crate) fn new_type_name(old: &str) -> Option<&'static str> {
    RENAMED_TYPES.iter().find(|(name, _)| *name == old).map(|&(_, new)| new)
}

pub(super) fn migrate(root: &mut Node, report: &mut Report) {
    let Some(plugins) = existing(root, "plugins") else { return };
    if plugins.items().len() > MAX_LIST_ITEMS {
        return;
    }
    for &(type_name, old, per_token) in BLOCK_SIZES {
        for parameters in parameters_of(plugins, type_name) {
            block_size(parameters, old, per_token, report);
        }
    }
    // A split goes by the old type, so it comes before the renaming.
    for split in SPLITS {
        split.apply(plugins, report);
    }
    let registrations = Registration::all();
    let registration = |plugin: &Node| {
        let type_name = text(plugin, "type")?;
        registrations.iter().find(|it| it.type_name() == type_name)
    };
    for plugin in plugins.items_mut() {
        if registration(plugin).is_none() {
            rename_type(plugin, report);
        }
        if let Some(registration) = registration(plugin) {
            drop_needless_parameters(plugin, registration, report);
        }
    }
    for parameters in parameters_of(plugins, DISAGG_HANDLER) {
        flat_stages(parameters, report);
    }
    for parameters in parameters_of(plugins, TOKEN_PRODUCER) {
        rename(parameters, "vllm.http", "vllm.url", report);
        tokenizer_socket(parameters, report);
    }
    for &(type_name, paths, reason) in REMOVED_PARAMETERS {
        for parameters in parameters_of(plugins, type_name) {
            for value in paths.iter().filter_map(|path| take(parameters, path)) {
                report.warn(&value, format!("this has no effect, since {reason}"));
            }
        }
    }
}

fn parameters_of<'a>(plugins: &'a mut Node, type_name: &str) -> impl Iterator<Item = &'a mut Node> {
    of_type(plugins, type_name).filter_map(|plugin| existing(plugin, "parameters"))
}

fn rename_type(plugin: &mut Node, report: &mut Report) -> Option<()> {
    let new = new_type_name(&text(plugin, "type")?)?;
    let old = plugin.get("type")?.clone();
    report.warn(&old, format!("this is the old name of `{new}`"));
    plugin.entry("type")?.set_text(new);
    // References know it by the name that the old type gave it.
    if text(plugin, "name").is_none() {
        put(plugin, "name", old);
    }
    Some(())
}

fn block_size(
    parameters: &mut Node,
    old: &str,
    per_token: usize,
    report: &mut Report,
) -> Option<()> {
    let mut value = take_unless_replaced(parameters, old, "blockSizeTokens", report)?;
    let tokens = report.ok(value.deserialize::<usize>())?.div_ceil(per_token);
    report.warn(&value, format!("this is the old spelling of `blockSizeTokens: {tokens}`"));
    value.set_text(&tokens.to_string());
    put(parameters, "blockSizeTokens", value)
}

/// As upstream, the flat spelling is refused beside the nested one.
fn flat_stages(parameters: &mut Node, report: &mut Report) {
    let is_nested = get(parameters, "profiles").or(get(parameters, "deciders")).is_some();
    for &(old, new) in FLAT_STAGES {
        if is_nested && let Some(value) = get(parameters, old) {
            report.error(
                value,
                format!("cannot be mixed with `profiles` or `deciders`; write {new}"),
            );
        }
        rename(parameters, old, new, report);
    }
}

fn tokenizer_socket(parameters: &mut Node, report: &mut Report) {
    let Some(socket) = take(parameters, "udsTokenizerConfig") else { return };
    report.warn(&socket, "this has no effect, since an engine is asked for tokens");
    // The name was for the socket's tokenizer. Left alone, it would send requests to a sidecar.
    if get(parameters, "vllm").is_none() {
        take(parameters, "modelName");
    }
}

/// Upstream does not look at the parameters of a type that has none.
fn drop_needless_parameters(plugin: &mut Node, registration: &Registration, report: &mut Report) {
    let Some(parameters) = existing(plugin, "parameters") else { return };
    if parameters.values().next().is_some() && takes_no_parameters(registration) {
        let type_name = registration.type_name();
        report.warn(parameters, format!("this has no effect, since `{type_name}` takes none"));
        *parameters = Node::default();
    }
}

fn takes_no_parameters(registration: &Registration) -> bool {
    let schema = registration.schema();
    let mut keywords = schema.as_object().into_iter().flat_map(|keywords| keywords.keys());
    schema.get("type").is_some_and(|name| name == "object")
        && keywords.all(|it| matches!(it.as_str(), "$schema" | "title" | "description" | "type"))
}
