//! Where requests go in a fleet of several models, as pods come, go and change.

#![cfg(test)]
#![expect(clippy::disallowed_methods, reason = "the tests' clock is tokio's, paused")]

mod fixture;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;
use warmlane_director::{DirectorSettings, Limits, PodKey, Request, Trust};
use warmlane_plugin::runtime::{LastingState, Policies};
use warmlane_plugin::{Endpoint, EndpointId, Headers, Host, Labels, PodRequest, PodResponse};
use warmlane_pool::PoolSettings;
use warmlane_routes::{Build, Catalog, CatalogSettings, Profiles, Routes};
use warmlane_testkit::TestWorld;
use {
    warmlane_flow as _, warmlane_load as _, warmlane_pickers as _, warmlane_profiles as _,
    warmlane_scraping as _,
};

use self::fixture::Pod::{Down, Fails, Lists, NeedsKey};
use self::fixture::{Fixture, Pod, Setup, build};

const A: Pod = Lists(&["a"]);
const B: Pod = Lists(&["b"]);

#[tokio::test(start_paused = true)]
async fn a_request_goes_only_to_pods_that_serve_its_model_after_any_rewrite() {
    let main = "modelRewrites: [{name: r, rules: [
        {matches: [{model: {value: fast}}], targets: [{modelRewrite: b}]},
        {matches: [{model: {value: lost}}], targets: [{modelRewrite: none}]}]}]";
    let pods = [(1, A), (2, Lists(&["a", "sql"])), (3, B), (4, Lists(&["b", "org/x", "sql"]))];
    let fleet = Fixture::with(Setup { main, ..Setup::default() }, &pods).await;
    for (model, expected) in [
        ("a", Ok(vec![1, 2])),
        ("fast", Ok(vec![3, 4])),
        ("b:sql", Ok(vec![3, 4])),
        ("org/x", Ok(vec![4])),
        ("sql", Ok(vec![2, 4])),
        ("A", Err(404)),
        ("lost", Err(404)),
        ("", Err(400)),
    ] {
        assert_eq!(fleet.ports(model).await, expected, "{model}");
    }
    assert_eq!(fleet.listed().await, ["a", "b", "fast", "org/x", "sql"]);
    let (status, card) = fleet.get("/v1/models/org%2Fx").await.unwrap();
    assert_eq!((status, &card["parent"], &card["max_model_len"]), (200, &json!("b"), &json!(8)));
    assert_eq!(fleet.get("/v1/models/c").await.unwrap().0, 404);
    assert_eq!(fleet.get("/health").await, None);
}

#[tokio::test(start_paused = true)]
async fn a_fleet_of_one_model_takes_any_name_on_one_route() {
    let fleet = Fixture::new(&[(1, A), (2, A), (3, Down)]).await;
    for model in ["a", "gpt-4", ""] {
        assert_eq!(fleet.ports(model).await, Ok(vec![1, 2]), "{model}");
    }
    assert_eq!(fleet.routes.director().table().routes.len(), 1);
    assert!(!fleet.host.metrics().render().contains("served_model"));

    let unasked = Setup {
        catalog: CatalogSettings { ignores_models: true, pod_key: None },
        ..Setup::default()
    };
    let fleet = Fixture::with(unasked, &[(1, A), (2, B)]).await;
    assert_eq!((fleet.ports("a").await, fleet.get("/v1/models").await), (Ok(vec![1, 2]), None));
}

