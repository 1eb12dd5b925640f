//! Flow control's limits hold on each pod, and count only the pods that a request may use.

use super::router::{Ask, Router, ask, settle};

fn limited(limit: u32, plugins: &str, listed: &str, roles: &[&str]) -> Router {
    let profile = format!(
        "featureGates: [flowControl], flowControl: {{saturationDetector: {{pluginRef: concurrency-detector}}}},
         plugins: [{{type: concurrency-detector, parameters: {{maxConcurrency: {limit}}}}}, {plugins}],
         schedulingProfiles: {listed}"
    );
    Router::new(&profile, roles)
}

#[tokio::test(start_paused = true)]
async fn a_warm_pod_takes_its_limit_and_the_others_take_the_rest() {
    for plugin in ["prefix-cache-scorer", "prefix-cache-affinity-filter"] {
        let listed = format!("[{{name: default, plugins: [{{pluginRef: {plugin}}}]}}]");
        let router = limited(2, &format!("{{type: {plugin}}}"), &listed, &["both"; 4]);
        let mut clients = Vec::new();
        for _ in 0..9 {
            clients.push(router.send(ask('a', 1000)).await);
        }
        assert_eq!((router.loads(), clients[8].pod().await), (vec![2; 4], None), "{plugin}");
        let freed = clients.remove(7).pod().await;
        assert_eq!(clients[7].pod().await, freed, "{plugin}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_for_the_pods_that_its_filters_keep_and_goes_by_priority() {
    for filters in [
        "{pluginRef: decode-filter}",
        "{pluginRef: decode-filter}, {pluginRef: concurrency-detector}",
        "{pluginRef: concurrency-detector}, {pluginRef: decode-filter}",
    ] {
        let listed = format!("[{{name: default, plugins: [{filters}]}}]");
        let router = limited(
            1,
            "{type: decode-filter}",
            &listed,
            &["decode", "decode", "prefill", "prefill"],
        );
        let batch = Ask { objective: "batch", ..ask('a', 10) };
        let (mut first, _second, mut third) =
            (router.send(batch).await, router.send(batch).await, router.send(batch).await);
        let mut high = router.send(Ask { objective: "high", ..batch }).await;
        assert_eq!((router.loads(), high.pod().await), (vec![1, 1, 0, 0], None), "{filters}");
        let freed = first.pod().await;
        drop(first);
        assert_eq!((high.pod().await, third.pod().await), (freed, None), "{filters}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_waits_for_its_subset_holds_up_no_other() {
    let router = limited(1, "", "[{name: default}]", &["both"; 2]);
    let only_first =
        |request: &mut super::Request| request.restrict_to(["127.0.0.1:1"].into_iter().collect());
    let high = Ask { objective: "high", ..ask('a', 10) };
    let (_running, mut waiting) =
        (router.send_with(high, only_first).await, router.send_with(high, only_first).await);
    assert_eq!((router.send(ask('a', 10)).await.pod().await, waiting.pod().await), (Some(2), None));
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_while_its_prefill_pods_are_full() {
    let plugins = "{type: prefill-filter}, {type: decode-filter}, {type: always-disagg-pd-decider},
        {type: disagg-profile-handler, parameters: {deciders: {prefill: always-disagg-pd-decider}}}";
    let listed = "[{name: prefill, plugins: [{pluginRef: prefill-filter}]}, {name: decode, plugins: [{pluginRef: decode-filter}]}]";
    let router = limited(1, plugins, listed, &["prefill", "decode", "decode"]);
    let (mut first, mut second) =
        (router.send(ask('a', 1000)).await, router.send(ask('b', 1000)).await);
    assert_eq!(second.pod().await, None);
    first.first_token().await;
    settle().await;
    assert!(second.sent().await.dispatch.has_stages);
    assert_eq!(router.loads(), [1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_leaves_nothing_refuses_at_once() {
    let listed = "[{name: default, plugins: [{pluginRef: prefill-filter}]}]";
    let router = limited(1, "{type: prefill-filter}", listed, &["decode"]);
    let start = router.host.now();
    assert_eq!((router.send(ask('a', 10)).await.refusal().await, router.host.now()), (429, start));
}
