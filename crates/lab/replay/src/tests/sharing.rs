//! Models and tenants that share a router.

use std::sync::Arc;

use warmlane_plugin::{
    Authenticator, Error, Grant, InferenceRequest, Plugin, Rejection, Setup, config, register,
};
use warmlane_workload::{Generator, Workload};

use crate::wire::FAIRNESS_HEADER;
use crate::{ClassReport, Fleet, Replay};

const DEFAULT: &str = include_str!("../../configs/profiles/default.yaml");

/// The first class's figures in a replay of `classes`, with the others' conversations or without.
fn first_class(
    profile: &str,
    fleet: &Fleet,
    classes: [&str; 2],
    (count, speed): (usize, f64),
) -> [ClassReport; 2] {
    let classes = classes.map(|it| it.parse().unwrap()).to_vec();
    let all = Generator::NoReuse.generate(count, 1).with_classes(classes, 1);
    let own = all.conversations().iter().enumerate().filter(|it| all.class_of(it.0) == Some(0));
    let alone = Workload::new(own.map(|it| it.1.clone()).collect())
        .with_classes(all.classes()[..1].to_vec(), 1);
    [all, alone].map(|workload| {
        let replay = Replay {
            workload: &workload,
            fleet,
            profile_name: "test",
            profile: profile.as_bytes(),
            speed,
            seed: 1,
        };
        replay.run(|| ()).unwrap().of_class(0)
    })
}

fn p90(class: ClassReport) -> f64 {
    class.ttft_ms.unwrap().p90
}

#[test]
fn a_flood_on_one_model_does_not_delay_another() {
    let fleet = Fleet { pods: 2, models: vec!["a".into(), "b".into()], ..Fleet::default() };
    let [flooded, quiet] =
        first_class(DEFAULT, &fleet, ["quiet:1,model=a", "flood:20,model=b"], (600, 63.0));
    assert!(p90(flooded) <= 1.1 * p90(quiet), "{flooded:?} against {quiet:?}");
}

/// Stands in for API keys, since a replay has no files.
#[config]
struct ByHeader {}

struct Tenant(String);

impl Plugin for ByHeader {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl Authenticator for ByHeader {
    fn authenticate(
        &self,
        request: &InferenceRequest,
    ) -> Result<Option<Arc<dyn Grant>>, Rejection> {
        Ok(request.headers.get(FAIRNESS_HEADER).map(|it| Arc::new(Tenant(it.to_owned())) as _))
    }
}

impl Grant for Tenant {
    fn tenant(&self) -> &str {
        &self.0
    }
}

register!("by-header", ByHeader: Authenticator);

#[test]
fn a_tenant_within_its_share_is_served_beside_one_that_sends_ten_times_more() {
    let profile = DEFAULT.replacen("plugins:\n", "plugins:\n  - type: by-header\n", 1);
    let fleet = Fleet { pods: 1, ..Fleet::default() };
    // The other's flood outlasts the hold, and would then fill the engine's queue.
    let classes = ["light:1,tenant=a", "heavy:10,tenant=b"];
    let [shared, alone] = first_class(&profile, &fleet, classes, (1200, 14.0));
    assert_eq!((shared.requests, shared.refused), (alone.requests, 0));
    let [without_keys, _] = first_class(DEFAULT, &fleet, classes, (1200, 14.0));
    assert!(10.0 * p90(shared) < p90(without_keys), "{shared:?} against {without_keys:?}");
}
