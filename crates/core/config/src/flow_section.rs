//! The shape of the `flowControl` section, before any name in it is looked up.

use std::collections::BTreeMap;
use std::time::Duration;

use warmlane_plugin::runtime::Capacity;
use warmlane_yaml::{GoDuration, Node};

use crate::fields::{Name, list, map, optional_name};
use crate::problem::Report;
use crate::unsupported;

pub(crate) const DEFAULT_TTL: Duration = Duration::from_mins(1);
pub(crate) const BAND_CAPACITY: Capacity = Capacity { requests: 5000, bytes: 1_000_000_000 };
const UNLIMITED: Capacity = Capacity { requests: u64::MAX, bytes: u64::MAX };

#[derive(Debug)]
pub(crate) struct FlowSection<'a> {
    pub(crate) detector: Option<Name<'a>>,
    /// `None` while the gate is off.
    pub(crate) queue: Option<QueueEntry<'a>>,
}

#[derive(Debug)]
pub(crate) struct QueueEntry<'a> {
    /// The item of `featureGates` that calls for a queue.
    pub(crate) gate: &'a Node,
    pub(crate) capacity: Capacity,
    pub(crate) ttl: Option<Duration>,
    pub(crate) empty_pool_ttl: Option<Duration>,
    pub(crate) usage_limit: Option<Name<'a>>,
    pub(crate) band_selection: Option<Name<'a>>,
    pub(crate) bands: BTreeMap<i32, BandEntry<'a>>,
    pub(crate) default_band: BandEntry<'a>,
    pub(crate) default_negative_band: Option<BandEntry<'a>>,
}

#[derive(Debug)]
pub(crate) struct BandEntry<'a> {
    priority: i32,
    pub(crate) capacity: Capacity,
    pub(crate) ttl: Option<Duration>,
    pub(crate) fairness: Option<Name<'a>>,
    pub(crate) ordering: Option<Name<'a>>,
}

impl<'a> FlowSection<'a> {
    pub(crate) fn read(
        gate: Option<&'a Node>,
        section: Option<&'a Node>,
        report: &mut Report,
    ) -> Self {
        let keys = [
            "saturationDetector",
            "enableEviction",
            "maxRequests",
            "maxBytes",
            "defaultRequestTTL",
            "noEndpointRequestTTL",
            "usageLimitPolicyPluginRef",
            "bandSelectionPolicyPluginRef",
            "priorityBands",
            "defaultPriorityBand",
            "defaultNegativePriorityBand",
        ];
        let [detector, eviction, queueing @ ..] = map(section, keys, report);
        let [detector] = map(detector, ["pluginRef"], report);
        unsupported::eviction(eviction, report);
        if gate.is_none() {
            for node in queueing.into_iter().flatten() {
                report.warn(node, "this has no effect without `featureGates: [flowControl]`");
            }
        }
        Self {
            detector: optional_name(detector, report),
            queue: gate.map(|gate| QueueEntry::read(gate, queueing, report)),
        }
    }
}

impl<'a> QueueEntry<'a> {
    fn read(gate: &'a Node, fields: [Option<&'a Node>; 9], report: &mut Report) -> Self {
        let [
            requests,
            bytes,
            ttl,
            empty_pool_ttl,
            usage_limit,
            selection,
            bands,
            default,
            negative,
        ] = fields;
        let mut duration =
            |node: Option<&Node>| report.ok(node?.deserialize()).map(|GoDuration(it)| it);
        let ttl = duration(ttl).unwrap_or(DEFAULT_TTL);
        let empty_pool_ttl = duration(empty_pool_ttl).unwrap_or(ttl);
        let limit = |ttl: Duration| (!ttl.is_zero()).then_some(ttl);
        Self {
            gate,
            capacity: capacity(requests, bytes, UNLIMITED, report),
            ttl: limit(ttl),
            empty_pool_ttl: limit(empty_pool_ttl),
            usage_limit: optional_name(usage_limit, report),
            band_selection: optional_name(selection, report),
            bands: listed_bands(bands, report),
            default_band: BandEntry::template(default, report),
            default_negative_band: negative.map(|node| BandEntry::template(Some(node), report)),
        }
    }
}

impl<'a> BandEntry<'a> {
    fn read(node: Option<&'a Node>, report: &mut Report) -> Self {
        let keys = [
            "priority",
            "maxRequests",
            "maxBytes",
            "defaultRequestTTL",
            "fairnessPolicyRef",
            "orderingPolicyRef",
        ];
        let [priority, requests, bytes, ttl, fairness, ordering] = map(node, keys, report);
        Self {
            priority: priority.and_then(|node| report.ok(node.deserialize())).unwrap_or(0),
            capacity: capacity(requests, bytes, BAND_CAPACITY, report),
            ttl: ttl.and_then(|node| report.ok(node.deserialize())).map(|GoDuration(ttl)| ttl),
            fairness: optional_name(fairness, report),
            ordering: optional_name(ordering, report),
        }
    }

    fn template(node: Option<&'a Node>, report: &mut Report) -> Self {
        let band = Self::read(node, report);
        if let Some(priority) = node.and_then(|node| node.get("priority"))
            && band.priority != 0
        {
            report.warn(priority, "this has no effect outside `priorityBands`");
        }
        band
    }
}

fn listed_bands<'a>(node: Option<&'a Node>, report: &mut Report) -> BTreeMap<i32, BandEntry<'a>> {
    let mut lines = BTreeMap::new();
    let bands = list(node, report, |node, report| {
        let band = BandEntry::read(Some(node), report);
        let priority = band.priority;
        if let Some(line) = lines.insert(priority, node.position().line) {
            report.error(node, format!("the band on line {line} also has the priority {priority}"));
        }
        Some((priority, band))
    });
    bands.into_iter().collect()
}

/// As upstream, a limit of 0 is one that is not given.
fn capacity(
    requests: Option<&Node>,
    bytes: Option<&Node>,
    default: Capacity,
    report: &mut Report,
) -> Capacity {
    let mut given = |node: Option<&Node>| {
        let node = node?;
        let text: String = report.ok(node.deserialize())?;
        report
            .ok(warmlane_yaml::parse_quantity(&text).map_err(|cause| node.error(cause)))
            .filter(|&it| it > 0)
    };
    Capacity {
        requests: given(requests).unwrap_or(default.requests),
        bytes: given(bytes).unwrap_or(default.bytes),
    }
}
