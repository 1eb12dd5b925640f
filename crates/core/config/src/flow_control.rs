//! The saturation detector, and the queue's policies.

use warmlane_plugin::runtime::{
    Band, FlowControl, Holding, Kind, Named, Queueing, Registration, Role,
};
use warmlane_plugin::{ReleasePolicy, SaturationDetector};
use warmlane_yaml::Node;

use crate::document::Document;
use crate::fields::Name;
use crate::flow_section::{BandEntry, QueueEntry};
use crate::instance::Origin;
use crate::instances::Instances;
use crate::problem::Report;

/// The fairness policy of held requests, while `flowControl` is off and so can name none.
const HELD_FAIRNESS: &str = "round-robin-fairness-policy";

/// Those of the objectives and of the bands.
pub(crate) fn priorities(document: &Document<'_>) -> impl Iterator<Item = i32> {
    let bands = document.flow_control.queue.iter().flat_map(|queue| queue.bands.keys().copied());
    document.policies.priorities().chain(bands)
}

/// Runs after the scheduling profiles are made, so that a detector that it adds filters nothing.
pub(crate) fn settings<'a>(
    document: &Document<'a>,
    detector_parameters: Option<&'a Node>,
    instances: &mut Instances<'a>,
    report: &mut Report,
) -> FlowControl {
    let queue = document.flow_control.queue.as_ref();
    // Several instances of one scorer all see every request, so the first is as good as any.
    let policy = instances.in_role::<dyn ReleasePolicy>().into_iter().next();
    FlowControl {
        detector: detector(document, detector_parameters, instances, report),
        queueing: queue.and_then(|entry| queueing(entry, instances, report)),
        holding: policy.map(|policy| {
            let is_needed = queue.is_none() && instances.has_type(HELD_FAIRNESS);
            let fairness = is_needed.then(|| {
                instances.imply(HELD_FAIRNESS, document.root, report);
                instances.get(HELD_FAIRNESS)?.in_role()
            });
            Holding { policy, fairness: fairness.flatten() }
        }),
    }
}

/// The one that is named, or else the default if the binary has one, with `detector_parameters`.
fn detector<'a>(
    document: &Document<'a>,
    detector_parameters: Option<&'a Node>,
    instances: &mut Instances<'a>,
    report: &mut Report,
) -> Option<Named<dyn SaturationDetector>> {
    if let Some(name) = &document.flow_control.detector {
        return instances.resolve_or_imply(name, report);
    }
    let default = Registration::default_of(Kind::of::<dyn SaturationDetector>())?.type_name();
    if let Some(entry) = detector_parameters {
        instances.add(
            default,
            default,
            Origin::Declared { entry, parameters: Some(entry) },
            report,
        );
    }
    instances.default_in_role(document.root, report)
}

fn queueing<'a>(
    entry: &QueueEntry<'a>,
    instances: &mut Instances<'a>,
    report: &mut Report,
) -> Option<Queueing> {
    // The highest priority always goes first, so there is nothing for this plugin to do.
    if let Some(name) = &entry.band_selection {
        instances.resolve(name, report);
    }
    let mut policies = Policies { gate: entry.gate, instances, report };
    let usage_limit = policies.named_or_default(entry.usage_limit.as_ref());
    let bands = entry.bands.iter();
    let bands =
        bands.filter_map(|(&priority, band)| Some((priority, policies.band(band)?))).collect();
    let default_band = policies.band(&entry.default_band);
    let default_negative_band = match &entry.default_negative_band {
        Some(band) => policies.band(band),
        None => default_band.clone(),
    };
    Some(Queueing {
        capacity: entry.capacity,
        ttl: entry.ttl,
        empty_pool_ttl: entry.empty_pool_ttl,
        usage_limit: usage_limit?,
        bands,
        default_band: default_band?,
        default_negative_band: default_negative_band?,
    })
}

/// Finds or adds the policies that `gate` calls for.
struct Policies<'a, 'b> {
    gate: &'a Node,
    instances: &'b mut Instances<'a>,
    report: &'b mut Report,
}

impl<'a> Policies<'a, '_> {
    fn band(&mut self, entry: &BandEntry<'a>) -> Option<Band> {
        let fairness = self.named_or_default(entry.fairness.as_ref());
        let ordering = self.named_or_default(entry.ordering.as_ref());
        Some(Band {
            capacity: entry.capacity,
            ttl: entry.ttl,
            fairness: fairness?,
            ordering: ordering?,
        })
    }

    fn named_or_default<R: Role + ?Sized>(&mut self, name: Option<&Name<'a>>) -> Option<Named<R>> {
        match name {
            Some(name) => self.instances.resolve_or_imply(name, self.report),
            None => self.instances.default_in_role(self.gate, self.report),
        }
    }
}