#[tokio::test(start_paused = true)]
async fn routes_follow_pods_that_join_leave_fail_and_change_their_model() {
    let fleet = Fixture::new(&[(1, A), (2, A)]).await;
    let mut open = fleet.begin("a", &[]);
    open.dispatch().await.unwrap();
    fleet.set(0, &[(1, A), (2, A), (3, B)]).await;
    let loads = fleet.routes.director().members().into_iter().map(|it| it.load().requests);
    assert_eq!(loads.sum::<u32>(), 1, "a second model takes nothing from the first");
    assert!(
        fleet
            .host
            .metrics()
            .render()
            .contains(r#"ready_endpoints{name="pool-0",served_model="b"} 1"#)
    );

    fleet.set(0, &[(1, A), (2, Lists(&["c"])), (3, Down)]).await;
    assert_eq!(
        [fleet.ports("a").await, fleet.ports("b").await, fleet.ports("c").await],
        [Ok(vec![1]), Err(503), Ok(vec![2])]
    );
    assert_eq!(fleet.listed().await, ["a", "c"]);

    fleet.set(0, &[(2, Lists(&["c"]))]).await;
    assert_eq!([fleet.ports("a").await, fleet.ports("other").await], [Err(503), Err(404)]);
    sleep(Duration::from_mins(12)).await;
    assert_eq!([fleet.ports("a").await, fleet.ports("other").await], [Err(503), Ok(vec![2])]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_has_not_said_what_it_serves_causes_no_404() {
    let fleet = Fixture::new(&[(1, A), (2, B), (3, Down)]).await;
    assert_eq!([fleet.ports("a").await, fleet.ports("c").await], [Ok(vec![1]), Err(503)]);

    fleet.set(0, &[(1, A), (2, B), (3, NeedsKey(&["c"], false))]).await;
    assert_eq!([fleet.ports("a").await, fleet.ports("c").await], [Ok(vec![1]), Ok(vec![3])]);

    let pods = [(1, A), (2, B), (3, NeedsKey(&["b", "sql"], true))];
    fleet.set(0, &pods).await;
    assert_eq!([fleet.ports("b").await, fleet.ports("sql").await], [Ok(vec![2, 3]), Ok(vec![3])]);

    let catalog = CatalogSettings { pod_key: PodKey::new("secret"), ..CatalogSettings::default() };
    let fleet = Fixture::with(Setup { catalog, ..Setup::default() }, &pods).await;
    assert_eq!([fleet.ports("sql").await, fleet.ports("c").await], [Ok(vec![3]), Err(404)]);

    let fleet = Fixture::new(&[(1, NeedsKey(&["a"], true))]).await;
    assert_eq!(fleet.get("/v1/models").await, None, "the pod checks the client's key");
}

#[tokio::test(start_paused = true)]
async fn requests_wait_for_their_own_model_to_scale_from_zero() {
    let fleet =
        Fixture::with(Setup { main: "featureGates: [flowControl]", ..Setup::default() }, &[]).await;
    let wait = |model| {
        let mut request = fleet.begin(model, &[]);
        tokio::spawn(async move { request.dispatch().await.unwrap().address.port() })
    };
    let (a, b) = (wait("a"), wait("b"));
    sleep(Duration::from_secs(1)).await;
    fleet.set(0, &[(1, A), (2, B)]).await;
    assert_eq!((a.await.unwrap(), b.await.unwrap()), (1, 2));

    fleet.set(0, &[(2, B)]).await;
    let a = wait("a");
    fleet.set(0, &[(2, B), (3, B)]).await;
    assert!(!a.is_finished());
    fleet.set(0, &[(2, B), (3, B), (4, A)]).await;
    assert_eq!(a.await.unwrap(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_model_runs_its_own_profile_through_a_reload() {
    let own = Some("featureGates: [flowControl], objectives: [{name: gold, priority: 5}]");
    let fleet =
        Fixture::with(Setup { own, ..Setup::default() }, &[(1, Lists(&["own"])), (2, A), (3, B)])
            .await;
    let queueing = || -> BTreeMap<String, bool> {
        let routes = &fleet.routes.director().table().routes;
        routes
            .iter()
            .map(|it| {
                (it.model().unwrap().to_string(), it.plugins().flow_control.queueing.is_some())
            })
            .collect()
    };
    assert_eq!(queueing().into_values().collect::<Vec<_>>(), [false, false, true]);
    for (model, unknown) in [("own", 0), ("a", 1)] {
        fleet.begin(model, &[("x-llm-d-inference-objective", "gold")]).dispatch().await.unwrap();
        assert!(
            fleet
                .host
                .metrics()
                .render()
                .contains(&format!("unknown_objective_requests_total {unknown}"))
        );
    }

    let profiles = Profiles {
        main: build("featureGates: [flowControl]"),
        by_model: [("own".into(), build(""))].into(),
    };
    let main = (profiles.main)(
        fleet.routes.director().main_route().pool().host(),
        LastingState::default(),
    );
    fleet.routes.replace_profiles(profiles, main.unwrap());
    assert_eq!(queueing().into_values().collect::<Vec<_>>(), [true, true, false]);
}

#[tokio::test(start_paused = true)]
async fn pools_keep_their_own_pods_and_rules() {
    let fleet = Fixture::with(Setup { more_pools: 2, ..Setup::default() }, &[(1, A)]).await;
    fleet.set(1, &[(2, B), (3, A)]).await;
    assert_eq!(fleet.ports("c").await, Err(503), "the empty pool may be for it");
    fleet.set(2, &[(4, Lists(&["c"]))]).await;
    assert_eq!([fleet.ports("a").await, fleet.ports("d").await], [Ok(vec![1, 3]), Err(404)]);
    for _ in 0..10 {
        let mut request = fleet.begin("a", &[]);
        request.restrict_to(["127.0.0.1:2", "127.0.0.1:3"].into_iter().collect());
        assert_eq!(request.dispatch().await.unwrap().address.port(), 3);
    }

    let to_a = json!({"name": "all", "rules": [{"targets": [{"modelRewrite": "a"}]}]});
    let policies = Policies::new(Vec::new(), vec![serde_json::from_value(to_a).unwrap()]);
    fleet.routes.director().set_policies("pool-0", &policies);
    assert_eq!([fleet.ports("c").await, fleet.ports("d").await], [Ok(vec![4]), Ok(vec![1, 3])]);
}

#[tokio::test(start_paused = true)]
async fn a_flood_on_one_model_leaves_streams_for_another() {
    let limits = Limits { max_streams: 100, ..Limits::default() };
    let fleet = Fixture::with(Setup { limits, ..Setup::default() }, &[(1, A), (2, B)]).await;
    let mut open = Vec::new();
    for (model, expected) in [("a", 80), ("b", 96)] {
        for _ in 0..200 {
            let mut request = fleet.begin(model, &[]);
            if request.check_headers().is_ok() && request.dispatch().await.is_ok() {
                open.push(request);
            }
        }
        assert_eq!(open.len(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_for_a_pool_whose_model_is_not_yet_known() {
    let setup = Setup { main: "featureGates: [flowControl]", more_pools: 2, ..Setup::default() };
    let fleet = Fixture::with(setup, &[(1, A)]).await;
    let mut request = fleet.begin("c", &[]);
    let port = tokio::spawn(async move { request.dispatch().await.unwrap().address.port() });
    sleep(Duration::from_secs(1)).await;
    fleet.set(2, &[(3, Lists(&["c"]))]).await;
    assert_eq!(port.await.unwrap(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_adapter_whose_pod_has_left_gets_503_for_a_while() {
    let fleet = Fixture::new(&[(1, A), (2, Lists(&["a", "sql"])), (3, B)]).await;
    fleet.set(0, &[(1, A), (3, B)]).await;
    assert_eq!(fleet.ports("sql").await, Err(503));
    sleep(Duration::from_mins(12)).await;
    assert_eq!(fleet.ports("sql").await, Err(404));
}

#[tokio::test(start_paused = true)]
async fn an_error_in_place_of_a_list_changes_nothing() {
    let fleet = Fixture::new(&[(1, A), (2, Lists(&["a", "sql"]))]).await;
    fleet.set(0, &[(1, A), (2, Fails)]).await;
    assert_eq!(
        [fleet.ports("sql").await, fleet.ports("other").await],
        [Ok(vec![2]), Ok(vec![1, 2])]
    );
    fleet.set(0, &[(1, A), (4, NeedsKey(&["b"], false))]).await;
    assert_eq!([fleet.ports("a").await, fleet.ports("b").await], [Ok(vec![1]), Ok(vec![4])]);
}
