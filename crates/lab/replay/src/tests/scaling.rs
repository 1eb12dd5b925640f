//! `warmlane_pods_needed`, as an autoscaler meets it.

use std::time::Duration;

use warmlane_workload::{Conversation, Workload};

use super::{replay, turn};
use crate::{Autoscaling, Fleet, Report};

#[test]
fn pods_come_before_ttft_rises_and_go_when_the_load_does() {
    // At speed 2 the load climbs from a fifth of what one pod can take to twice that in 400 s, and then stops.
    let mut start = 0.0;
    let mut next = |id: u64| {
        start += 1.0 / (0.2 + 1.8 * start / 800.0);
        let turns = vec![turn(0, &[(2 * id, 1000)], (2 * id + 1, 4))];
        (start < 800.0).then(|| Conversation { start: Duration::from_secs_f64(start), turns })
    };
    let mut conversations: Vec<_> = (1..).map_while(&mut next).collect();
    let late = |id: u64| Conversation {
        start: Duration::from_secs(1200 + id),
        turns: vec![turn(0, &[(9000 + id, 1000)], (0, 4))],
    };
    conversations.extend((0..6).map(late));
    let workload = Workload::new(conversations);
    let run = |pods| {
        let autoscaling = Autoscaling {
            target: 0.7,
            start_seconds: 20,
            scale_down_seconds: 30,
            ..Autoscaling::default()
        };
        let mut fleet = Fleet { pods, autoscaling: Some(autoscaling), ..Fleet::default() };
        fleet.engine.prefill_token_ms = 0.5;
        replay(&workload, &fleet, "{type: time-cost-scorer}", 1)
    };
    let pods_from = |report: &Report, seconds| {
        let samples = report.samples.iter().filter(|it| it.arrival.as_secs() >= seconds);
        samples.map(|it| it.pod + 1).max().unwrap()
    };

    let (scaled, alone) = (run(8), run(1));
    assert!(
        scaled.ttft_ms().p99 < 1100.0 && alone.ttft_ms().p50 > 10_000.0,
        "{:?}",
        scaled.ttft_ms()
    );
    // Two pods' work, at the target of 0.7, needs three.
    assert_eq!([pods_from(&scaled, 0), pods_from(&scaled, 600)], [3, 1]);
    assert!((0.3..0.5).contains(&scaled.pod_hours), "{}", scaled.pod_hours);
}
